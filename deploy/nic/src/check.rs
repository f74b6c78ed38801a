//! Runs the driver on a NIC whose output is looped back to its input.

use std::{
    collections::BTreeSet,
    fmt::Arguments,
    thread,
    time::{Duration, Instant},
};

use pinnace_dma::{Batch, Checksum, DmaMemory, Nic, NicLink, Packet, Pool, Rss};
use pinnace_linux::Waiter;
use pinnace_vfio::PciAddress;

use crate::{Error, TestFlow};

/// The most receive queues. Their memory fits the usual limit on locked memory, 8 MiB.
const QUEUES: usize = 4;
/// The number of flows, with one frame each. It is enough for every ring to wrap.
const FLOWS: u16 = 3008;
const BURST: u16 = 32;
const TIMEOUT: Duration = Duration::from_secs(5);

/// Checks the bound NIC at `address`, and calls `report` with a line for each step. Returns false
/// if its link stayed down, so that only loopback was tested.
pub fn check(address: PciAddress, report: impl FnMut(Arguments<'_>)) -> Result<bool, Error> {
    let failed = |error| Error::Host("wait for interrupts", error);
    let waiter = Waiter::new().map_err(failed)?;
    let (nic, mut memory) = pinnace_vfio::open_nic(address, QUEUES, &waiter, 0)?;
    let interrupted = |limit| {
        let mut rang = false;
        waiter.wait(Some(limit), |_| rang = true).is_ok() && rang
    };
    check_nic(nic, &mut memory, interrupted, report)
}

/// Runs the checks of [`check`] on a NIC that is already open. `interrupted` returns whether an
/// interrupt has come since its last call, and waits at most the given time for one.
pub fn check_nic(
    mut nic: Box<dyn Nic>,
    memory: &mut DmaMemory,
    mut interrupted: impl FnMut(Duration) -> bool,
    mut report: impl FnMut(Arguments<'_>),
) -> Result<bool, Error> {
    report(format_args!("reset and EEPROM: ok, address {}", nic.mac()));
    let start = Instant::now();
    while !nic.poll_link()?.is_up() && start.elapsed() < TIMEOUT {
        thread::sleep(Duration::from_millis(20));
    }
    let link = nic.poll_link()?;
    report(format_args!("link: {link}"));

    nic.enable_loopback()?;
    let mut key = [0; 40];
    key.iter_mut()
        .zip(1u8..)
        .for_each(|(byte, index)| *byte = index.wrapping_mul(index).wrapping_mul(167) ^ 0x5a);
    let queues = nic.max_queues().min(QUEUES);
    let nic_link = nic.start(memory, &Rss { queues, key })?;
    let pool = nic_link.send_pool().ok_or(Error::Check("there is nothing to send from"))?;
    let mut test = LoopbackTest { batch: Batch::new(64), frames: 0, link: nic_link, pool, queues };
    test.flows()?;
    let plural = if queues == 1 { "" } else { "s" };
    report(format_args!("checksums and {queues} queue{plural}: ok, {FLOWS} frames"));
    test.counters()?;
    report(format_args!("counters: ok"));
    test.segmentation()?;
    report(format_args!("segmentation: ok"));

    test.link.finish()?;
    (0..1000)
        .find(|_| test.link.may_sleep())
        .ok_or(Error::Check("the driver would never sleep"))?;
    interrupted(Duration::ZERO);
    test.send(1..2, b"wake up")?;
    require(interrupted(TIMEOUT), "no interrupt came")?;
    test.collect(1)?;
    report(format_args!("interrupt: ok"));

    test.link.stop()?;
    report(format_args!("stop: ok"));
    Ok(link.is_up())
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Check(otherwise)) }
}

struct LoopbackTest {
    batch: Batch,
    /// The number of frames that have come back.
    frames: u64,
    link: Box<dyn NicLink>,
    pool: Pool,
    queues: usize,
}

impl LoopbackTest {
    fn flows(&mut self) -> Result<(), Error> {
        let mut queues = BTreeSet::new();
        for first in (0..FLOWS).step_by(BURST.into()) {
            let payload = noise(usize::from(first) % 1461);
            self.send(first..first + BURST, &payload)?;
            let mut missing: BTreeSet<_> = (first..first + BURST).collect();
            for (queue, frame) in self.collect(BURST.into())? {
                let (port, _, received) =
                    TestFlow::read(&frame).ok_or(Error::Check("a checksum is wrong"))?;
                require(missing.remove(&port) && received == payload, "a frame came back changed")?;
                require(
                    frame.offload().checksum == Checksum::Verified,
                    "a checksum was not verified",
                )?;
                queues.insert(queue);
            }
        }
        require(queues.len() == self.queues, "flows are not spread over the queues")
    }

    fn counters(&mut self) -> Result<(), Error> {
        self.link.finish()?;
        self.link.poll_link()?;
        let statistics = *self.link.nic().statistics();
        require(
            statistics.sent == self.frames && statistics.received >= self.frames,
            "the NIC miscounts",
        )
    }

    fn segmentation(&mut self) -> Result<(), Error> {
        let (payload, mut received) = (noise(60_000), Vec::new());
        self.send(1..2, &payload)?;
        for (_, frame) in self.collect(payload.len().div_ceil(1460))? {
            let (_, sequence, piece) =
                TestFlow::read(&frame).ok_or(Error::Check("a segment's checksum is wrong"))?;
            require(sequence == received.len(), "segments are out of order")?;
            received.extend_from_slice(piece);
        }
        require(received == payload, "segments came back changed")
    }

    fn send(&mut self, ports: std::ops::Range<u16>, payload: &[u8]) -> Result<(), Error> {
        let mac = self.link.info().mac;
        for port in ports {
            let frame = TestFlow { mac, port }.frame(&self.pool, payload);
            self.batch.push(frame.ok_or(Error::Check("the NIC does not return what it has sent"))?);
        }
        self.link.transmit(&mut self.batch)?;
        require(self.batch.is_empty(), "the NIC does not take frames")
    }

    /// Receives `count` frames, each with the number of its queue.
    fn collect(&mut self, count: usize) -> Result<Vec<(usize, Packet)>, Error> {
        let (start, mut frames) = (Instant::now(), Vec::new());
        while frames.len() < count {
            let late = start.elapsed() > TIMEOUT;
            for queue in 0..self.queues {
                self.link.receive_from(queue, &mut self.batch)?;
                frames.extend(std::iter::from_fn(|| Some((queue, self.batch.pop()?))));
            }
            require(!late || frames.len() >= count, "a frame did not come back")?;
        }
        self.frames += frames.len() as u64;
        Ok(frames)
    }
}

/// Bytes that do not repeat within a segment's length.
fn noise(len: usize) -> Vec<u8> {
    (0u16..).flat_map(u16::to_be_bytes).take(len).collect()
}

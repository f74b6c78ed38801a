//! Runs the driver on a card whose output is looped back to its input.

use std::{
    collections::BTreeSet,
    fmt::Arguments,
    thread,
    time::{Duration, Instant},
};

use pinnace_dma::{Batch, Checksum, DmaMemory, Nic, NicLink, Packet, Pool, Rss};
use pinnace_linux::Waiter;
use pinnace_vfio::PciAddress;

use crate::{Error, Flow};

/// Their memory fits the usual limit on locked memory, 8 MiB.
const QUEUES: usize = 4;
/// Enough for every ring to wrap.
const FLOWS: u16 = 3008;
const BURST: u16 = 32;
const PATIENCE: Duration = Duration::from_secs(5);

/// Checks the bound card at `address`, and passes a line to `report` for each step.
/// False if it had no link, so that setting one up went untested.
pub fn check(address: PciAddress, report: impl FnMut(Arguments<'_>)) -> Result<bool, Error> {
    let failed = |error| Error::Host("wait for interrupts", error);
    let waiter = Waiter::new().map_err(failed)?;
    let (card, mut memory) = pinnace_vfio::open_nic(address, QUEUES, &waiter, 0)?;
    let interrupted = |limit| {
        let mut rang = false;
        waiter.wait(Some(limit), |_| rang = true).is_ok() && rang
    };
    check_nic(card, &mut memory, interrupted, report)
}

/// The same for any card. `interrupted` waits so long for an interrupt, or finds one that
/// has come since it was last called.
pub fn check_nic(
    mut card: Box<dyn Nic>,
    memory: &mut DmaMemory,
    mut interrupted: impl FnMut(Duration) -> bool,
    mut report: impl FnMut(Arguments<'_>),
) -> Result<bool, Error> {
    report(format_args!("reset and EEPROM: ok, address {}", card.mac()));
    let start = Instant::now();
    while !card.poll_link()?.is_up() && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(20));
    }
    let link = card.poll_link()?;
    report(format_args!("link: {link}"));

    card.enable_loopback()?;
    let mut key = [0; 40];
    key.iter_mut()
        .zip(1u8..)
        .for_each(|(byte, place)| *byte = place.wrapping_mul(place).wrapping_mul(167) ^ 0x5a);
    let port = card.start(memory, &Rss { queues: QUEUES, key })?;
    let pool = port.send_pool().ok_or(Error::Check("there is nothing to send from"))?;
    let mut bench = Bench { batch: Batch::new(64), frames: 0, port, pool };
    bench.flows()?;
    report(format_args!("checksums and {QUEUES} queues: ok, {FLOWS} frames"));
    bench.segmentation()?;
    report(format_args!("segmentation: ok"));

    bench.port.finish()?;
    (0..1000)
        .find(|_| bench.port.may_sleep())
        .ok_or(Error::Check("the driver would never sleep"))?;
    interrupted(Duration::ZERO);
    bench.send(1..2, b"wake up")?;
    require(interrupted(PATIENCE), "no interrupt came")?;
    bench.collect(1)?;
    report(format_args!("interrupt: ok"));

    bench.port.poll_link()?;
    let counted = *bench.port.nic().statistics();
    require(
        counted.sent == bench.frames && counted.received >= bench.frames,
        "the card miscounts",
    )?;
    bench.port.stop()?;
    report(format_args!("counters and stop: ok"));
    Ok(link.is_up())
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Check(otherwise)) }
}

struct Bench {
    batch: Batch,
    /// How many have come back.
    frames: u64,
    port: Box<dyn NicLink>,
    pool: Pool,
}

impl Bench {
    fn flows(&mut self) -> Result<(), Error> {
        let mut queues = BTreeSet::new();
        for first in (0..FLOWS).step_by(BURST.into()) {
            let payload = noise(usize::from(first) % 1461);
            self.send(first..first + BURST, &payload)?;
            let mut missing: BTreeSet<_> = (first..first + BURST).collect();
            for (queue, frame) in self.collect(BURST.into())? {
                let (port, _, heard) =
                    Flow::read(&frame).ok_or(Error::Check("a checksum is wrong"))?;
                require(missing.remove(&port) && heard == payload, "a frame came back changed")?;
                require(
                    frame.offload().checksum == Checksum::Verified,
                    "a checksum was not verified",
                )?;
                queues.insert(queue);
            }
        }
        require(queues.len() == QUEUES, "flows are not spread over the queues")
    }

    fn segmentation(&mut self) -> Result<(), Error> {
        let (payload, mut heard) = (noise(60_000), Vec::new());
        self.send(1..2, &payload)?;
        for (_, frame) in self.collect(payload.len().div_ceil(1460))? {
            let (_, sequence, piece) =
                Flow::read(&frame).ok_or(Error::Check("a segment's checksum is wrong"))?;
            require(sequence == heard.len(), "segments are out of order")?;
            heard.extend_from_slice(piece);
        }
        require(heard == payload, "segments came back changed")
    }

    fn send(&mut self, ports: std::ops::Range<u16>, payload: &[u8]) -> Result<(), Error> {
        let mac = self.port.info().mac;
        for port in ports {
            let frame = Flow { mac, port }.frame(&self.pool, payload);
            self.batch
                .push(frame.ok_or(Error::Check("the card does not return what it has sent"))?);
        }
        self.port.transmit(&mut self.batch)?;
        require(self.batch.is_empty(), "the card does not take frames")
    }

    /// So many frames, each with its queue.
    fn collect(&mut self, count: usize) -> Result<Vec<(usize, Packet)>, Error> {
        let (start, mut frames) = (Instant::now(), Vec::new());
        while frames.len() < count {
            let late = start.elapsed() > PATIENCE;
            for queue in 0..QUEUES {
                self.port.receive_from(queue, &mut self.batch)?;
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

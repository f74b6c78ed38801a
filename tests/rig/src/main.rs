//! The driver's instructions per packet, by callgrind.

#![forbid(unsafe_code)]
#![expect(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

use std::{env, fs, hint::black_box, process::Command};

use pinnace_dma::{Batch, Link, Pool};
use pinnace_ixgbe::{Forwarder, IxgbeLink};
use pinnace_model::{Kind, MAC};
use pinnace_nic::TestFlow;
use pinnace_rig::{Rig, frame, memory};

const BATCH: u16 = 32;
const BATCHES: u16 = 1000;

fn main() {
    match env::args().nth(1).as_deref() {
        Some("forwarding") => forwarding(),
        Some(path) => general(path == "offloaded"),
        None => {
            for path in ["general", "offloaded", "forwarding"] {
                println!("ixgbe, {path} path: {:.1} instructions a packet", count(path));
            }
        }
    }
}

/// Counting starts on entry to `measured_*`, and stops while the model works.
fn count(path: &str) -> f64 {
    let output = tempfile::NamedTempFile::new().unwrap();
    let status = Command::new("valgrind")
        .args([
            "--quiet",
            "--tool=callgrind",
            "--toggle-collect=*measured_*",
            "--toggle-collect=*model_takes_tail*",
        ])
        .arg(format!("--callgrind-out-file={}", output.path().display()))
        .args([env::current_exe().unwrap(), path.into()])
        .status();
    assert!(status.unwrap().success());
    let text = fs::read_to_string(output).unwrap();
    let total: f64 =
        text.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap().parse().unwrap();
    total / f64::from(BATCH) / f64::from(BATCHES)
}

fn general(offloaded: bool) {
    let (mut memory, file) = memory();
    let rig = Rig::new(Kind::Backplane, &file, None);
    let (pool, mut link, mut batch) =
        (Pool::new(1, 0), rig.link(&mut memory), Batch::new(BATCH.into()));
    let tcp = TestFlow { mac: link.info().mac, port: 1 }.frame(&pool, b"packet").unwrap();
    // A buffer is zeroed when it is first used, which is no part of the steady state.
    for _ in 0..3 {
        (0..BATCH).for_each(|_| rig.model().arrive(&tcp));
        link.receive(&pool, &mut batch).and_then(|()| link.transmit(&mut batch)).unwrap();
        rig.model().sent.clear();
    }
    rig.counting.set(true);
    for _ in 0..BATCHES {
        (0..BATCH).for_each(|_| rig.model().arrive(&tcp));
        measured_receive(&mut link, &pool, &mut batch);
        for _ in 0..if offloaded { BATCH } else { 0 } {
            let mut packet = batch.pop().unwrap();
            *packet.offload_mut() = *tcp.offload();
            batch.push(packet);
        }
        measured_transmit(&mut link, &mut batch);
        assert_eq!(rig.model().sent.drain(..).count(), usize::from(BATCH));
    }
    rig.counting.set(false);
    assert_eq!(rig.model().violations, []);
}

fn forwarding() {
    let (mut memory, file) = memory();
    let rig = Rig::new(Kind::Backplane, &file, None);
    let mut forwarder = Forwarder::start(vec![rig.connect()], &mut memory).unwrap();
    rig.counting.set(true);
    for _ in 0..BATCHES {
        (0..BATCH).for_each(|number| rig.model().arrive(&frame(MAC, number, 60)));
        measured_forward(&mut forwarder);
        assert_eq!(rig.model().sent.drain(..).count(), usize::from(BATCH));
    }
    rig.counting.set(false);
    assert_eq!(rig.model().violations, []);
}

#[inline(never)]
fn measured_receive(link: &mut IxgbeLink<Rig>, pool: &Pool, batch: &mut Batch) {
    black_box(link.receive(pool, batch).is_ok());
}

#[inline(never)]
fn measured_transmit(link: &mut IxgbeLink<Rig>, batch: &mut Batch) {
    black_box(link.transmit(batch).is_ok());
}

#[inline(never)]
fn measured_forward(forwarder: &mut Forwarder<Rig>) {
    black_box(forwarder.run(|_, _| true).is_ok());
}

//! A port that is divided into queue pairs, as for the switch's workers.

use std::{collections::BTreeSet, iter, thread, time::Duration};

use pinnace_dma::{Batch, Link, Mac, Pool, Rss};
use pinnace_ixgbe::QueuePair;
use pinnace_model::{Fault, Kind, MAC};
use pinnace_nic::TestFlow;
use pinnace_rig::{Rig, frame, memory};

use crate::CheckedRig;

fn start() -> (Vec<QueuePair<Rig>>, CheckedRig) {
    let (mut memory, file) = memory();
    let rig = CheckedRig(Rig::new(Kind::Backplane, &file, None));
    let rss = Rss {
        queues: 2,
        key: std::array::from_fn(|it| (it * it * it * 37 + 0x6d).to_le_bytes()[0]),
    };
    (QueuePair::start_all(rig.0.connect(), &mut memory, &rss).unwrap(), rig)
}

/// Sends a frame by a pair, and returns how many reached the wire.
fn send(rig: &CheckedRig, pair: &mut QueuePair<Rig>) -> usize {
    let (mut batch, mut packet) = (Batch::new(1), Pool::new(1, 0).take(60).unwrap());
    packet.copy_from_slice(&frame(MAC, 0, 60));
    batch.push(packet);
    pair.transmit(&mut batch).unwrap();
    rig.0.model().sent.drain(..).count()
}

/// Checks that each flow wakes one pair, which alone receives it, and that every pair gets some.
fn assert_flows_are_spread(rig: &CheckedRig, pairs: &mut [QueuePair<Rig>]) {
    let (pool, mut used) = (Pool::new(1, 0), BTreeSet::new());
    for port in (0..16).map(|it| it * 997) {
        pairs.iter_mut().for_each(|pair| assert!((0..1000).any(|_| pair.may_sleep())));
        rig.0.model().signalled.clear();
        let arriving = TestFlow { mac: Mac(MAC), port }.frame(&pool, b"").unwrap();
        rig.0.model().arrive(&arriving);
        let received = (0..).zip(&mut *pairs).flat_map(|(index, pair)| {
            let mut batch = Batch::new(2);
            pair.receive(&pool, &mut batch).unwrap();
            iter::from_fn(move || batch.pop().map(|_| index))
        });
        let received: Vec<u32> = received.collect();
        assert_eq!(Vec::from_iter(rig.0.model().signalled.drain(..)), received);
        assert_eq!(received.len(), 1);
        used.extend(received);
    }
    assert_eq!(used.len(), pairs.len());
}

#[test]
fn each_pair_sends_and_has_its_own_flows_and_interrupt() {
    let (mut pairs, rig) = start();
    pairs.iter_mut().for_each(|pair| assert_eq!(send(&rig, pair), 1));
    pairs.iter_mut().for_each(|pair| _ = pair.poll_link().unwrap());
    assert_flows_are_spread(&rig, &mut pairs);
}

#[test]
fn a_pair_that_stalls_gets_the_port_reset_once_all_have_stopped() {
    for stalled in 0..2 {
        let (mut pairs, rig) = start();
        let poll = |pairs: &mut [QueuePair<Rig>]| {
            pairs.iter_mut().for_each(|pair| _ = pair.poll_link().unwrap());
            rig.0.clock.set(rig.0.clock.get() + Duration::from_millis(250));
        };
        for _ in 0..2 {
            poll(&mut pairs);
            rig.0.model().inject(Some(Fault::Unplugged));
            assert_eq!(send(&rig, &mut pairs[stalled]), 0);
            (0..3).for_each(|_| poll(&mut pairs));
            rig.0.model().inject(None);
            let is_up = |_| {
                thread::sleep(Duration::from_millis(5));
                pairs[0].poll_link().unwrap().unwrap().is_up()
            };
            assert!((0..10_000).any(is_up));
            pairs.iter_mut().for_each(|pair| assert_eq!(send(&rig, pair), 1));
            poll(&mut pairs);
            assert_flows_are_spread(&rig, &mut pairs);
        }
    }
}

//! A NIC that works.

use std::{iter, num::NonZeroU16};

use pinnace_dma::{
    Batch, Checksum, Filter, Link, Mac, Nic, NicError, NicLink, Offload, Pool, Rss, Segmentation,
};
use pinnace_ixgbe::IxgbeLink;
use pinnace_model::{Kind, MAC};
use pinnace_nic::TestFlow;
use pinnace_rig::{Rig, frame, memory};

use crate::{CheckedRig, Fixture};

#[test]
fn frames_of_every_length_pass_both_ways_as_the_rings_wrap() {
    let mut fixture = Fixture::new();
    for (number, len) in (0..).zip(60..=1514) {
        let frame = frame(MAC, number, len);
        fixture.model().arrive(&frame);
        assert_eq!(fixture.receive().unwrap(), [&frame[..]]);
        assert_eq!(fixture.send(&frame, Offload::default()), [frame]);
    }
    fixture.link.poll_link().unwrap();
    let (statistics, bytes) = (*fixture.link.nic().statistics(), (64..=1518).sum());
    assert_eq!(
        [statistics.received, statistics.sent, statistics.received_bytes, statistics.sent_bytes],
        [1455, 1455, bytes, bytes]
    );
}

#[test]
fn a_long_batch_of_mixed_frames_leaves_in_order() {
    let (mut fixture, mut batch) = (Fixture::new(), Batch::new(300));
    let (pool, mut ports) = (fixture.link.send_pool().unwrap(), 0..300);
    batch.fill(|| {
        let port = ports.next()?;
        let len = if port % 31 == 30 { 50_000 } else { 10 };
        let mut frame = TestFlow { mac: Mac(MAC), port }.frame(&pool, &vec![0; len])?;
        if port > 200 && port % 2 == 1 && len == 10 {
            *frame.offload_mut() = Offload::default();
        }
        Some(frame)
    });
    fixture.link.transmit(&mut batch).unwrap();
    let mut ports =
        Vec::from_iter(fixture.model().sent.iter().map(|it| u16::from_be_bytes([it[34], it[35]])));
    ports.dedup();
    assert_eq!(ports, Vec::from_iter(0..300));
}

#[test]
fn a_full_ring_drops_and_counts_and_then_recovers() {
    let mut fixture = Fixture::new();
    (0..600).for_each(|number| fixture.model().arrive(&frame(MAC, number, 60)));
    let kept: Vec<_> = (0..3).flat_map(|_| fixture.receive().unwrap()).collect();
    assert_eq!(kept, Vec::from_iter((0..511).map(|number| frame(MAC, number, 60))));
    fixture.link.poll_link().unwrap();
    assert_eq!(fixture.link.nic().statistics().missed, 89);
    fixture.model().arrive(&frame(MAC, 0, 60));
    assert_eq!(fixture.receive().unwrap().len(), 1);
}

#[test]
fn filters_let_through_only_what_was_asked_for() {
    let mut fixture = Fixture::new();
    let (extra, group, other_group) =
        ([2, 0, 0, 0, 0, 9], [1, 0, 0x5e, 0, 0x30, 7], [1, 0, 0x5e, 0, 0x40, 7]);
    let all = [MAC, [0xff; 6], extra, group, other_group, [2; 6]];
    let passed = |fixture: &mut Fixture| {
        all.iter().for_each(|&to| fixture.model().arrive(&frame(to, 0, 60)));
        Vec::from_iter(
            fixture.receive().unwrap().iter().map(|frame| *frame.first_chunk::<6>().unwrap()),
        )
    };
    assert_eq!(passed(&mut fixture), all[..2]);
    let filter = Filter { unicast: &[Mac(extra)], multicast: &[Mac(group)], promiscuous: false };
    fixture.link.nic().set_filter(&filter).unwrap();
    assert_eq!(passed(&mut fixture), all[..4]);
    fixture.link.nic().set_filter(&Filter { promiscuous: true, ..filter }).unwrap();
    assert_eq!(passed(&mut fixture), all);
    fixture.link.nic().set_filter(&Filter::default()).unwrap();
    fixture.link.nic().set_mac(Mac(extra));
    fixture.link.join_multicast(&[Mac(other_group)]);
    assert_eq!(passed(&mut fixture), [[0xff; 6], extra, other_group]);
    let too_many = Filter { unicast: &[Mac(extra); 128], ..filter };
    assert!(matches!(fixture.link.nic().set_filter(&too_many), Err(NicError::Limit(128, _))));
}

#[test]
fn flows_go_to_the_queues_that_the_published_hashes_name() {
    let (mut memory, file) = memory();
    let rig = CheckedRig(Rig::new(Kind::Backplane, &file, None));
    let mut key = [0; 40];
    key[..16].copy_from_slice(&0x6d5a_56da_255b_0ec2_4167_253d_43a3_8fb0_u128.to_be_bytes());
    let mut link = IxgbeLink::start(rig.0.connect(), &mut memory, &Rss { queues: 3, key }).unwrap();
    // The addresses and ports of the datasheet's examples (7.1.2.8.3), and their hashes.
    for (tuple, hash) in [
        ([66, 9, 149, 187, 161, 142, 100, 80, 0x0a, 0xea, 0x06, 0xe6], 0x51cc_c178),
        ([199, 92, 111, 2, 65, 69, 140, 83, 0x37, 0x96, 0x12, 0x83], 0xc626_b0ea),
        ([24, 19, 198, 95, 12, 22, 207, 184, 0x32, 0x62, 0x94, 0x88], 0x5c2b_394a),
    ] {
        let (pool, mut batch) = (Pool::new(1, 0), Batch::new(1));
        let mut frame = TestFlow { mac: Mac(MAC), port: 0 }.frame(&pool, b"").unwrap();
        frame[26..38].copy_from_slice(&tuple);
        rig.0.model().arrive(&frame);
        let queue = (0..3)
            .find(|&queue| link.receive_from(queue, &mut batch).is_ok() && batch.pop().is_some());
        assert_eq!(queue, Some(hash % 128 % 3usize));
        rig.0.model().arrive(&frame);
        link.receive(&pool, &mut batch).unwrap();
        assert!(batch.pop().is_some());
    }
}

#[test]
fn only_a_right_checksum_counts_as_verified() {
    let (mut fixture, pool) = (Fixture::new(), Pool::new(1, 0));
    let partial = TestFlow { mac: Mac(MAC), port: 1 }.frame(&pool, b"payload").unwrap();
    let whole = fixture.send(&partial, *partial.offload()).remove(0);
    assert_eq!(TestFlow::read(&whole), Some((1, 0, &b"payload"[..])));
    let mut batch = Batch::new(3);
    [&whole[..], &partial, &frame(MAC, 0, 60)]
        .iter()
        .for_each(|frame| fixture.model().arrive(frame));
    fixture.link.receive(&pool, &mut batch).unwrap();
    let verdicts = Vec::from_iter(iter::from_fn(|| batch.pop().map(|it| it.offload().checksum)));
    assert_eq!(verdicts, [Checksum::Verified, Checksum::Unverified, Checksum::Unverified]);
}

#[test]
fn a_frame_that_the_nic_cannot_send_is_dropped_and_counted() {
    let (mut fixture, pool) = (Fixture::new(), Pool::new(0, 1));
    let large = TestFlow { mac: Mac(MAC), port: 1 }.frame(&pool, &[7; 5000]).unwrap();
    let partial = |start, offset| Offload {
        checksum: Checksum::Partial { start, offset },
        ..*large.offload()
    };
    let jumbo = Segmentation { size: NonZeroU16::new(1500).unwrap(), header_len: 54, ipv6: false };
    let bad = [
        (&large[..16], Offload::default()),
        (&large[..1519], Offload::default()),
        (&large[..54], *large.offload()),
        (&large[..], partial(33, 16)),
        (&large[..], partial(34, 6)),
        (&large[..], partial(34, 2)),
        (&large[..], partial(6000, 16)),
        (&large[..], Offload { segmentation: None, ..*large.offload() }),
        (&large[..], Offload { segmentation: Some(jumbo), ..*large.offload() }),
        (&large[..], Offload { checksum: Checksum::Unverified, ..*large.offload() }),
    ];
    for (bytes, offload) in bad {
        assert_eq!(fixture.send(bytes, offload).len(), 0, "{} bytes, {offload:?}", bytes.len());
    }
    let mut dropped = 0;
    fixture.link.counters(&mut |name, value| {
        dropped += if name == "card_dropped_bad_frame" { value } else { 0 }
    });
    assert_eq!((dropped, fixture.send(&large, *large.offload()).len()), (bad.len() as u64, 4));
}

#[test]
fn it_polls_while_busy_and_is_interrupted_once_when_asleep() {
    let mut fixture = Fixture::new();
    let arrive = |fixture: &Fixture| {
        fixture.model().arrive(&frame(MAC, 0, 60));
        fixture.model().signalled.drain(..).count()
    };
    assert_eq!(arrive(&fixture), 0);
    assert!(!fixture.link.may_sleep(), "a frame is waiting");
    fixture.receive().unwrap();
    assert!(!fixture.link.may_sleep(), "it has only just been busy");
    assert!((0..1000).any(|_| fixture.link.may_sleep()));
    assert_eq!([arrive(&fixture), arrive(&fixture)], [1, 0]);
}

#[test]
fn a_stopped_nic_leaves_memory_alone_and_can_be_opened_again() {
    let Fixture { link, rig, .. } = Fixture::new();
    Box::new(link).stop().unwrap();
    rig.0.model().memory.unmap(0..u64::MAX);
    rig.0.model().arrive(&frame(MAC, 0, 60));
    assert!(!rig.0.model().is_receiving());
    assert_eq!(rig.0.connect().mac(), Mac(MAC));
}

#[test]
fn limits_are_named() {
    let (mut memory, file) = memory();
    let rig = CheckedRig(Rig::new(Kind::Backplane, &file, None));
    let start = |memory: &mut _, queues| {
        IxgbeLink::start(rig.0.open().unwrap(), memory, &Rss { queues, ..Rss::NONE }).err()
    };
    assert_eq!(
        [0, 17].map(|queues| start(&mut memory, queues)),
        [Some(NicError::Limit(16, "queues")); 2]
    );
    let needed = IxgbeLink::memory_needed(1);
    assert_eq!(start(&mut memory.take(needed - 4096).unwrap(), 1), Some(NicError::TooLittleMemory));
    assert_eq!(start(&mut memory.take(needed).unwrap(), 1), None);
}

//! The forwarding path.

use pinnace_dma::Nic;
use pinnace_ixgbe::Forwarder;
use pinnace_model::Kind;
use pinnace_rig::{Mistake, Rig, frame, memory};

use crate::CheckedRig;

fn pair(second: Option<Mistake>) -> (Forwarder<Rig>, [CheckedRig; 2]) {
    let (mut memory, file) = memory();
    let rigs = [(Kind::Backplane, None), (Kind::Sfp, second)]
        .map(|(kind, it)| CheckedRig(Rig::new(kind, &file, it)));
    (Forwarder::start(rigs.iter().map(|rig| rig.0.connect()).collect(), &mut memory).unwrap(), rigs)
}

#[test]
fn frames_cross_in_order_changed_or_dropped_as_the_caller_says() {
    let (mut forwarder, rigs) = pair(None);
    // Long runs of each verdict, and a mixture.
    let keeps = |number: u16| number < 700 || number >= 1400 && !number.is_multiple_of(3);
    let make = |number| frame([2; 6], number, 60 + usize::from(number) % 1455);
    for number in 0..3000 {
        rigs.iter().for_each(|rig| rig.0.model().arrive(&make(number)));
        if number % 47 == 0 || number == 2999 {
            let mut filter = |nic: usize, frame: &mut [u8]| {
                frame[0] = [0xa0, 0xb0][nic];
                keeps(u16::from_be_bytes([frame[14], frame[15]]))
            };
            while forwarder.run(&mut filter).unwrap() > 0 {}
        }
    }
    for (rig, mark) in rigs.iter().zip([0xb0, 0xa0]) {
        let expected =
            (0..3000).filter(|&it| keeps(it)).map(|it| [&[mark], &make(it)[1..]].concat());
        assert!(rig.0.model().sent.drain(..).eq(expected));
    }
}

#[test]
fn a_buffer_is_not_filled_again_until_it_has_been_sent() {
    let (mut forwarder, rigs) = pair(Some(Mistake::Skip(0x6018)));
    let mut arrived = 0;
    for number in 0..1000 {
        rigs[0].0.model().arrive(&frame([2; 6], number, 60));
        arrived += forwarder.run(|_, _| true).unwrap();
    }
    let mut missed = Vec::new();
    forwarder.poll_link(|_, _, statistics| missed.push(statistics.missed)).unwrap();
    assert_eq!((arrived, missed), (511, vec![489, 0]));
}

#[test]
fn forwarding_resumes_after_a_lost_link_has_stalled_it() {
    let (mut forwarder, [from, to]) = pair(None);
    let mut forward = |count| {
        to.0.clock.set(to.0.clock.get() + std::time::Duration::from_secs(1));
        forwarder.poll_link(|_, _, _| ()).unwrap();
        for number in 0..count {
            forwarder.run(|_, _| true).unwrap();
            from.0.model().arrive(&frame([2; 6], number, 60));
            forwarder.run(|_, _| true).unwrap();
        }
        to.0.model().sent.drain(..).count()
    };
    to.0.model().inject(Some(pinnace_model::Fault::Unplugged));
    assert_eq!(forward(600), 0);
    to.0.model().inject(None);
    assert_eq!(forward(600), 600);
}

#[test]
fn either_nic_ends_its_sleep() {
    let (mut forwarder, rigs) = pair(None);
    for rig in &rigs {
        assert!((0..1000).any(|_| forwarder.run(|_, _| true) == Ok(0) && forwarder.may_sleep()));
        rig.0.model().signalled.clear();
        rig.0.model().arrive(&frame([2; 6], 0, 60));
        assert_eq!(rig.0.model().signalled, [0]);
        assert!(!forwarder.may_sleep());
    }
}

/// The list has a fast path only for an 82599 with mapped registers, so rigs take the other.
#[test]
fn nics_with_no_forwarding_path_of_their_own_are_joined_by_their_links() {
    for count in [1, 2] {
        let (mut memory, file) = memory();
        let rigs =
            Vec::from_iter((0..count).map(|_| CheckedRig(Rig::new(Kind::Backplane, &file, None))));
        let nics = rigs.iter().map(|rig| Box::new(rig.0.connect()) as Box<dyn Nic>).collect();
        let mut forwarder = pinnace_drivers::Forwarder::start(nics, &mut memory).unwrap();
        let mut filter = |index: usize, frame: &mut [u8]| {
            frame[0] = [0xa0, 0xb0][index];
            frame[15].is_multiple_of(2)
        };
        for number in 0..1200 {
            rigs.iter().for_each(|rig| rig.0.model().arrive(&frame([2; 6], number, 60)));
            assert_eq!(forwarder.run(&mut filter), Ok(count));
        }
        for (rig, mark) in rigs.iter().rev().zip([0xa0, 0xb0]) {
            let expected = (0..1200).step_by(2).map(|it| frame([mark, 2, 2, 2, 2, 2], it, 60));
            assert!(rig.0.model().sent.drain(..).eq(expected));
        }
        let mut sent = Vec::new();
        forwarder.poll_link(|_, _, statistics| sent.push(statistics.sent)).unwrap();
        assert_eq!(sent, vec![600; count]);
        assert!((0..1000).any(|_| forwarder.may_sleep()));
    }
}

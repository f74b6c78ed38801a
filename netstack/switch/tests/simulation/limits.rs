//! The tables and rates that packets fill, each to its limit and one past it.

use pinnace_switch::DropReason::{BadFragment, NeighboursFull, OrphanFragment};

use crate::{
    bed::{Bed, WIRE, rule},
    fragments::fragment,
    frames::*,
    link_layer::arp,
};

const NEAR: &str = "10.0.0.2:53";
const FAR: &str = "9.9.9.9:53";

#[test]
fn a_datagram_has_at_most_64_fragments() {
    let mut bed = Bed::new();
    let guest = bed.guest(&["udp:53"]);
    let whole = udp(FAR, NEAR, &[7; 64 * 8]);
    let piece = |index: u16| fragment(&whole, 1, 8 * index..8 * index + 8);
    (0..64).for_each(|index| drop(bed.passes(WIRE, &piece(index), guest)));
    bed.drops(WIRE, &piece(64), BadFragment);
}

#[test]
fn the_oldest_of_128_fragmented_datagrams_is_evicted_for_the_next() {
    let whole = udp(FAR, NEAR, &[7; 8]);
    for (count, passed) in [(128, 1), (129, 0)] {
        let mut bed = Bed::new();
        let guest = bed.guest(&["udp:53"]);
        (0..count).for_each(|id| drop(bed.passes(WIRE, &fragment(&whole, id, 0..8), guest)));
        assert_eq!(bed.send(WIRE, &fragment(&whole, 0, 8..16)).len(), passed);
    }
}

#[test]
fn a_mebibyte_of_fragments_waits_five_seconds_for_its_first() {
    let whole = udp(FAR, NEAR, &[7; 40_000]);
    // With 34 bytes of headers each, four of these fragments make 4 KiB.
    let lengths = [984, 992, 992, 992];
    for (is_over, seconds, lost) in [(false, 4, 0), (true, 4, 32), (false, 5, 1024)] {
        let mut bed = Bed::new();
        bed.guest(&["udp:53"]);
        let pieces = (0..32).flat_map(|id| (1..).zip(lengths.repeat(8)).map(move |it| (id, it)));
        for (id, (index, len)) in pieces.chain(is_over.then_some((32, (1, 8)))) {
            assert_eq!(bed.send(WIRE, &fragment(&whole, id, 1000 * index..1000 * index + len)), []);
        }
        bed.wait(seconds);
        assert_eq!(bed.switch.dropped(OrphanFragment), lost);
    }
}

#[test]
fn an_endpoint_asks_for_4096_neighbours() {
    let mut bed = Bed::new();
    let guest = bed.guest(&[]);
    let ask = |number: u16| {
        let [high, low] = number.to_be_bytes();
        arp(1, STATION, [10, 0, 0, 2], [10, 9, high, low])
    };
    (0..4096).for_each(|number| drop(bed.passes(guest, &ask(number), WIRE)));
    bed.drops(guest, &ask(4096), NeighboursFull);
}

#[test]
fn closed_ports_answer_100_times_a_second() {
    let mut bed = Bed::with_workers(1, |config| config.reject_closed = true);
    for _ in 0..2 {
        let answers = [(); 101].map(|()| bed.send(WIRE, &tcp(FAR, NEAR, SYN, b"")).len());
        assert_eq!((&answers[..100], answers[100]), (&[1; 100][..], 0));
        bed.wait(1);
    }
}

#[test]
fn a_flow_of_datagrams_lasts_30_seconds_and_3_minutes_once_it_is_answered() {
    for (is_answered, seconds) in [(false, 30), (true, 180)] {
        for (waited, flows) in [(seconds - 1, 1), (seconds, 0)] {
            let mut bed = Bed::new();
            let guest = bed.guest(&[]);
            bed.passes(guest, &udp(NEAR, FAR, b""), WIRE);
            if is_answered {
                bed.passes(WIRE, &udp(FAR, NEAR, b""), guest);
            }
            bed.wait(waited);
            assert_eq!(bed.switch.report(guest).flows, flows);
        }
    }
}

#[test]
fn an_endpoint_has_16_rules_for_one_port() {
    for (count, is_allowed) in [(16, true), (17, false)] {
        let rules = Vec::from_iter((0..count).map(|it| rule(&format!("tcp:80:9.9.9.{it}"))));
        assert_eq!(Bed::new().switch.attach(Default::default(), &rules).is_ok(), is_allowed);
    }
}

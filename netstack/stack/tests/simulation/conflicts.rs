//! Another node wants, or has, one of our addresses.

use pinnace_stack::Event;

use crate::{
    bed::mac,
    link::{ICMPV6, Link, address, arp, neighbour_advert, octets, packet},
};

#[test]
fn a_probe_for_our_address_is_answered_from_the_start() {
    let mut link = Link::new(|_| {}, &[]);
    link.run(0);
    let probe = [&[135, 0, 0, 0, 0, 0, 0, 0][..], &octets("fd00::1")].concat();
    let [answer] =
        link.send(packet(9, ["::", "ff02::1:ff00:1"], ICMPV6, &probe)).try_into().unwrap();
    assert!(
        answer.is(ICMPV6, 136)
            && answer.destination == address("ff02::1")
            && answer.payload[4] == 0x20
    );
    link.send(arp(9, 1, ["0.0.0.0", "10.0.0.1"]));
    let answer = link.arps.pop().unwrap();
    assert_eq!((&answer[..6], answer[21]), (&mac(9).0[..], 2));
    assert!(link.has("fd00::1") && link.events().is_empty());
}

#[test]
fn an_ipv6_address_that_is_in_use_is_given_up_until_it_is_free() {
    let mut link = Link::new(|_| {}, &[("fd00::1", 9)]);
    link.run(60_000);
    assert_eq!(
        (link.has("fd00::1"), link.events()),
        (false, vec![Event::AddressTaken(address("fd00::1"), mac(9))])
    );
    link.alive.clear();
    link.run(12_000);
    assert!(link.has("fd00::1"));
}

#[test]
fn a_fixed_address_in_use_is_kept_and_defended_once_in_ten_seconds() {
    for (own, claim) in [
        ("10.0.0.1", arp(9, 1, ["10.0.0.1"; 2])),
        ("fd00::1", neighbour_advert(9, ["fd00::1", "ff02::1"], 0x20)),
    ] {
        let mut link = Link::new(|config| config.slaac = false, &[]);
        link.run(10_000);
        link.arps.clear();
        let answers: usize =
            (0..15).map(|_| link.send(claim.clone()).len() + link.run(1000).len()).sum();
        assert_eq!((answers + link.arps.len(), link.has(own)), (2, true));
        assert_eq!(link.events(), [Event::AddressDefended(address(own), mac(9)); 2]);
    }
}

#[test]
fn our_own_frames_are_no_conflict_when_a_switch_sends_them_back() {
    let mut link = Link::new(|_| {}, &[]);
    for _ in 0..100 {
        link.node.step(std::time::Duration::from_millis(100));
        link.node.wire.inbox.extend(link.node.wire.outbox.drain(..));
    }
    assert!(link.events().is_empty() && link.node.stack.addresses().len() == 3);
}

//! Neighbours, VLANs, groups, and an uplink that is full.

use std::{net::Ipv6Addr, time::Duration};

use pinnace_switch::{
    DropReason::{BadSource, Malformed, NotForUs, QueueFull, Spoofed, Unsolicited, WrongVlan},
    EndpointConfig, EndpointError, PortId,
};

use crate::{
    bed::{Bed, MockLink, UPLINK_MAC, WIRE},
    frames::*,
};

pub fn arp(operation: u8, mac: [u8; 6], from: [u8; 4], to: [u8; 4]) -> Vec<u8> {
    [&[0xff; 6][..], &mac, &[8, 6, 0, 1, 8, 0, 6, 4, 0, operation], &mac, &from, &[0; 6], &to]
        .concat()
}

pub fn own(bed: &mut Bed, address: &str, rules: &[&str]) -> PortId {
    bed.join(
        EndpointConfig {
            owner: 1000,
            addresses: Some(vec![address.parse().unwrap()]),
            ..EndpointConfig::default()
        },
        rules,
    )
}

fn with_hop_limit(mut frame: Vec<u8>, limit: u8) -> Vec<u8> {
    frame[21] = limit;
    frame
}

#[test]
fn the_switch_answers_arp_for_its_addresses_and_passes_replies_only_to_requesters() {
    let mut bed = Bed::new();
    let (host, guest) = (bed.host(&[]), own(&mut bed, "10.0.0.64", &[]));
    for address in [[10, 0, 0, 2], [10, 0, 0, 64]] {
        assert_eq!(
            bed.passes(WIRE, &arp(1, STATION, [10, 0, 0, 1], address), WIRE)[21..32],
            [&[2][..], &UPLINK_MAC.0, &address].concat()
        );
    }
    bed.drops(WIRE, &arp(1, STATION, [10, 0, 0, 1], [10, 0, 0, 65]), NotForUs);
    bed.drops(WIRE, &arp(2, [2; 6], [10, 0, 0, 1], [10, 0, 0, 2]), Unsolicited);
    bed.drops(WIRE, &arp(2, [2; 6], [10, 0, 0, 64], [10, 0, 0, 2]), BadSource);
    bed.drops(guest, &arp(1, STATION, [10, 0, 0, 9], [10, 0, 0, 1]), Spoofed);
    assert_eq!(bed.send(guest, &arp(2, STATION, [10, 0, 0, 1], [10, 0, 0, 2])), []);

    let question = bed.passes(guest, &arp(1, STATION, [10, 0, 0, 64], [10, 0, 0, 1]), WIRE);
    assert_eq!(question, arp(1, UPLINK_MAC.0, [10, 0, 0, 64], [10, 0, 0, 1]));
    assert_eq!(
        bed.passes(WIRE, &arp(2, [2; 6], [10, 0, 0, 1], [10, 0, 0, 64]), guest)[22..28],
        [2; 6]
    );
    // The router fails over.
    assert_eq!(
        bed.passes(WIRE, &arp(1, [4; 6], [10, 0, 0, 1], [10, 0, 0, 1]), guest)[22..28],
        [4; 6]
    );
    bed.passes(host, &arp(1, STATION, [10, 0, 0, 2], [10, 0, 0, 64]), host);
}

#[test]
fn router_advertisements_reach_only_solicitors_and_no_endpoint_may_send_one() {
    let mut bed = Bed::new();
    let (host, guest, _quiet) = (bed.host(&[]), bed.guest(&[]), bed.guest(&[]));
    let advertisement = with_hop_limit(icmp("fe80::1", "ff02::1", 134, &[0; 12]), 255);
    let solicitation = with_hop_limit(icmp("::", "ff02::2", 133, &[0; 4]), 255);
    assert_eq!(bed.send(host, &solicitation), []);
    bed.drops(WIRE, &advertisement, Unsolicited);
    assert_eq!(bed.passes(guest, &solicitation, WIRE)[14..], solicitation[14..]);
    bed.passes(WIRE, &advertisement, guest);
    bed.drops(WIRE, &with_hop_limit(advertisement.clone(), 254), Malformed);
    bed.drops(guest, &advertisement, Spoofed);

    let target = "fd00::1".parse::<Ipv6Addr>().unwrap().octets();
    let discovery = |from, to, kind, flags| {
        with_hop_limit(icmp(from, to, kind, &[&[flags, 0, 0, 0], &target[..]].concat()), 255)
    };
    bed.passes(host, &discovery("fd00::2", "ff02::1:ff00:1", 135, 0), WIRE);
    assert_eq!(
        bed.passes(WIRE, &discovery("fd00::1", "fd00::2", 136, 0xc0), host)[58],
        0xe0,
        "it is still a router"
    );
}

#[test]
fn an_endpoint_sees_only_its_own_vlan_and_never_a_tag() {
    let mut bed = Bed::new();
    let (plain, tagged) = (bed.guest(&["udp:7"]), own(&mut bed, "10.7.0.2", &["udp:7"]));
    let tag = |frame: &[u8], vlan| [&frame[..12], &[0x81, 0, 0xa0, vlan], &frame[12..]].concat();
    let [for_plain, for_tagged] = ["10.0.0.2:7", "10.7.0.2:7"].map(|to| udp("9.9.9.9:1", to, b"x"));
    assert_eq!(bed.passes(WIRE, &tag(&for_tagged, 7), tagged)[12..], for_tagged[12..]);
    bed.passes(WIRE, &tag(&for_plain, 0), plain);
    for wrong in [for_tagged.clone(), tag(&for_tagged, 8), tag(&for_plain, 7)] {
        bed.drops(WIRE, &wrong, WrongVlan);
    }
    let answer = udp("10.7.0.2:7", "10.0.0.2:7", b"x");
    assert_eq!(bed.passes(tagged, &answer, WIRE)[12..], [&[0x81, 0, 0, 7], &answer[12..]].concat());
    bed.drops(plain, &tag(&udp("10.0.0.2:7", "10.7.0.2:7", b"x"), 7), WrongVlan);
    let both = EndpointConfig {
        addresses: Some(["10.7.0.3", "10.0.0.2"].map(|it| it.parse().unwrap()).into()),
        ..EndpointConfig::default()
    };
    assert!(matches!(bed.switch.attach(both, &[]), Err(EndpointError::OtherVlan(_))));
}

#[test]
fn a_broadcast_goes_to_each_endpoint_that_has_claimed_its_port() {
    let mut bed = Bed::new();
    let (_host, one, other) =
        (bed.host(&[]), bed.guest(&["udp:5353"]), own(&mut bed, "10.0.0.64", &["udp:5353"]));
    let mut ports = |from, frame: &[u8]| {
        std::collections::BTreeSet::from_iter(
            bed.send(from, frame).into_iter().map(|(to, it)| (to, it[0])),
        )
    };
    for (group, first_byte) in [("255.255.255.255", 0xff), ("10.0.0.255", 0xff), ("224.0.0.251", 1)]
    {
        let [wanted, unwanted] =
            [5353, 5354].map(|port| udp("10.0.0.9:1", &format!("{group}:{port}"), b""));
        assert_eq!(
            (ports(WIRE, &wanted), ports(WIRE, &unwanted)),
            ([(one, first_byte), (other, first_byte)].into(), [].into())
        );
    }
    assert_eq!(
        ports(one, &udp("10.0.0.2:5353", "224.0.0.251:5353", b"")),
        [(WIRE, 1), (other, 1)].into()
    );
    assert_eq!(ports(WIRE, &with_hop_limit(icmp("fe80::1", "ff02::1", 130, &[0; 20]), 1)).len(), 3);
}

#[test]
fn any_host_may_reply_to_a_multicast_for_a_while() {
    let mut bed = Bed::new();
    let (host, answer) = (bed.host(&[]), udp("[fe80::1]:547", "[fd00::2]:546", b""));
    bed.drops(WIRE, &answer, Unsolicited);
    bed.passes(host, &udp("[fd00::2]:546", "[ff02::1:2]:547", b""), WIRE);
    bed.wait(29);
    bed.passes(WIRE, &answer, host);
    bed.wait(1);
    bed.drops(WIRE, &answer, Unsolicited);
}

#[test]
fn only_the_host_can_give_up_its_lease() {
    let mut bed = Bed::new();
    let (host, guest) = (bed.host(&[]), bed.guest(&[]));
    let mut release = [0; 244];
    for (at, bytes) in [
        (0, &[1, 1, 6][..]),
        (12, &[10, 0, 0, 2]),
        (28, &UPLINK_MAC.0),
        (236, &[99, 130, 83, 99, 53, 1, 7, 255]),
    ] {
        release[at..][..bytes.len()].copy_from_slice(bytes);
    }
    for from in ["10.0.0.2:68", "10.0.0.2:5000"] {
        let mut frame = udp(from, "10.0.0.1:67", &release);
        frame[6..12].copy_from_slice(&UPLINK_MAC.0);
        bed.drops(guest, &frame, Spoofed);
        bed.passes(host, &frame, WIRE);
    }
}

#[test]
fn a_dhcp_request_names_only_its_sender_and_only_an_ack_gives_an_address() {
    let message = |operation: u8, kind: u8, client: [u8; 6]| {
        let mut bytes = [0; 244];
        for (at, part) in [
            (0, &[operation, 1, 6][..]),
            (16, &[10, 0, 0, 70]),
            (28, &client),
            (236, &[99, 130, 83, 99, 53, 1, kind, 255]),
        ] {
            bytes[at..][..part.len()].copy_from_slice(part);
        }
        bytes
    };
    let mut bed = Bed::new();
    let guest = bed.guest(&[]);
    let request = |from, client| udp(from, "255.255.255.255:67", &message(1, 3, client));
    bed.drops(guest, &request("0.0.0.0:68", [2; 6]), Spoofed);
    bed.drops(guest, &request("10.0.0.71:68", STATION), Spoofed);
    bed.passes(guest, &request("0.0.0.0:68", STATION), WIRE);
    for (kind, is_leased) in [(2, false), (5, true)] {
        bed.send(WIRE, &udp("10.0.0.1:67", "255.255.255.255:68", &message(2, kind, STATION)));
        assert_eq!(bed.switch.report(guest).addresses.contains(&[10, 0, 0, 70].into()), is_leased);
    }
}

#[test]
fn endpoints_wait_for_a_full_uplink_but_not_for_ever() {
    let mut bed = Bed::with_workers(1, |_| ());
    let guest = bed.guest(&[]);
    let (mut link, mut uplink) =
        (MockLink::default(), MockLink { full: true, ..MockLink::default() });
    let mut turn = |milliseconds| {
        link.arriving = [(udp("10.0.0.2:1", "9.9.9.9:1", b""), Default::default())].into();
        let taken = bed.switch.workers[0]
            .receive(guest, &mut link, bed.now + Duration::from_millis(milliseconds))
            .unwrap();
        bed.switch.workers[0].transmit(WIRE, Some(&mut uplink)).unwrap();
        (taken, bed.switch.dropped(QueueFull))
    };
    assert_eq!([0, 50, 101, 102].map(&mut turn), [(1, 0), (0, 0), (0, 1), (1, 2)]);
}

#[test]
fn an_endpoint_reports_its_groups_from_any_link_local_address_and_from_no_strangers() {
    let mut bed = Bed::new();
    let guest = bed.guest(&[]);
    let report = |from| with_hop_limit(icmp(from, "ff02::1:ff00:7", 131, &[0; 20]), 1);
    bed.passes(guest, &report("fe80::7"), WIRE);
    bed.drops(guest, &report("fd00::7"), Spoofed);
}

#[test]
fn the_host_may_ask_for_the_alias_from_a_loopback_address() {
    let mut bed = Bed::new();
    let host = bed.host(&[]);
    bed.passes(host, &arp(1, [2; 6], [127, 0, 0, 1], [169, 254, 77, 1]), host);
}

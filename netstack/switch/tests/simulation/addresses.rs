//! Private addresses, changes of the shared ones, and the host's other ways in and out.

use pinnace_switch::{
    DropReason::{BadSource, NotForUs, NotGranted, Private, Unsolicited},
    EndpointConfig, EndpointError,
};

use crate::{
    bed::{Bed, WIRE},
    frames::*,
    link_layer::{arp, own},
};

#[test]
fn a_private_address_is_reached_by_endpoints_and_never_by_the_wire() {
    let mut bed = Bed::new();
    let (front, backend) = (bed.guest(&[]), own(&mut bed, "172.30.0.2", &["tcp:80", "udp:5353"]));
    bed.passes(front, &tcp("10.0.0.2:5000", "172.30.0.2:80", SYN, b""), backend);
    bed.passes(backend, &arp(1, STATION, [172, 30, 0, 2], [172, 30, 0, 1]), backend);
    bed.passes(backend, &tcp("172.30.0.2:80", "10.0.0.2:5000", SYN_ACK, b""), front);
    let refusal = bed.passes(front, &tcp("10.0.0.2:5001", "172.30.0.3:80", SYN, b""), front);
    assert_eq!(refusal[47], RST | ACK);

    bed.drops(WIRE, &tcp("9.9.9.9:1", "172.30.0.2:80", SYN, b""), Private);
    bed.drops(WIRE, &icmp("9.9.9.9", "172.30.0.2", 8, b"idsq"), Private);
    bed.drops(WIRE, &udp("9.9.9.9:1", "224.0.0.251:5353", b""), Private);
    bed.drops(WIRE, &arp(1, STATION, [10, 0, 0, 1], [172, 30, 0, 2]), NotForUs);
    bed.drops(WIRE, &udp("172.30.0.3:1", "10.0.0.2:1", b""), BadSource);
    bed.drops(backend, &udp("172.30.0.2:1", "9.9.9.9:1", b""), Private);
    bed.drops(backend, &udp("172.30.0.2:1", "224.0.0.251:1", b""), Private);
    bed.switch.workers.iter_mut().for_each(|it| it.announce_all());
    assert!(
        bed.output().iter().all(|(_, frame)| !frame.windows(4).any(|it| it == [172, 30, 0, 2]))
    );

    let addresses = Some(["172.30.0.4", "10.0.0.64"].map(|it| it.parse().unwrap()).into());
    let both = bed.switch.attach(EndpointConfig { addresses, ..EndpointConfig::default() }, &[]);
    assert!(matches!(both, Err(EndpointError::PartlyPrivate(_))));
}

#[test]
fn a_new_shared_address_takes_the_place_of_the_old_one() {
    let mut bed = Bed::new();
    let (host, other) = (bed.host(&["udp:53"]), own(&mut bed, "10.0.0.64", &["udp:53"]));
    let addresses = ["10.0.0.3/24", "10.0.0.64/24"].map(|it| it.parse().unwrap());
    bed.switch.set_network(&addresses, &[]);
    assert_eq!(bed.output().len(), 1, "the new address is announced");
    bed.passes(WIRE, &udp("9.9.9.9:1", "10.0.0.3:53", b""), host);
    bed.passes(WIRE, &udp("9.9.9.9:1", "10.0.0.64:53", b""), other);
    bed.drops(WIRE, &udp("9.9.9.9:1", "10.0.0.2:53", b""), NotForUs);
}

#[test]
fn the_host_reaches_a_guest_from_the_alias_and_the_guest_can_only_reply() {
    let mut bed = Bed::new();
    let (host, guest) = (bed.host(&[]), bed.guest(&["tcp:80"]));
    let request = bed.passes(host, &tcp("10.0.0.2:5000", "10.0.0.2:80", SYN, b""), guest);
    assert_eq!(read(&request).0, end("169.254.77.1:5000"));
    let reply = bed.passes(guest, &tcp("10.0.0.2:80", "169.254.77.1:5000", SYN_ACK, b""), host);
    assert_eq!(read(&reply), (end("10.0.0.2:80"), end("10.0.0.2:5000"), Vec::new()));
    bed.drops(guest, &tcp("10.0.0.2:80", "169.254.77.1:5001", SYN, b""), NotGranted);
}

#[test]
fn a_bound_socket_gets_its_replies_and_its_own_frames_are_not_sent_again() {
    let mut bed = Bed::new();
    let (host, bound) = (bed.host(&["tcp:22"]), bed.switch.attach_bound_sockets());
    let reply = udp("9.9.9.9:53", "10.0.0.2:5000", b"");
    bed.drops(WIRE, &reply, Unsolicited);
    assert_eq!(bed.send(bound, &udp("10.0.0.2:5000", "9.9.9.9:53", b"")), []);
    bed.passes(WIRE, &reply, bound);
    // A connection that was open at the start uses the interface for a moment.
    assert_eq!(bed.send(bound, &tcp("10.0.0.2:22", "9.9.9.9:1", ACK, b"")), []);
    bed.passes(WIRE, &tcp("9.9.9.9:1", "10.0.0.2:22", ACK, b""), host);
    bed.passes(host, &tcp("10.0.0.2:22", "9.9.9.9:1", ACK, b""), WIRE);
}

#[test]
fn not_even_root_gets_an_address_that_is_a_group_s_a_router_s_or_the_alias() {
    for address in ["0.0.0.0", "224.0.0.1", "10.0.0.255", "10.0.0.1", "169.254.77.1"] {
        let addresses = Some(vec![address.parse().unwrap()]);
        let config = EndpointConfig { addresses, ..EndpointConfig::default() };
        let outcome = Bed::new().switch.attach(config, &[]);
        assert!(matches!(outcome, Err(EndpointError::AddressTaken(_))), "{address}");
    }
}

#[test]
fn a_report_names_the_address_of_each_port_in_use() {
    let mut bed = Bed::new();
    let guest = bed.guest(&[]);
    bed.passes(guest, &udp("10.0.0.2:5000", "9.9.9.9:53", b""), WIRE);
    let in_use = bed.switch.report(guest).ports_in_use;
    let found = Vec::from_iter(in_use.iter().map(|it| (it.address, it.port)));
    assert_eq!(found, [(Some([10, 0, 0, 2].into()), 5000)]);
}

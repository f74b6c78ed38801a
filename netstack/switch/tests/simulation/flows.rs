//! Connection tracking: how flows are opened, translated and expired.

use std::collections::BTreeSet;

use pinnace_dma::{DmaMemory, Offload, Pool};
use pinnace_switch::{
    DropReason::{BadQuote, BadSource, FlowsFull, NotGranted, Spoofed, Unsolicited},
    EndpointConfig, EndpointError,
};

use crate::{
    bed::{Bed, MockLink, WIRE, rule},
    frames::*,
};

const ENDS: [(&str, &str); 2] =
    [("10.0.0.2:40000", "9.9.9.9:443"), ("[fd00::2]:40000", "[2001:db8::9]:443")];

#[test]
fn a_tcp_flow_expires_according_to_its_state() {
    let (syn, open) = (&[(true, SYN)][..], &[(true, SYN), (false, SYN_ACK), (true, ACK)][..]);
    for (steps, seconds) in [
        (syn.to_vec(), 30),
        (open.to_vec(), 7440),
        ([open, &[(true, FIN)]].concat(), 900),
        ([open, &[(true, FIN), (false, FIN)]].concat(), 5),
        ([open, &[(false, RST)]].concat(), 5),
        // The endpoint rejected that reset, and goes on sending.
        ([open, &[(false, RST), (true, ACK)]].concat(), 7440),
    ] {
        for ((near, far), waited) in ENDS.into_iter().zip([seconds - 1, seconds]) {
            let mut bed = Bed::new();
            let host = bed.host(&[]);
            bed.drops(WIRE, &tcp(far, near, SYN_ACK, b""), Unsolicited);
            for &(out, flags) in &steps {
                let (from, frame, to) = if out {
                    (host, tcp(near, far, flags, b""), WIRE)
                } else {
                    (WIRE, tcp(far, near, flags, b""), host)
                };
                bed.passes(from, &frame, to);
            }
            bed.wait(waited);
            let alive = usize::from(waited < seconds);
            assert_eq!(
                [bed.switch.report(host).flows, bed.send(WIRE, &tcp(far, near, ACK, b"")).len()],
                [alive; 2],
                "{steps:?}"
            );
        }
    }
}

#[test]
fn a_listener_keeps_no_state_for_a_handshake_and_a_flow_comes_before_it() {
    let mut bed = Bed::with_workers(1, |_| ());
    let group = || EndpointConfig { group: Some("web".into()), ..EndpointConfig::default() };
    let (alone, listener, caller) =
        (bed.guest(&["tcp:80"]), bed.join(group(), &["udp:53"]), bed.join(group(), &[]));
    bed.passes(WIRE, &tcp("9.9.9.9:1", "10.0.0.2:80", SYN, b""), alone);
    bed.passes(alone, &tcp("10.0.0.2:80", "9.9.9.9:1", SYN_ACK, b""), WIRE);
    assert_eq!(bed.switch.report(alone).flows, 0);

    bed.passes(caller, &udp("10.0.0.2:54", "9.9.9.9:1", b""), WIRE);
    bed.switch.claim(listener, rule("udp:54")).unwrap();
    bed.passes(WIRE, &udp("9.9.9.9:1", "10.0.0.2:54", b""), caller);
    bed.passes(WIRE, &udp("9.9.9.9:2", "10.0.0.2:54", b""), listener);
    bed.passes(caller, &udp("10.0.0.2:55", "9.9.9.9:1", b""), WIRE);
    assert_eq!(bed.switch.claim(alone, rule("udp:55")), Err(EndpointError::Taken(rule("udp:55"))));
}

#[test]
fn two_stacks_that_pick_the_same_port_each_get_their_own_answers() {
    for (near, far) in ENDS {
        let mut bed = Bed::new();
        let (host, guest) = (bed.host(&[]), bed.guest(&[]));
        assert_eq!(read(&bed.passes(host, &tcp(near, far, SYN, b""), WIRE)).0, end(near));
        let outside = read(&bed.passes(guest, &tcp(near, far, SYN, b""), WIRE)).0;
        assert_ne!(outside, end(near));
        assert_eq!(
            read(&bed.passes(WIRE, &tcp(far, &outside.to_string(), SYN_ACK, b"yours"), guest)),
            (end(far), end(near), b"yours".into())
        );
        assert_eq!(read(&bed.passes(guest, &tcp(near, far, ACK, b""), WIRE)).0, outside);
        bed.passes(WIRE, &tcp(far, near, SYN_ACK, b""), host);
        let intruder = bed.guest(&[]);
        [RST, ACK]
            .into_iter()
            .for_each(|flags| bed.drops(intruder, &tcp(near, far, flags, b""), Spoofed));
    }
}

#[test]
fn pings_are_told_apart_by_their_identifiers() {
    let mut bed = Bed::new();
    let ports = [bed.host(&[]), bed.guest(&[])];
    let sent = ports.map(|port| bed.passes(port, &icmp("10.0.0.2", "9.9.9.9", 8, b"idsq"), WIRE));
    for (port, frame) in ports.into_iter().zip(sent) {
        let answer = bed.passes(WIRE, &icmp("9.9.9.9", "10.0.0.2", 0, &frame[38..]), port);
        assert_eq!(answer[14..], icmp("9.9.9.9", "10.0.0.2", 0, b"idsq")[14..]);
    }
    bed.drops(WIRE, &icmp("9.9.9.9", "10.0.0.2", 0, b"nope"), Unsolicited);
    assert_eq!(
        bed.passes(WIRE, &icmp("fd00::9", "fd00::2", 128, b"idsqdata"), WIRE)[14..],
        icmp("fd00::2", "fd00::9", 129, b"idsqdata")[14..]
    );
}

#[test]
fn an_icmp_error_goes_to_whoever_sent_what_it_quotes() {
    for ((near, far), (router, kind)) in ENDS.into_iter().zip([("10.0.0.1", 3), ("fd00::1", 2)]) {
        let mut bed = Bed::new();
        let (host, guest, to) = (bed.host(&[]), bed.guest(&["tcp:80"]), end(near).ip().to_string());
        let error =
            |quoted: &[u8]| icmp(router, &to, kind, &[&[0, 0, 5, 0], &quoted[14..]].concat());
        let sent = tcp(near, far, SYN, b"");
        bed.drops(WIRE, &error(&sent), BadQuote);
        for port in [host, guest] {
            let outside = bed.passes(port, &sent, WIRE);
            assert_eq!(bed.passes(WIRE, &error(&outside), port)[14..], error(&sent)[14..]);
        }
        bed.passes(WIRE, &error(&tcp(&near.replace("40000", "80"), far, ACK, b"")), guest);
        bed.switch.claim(host, rule("tcp:22")).unwrap();
        let login = near.replace("40000", "22");
        let answer = tcp(&login, far, SYN_ACK, b"");
        bed.drops(WIRE, &error(&answer), BadQuote);
        bed.passes(WIRE, &tcp(far, &login, SYN, b""), host);
        bed.passes(host, &answer, WIRE);
        bed.passes(WIRE, &error(&answer), host);
        let mut guessed = sent.clone();
        guessed[sent.len() - 16] = 0x80;
        for bad in [&guessed[..], &tcp(far, near, ACK, b""), &sent[..sent.len() - 13]] {
            bed.drops(WIRE, &error(bad), BadQuote);
        }
        // An endpoint cannot send a remote peer an error about another endpoint's connection.
        let icmp_error = icmp(
            &to,
            &end(far).ip().to_string(),
            kind,
            &[&[0; 4], &tcp(far, near, ACK, b"")[14..]].concat(),
        );
        bed.drops(guest, &icmp_error, Spoofed);
        bed.passes(host, &icmp_error, WIRE);
    }
}

#[test]
fn the_alias_leads_to_granted_ports_of_the_loopback_and_back() {
    let mut bed = Bed::new();
    let (host, other) = (bed.host(&[]), bed.guest(&[]));
    let guest =
        bed.join(EndpointConfig { grants: vec![rule("udp:53")], ..EndpointConfig::default() }, &[]);
    let question = udp("10.0.0.2:5000", "169.254.77.1:53", b"?");
    let (from, to, _) = read(&bed.passes(guest, &question, host));
    assert_eq!((from.ip().to_string(), to), ("169.254.77.1".into(), end("127.0.0.1:53")));
    let answer = udp("127.0.0.1:53", &from.to_string(), b"!");
    assert_eq!(
        read(&bed.passes(host, &answer, guest)),
        (end("169.254.77.1:53"), end("10.0.0.2:5000"), b"!".into())
    );
    bed.drops(other, &question, NotGranted);
    bed.drops(guest, &tcp("10.0.0.2:5000", "169.254.77.1:53", SYN, b""), NotGranted);
    bed.drops(guest, &udp("10.0.0.2:5000", "127.0.0.1:53", b""), Spoofed);
    assert_eq!([WIRE, other].map(|from| bed.send(from, &answer).len()), [0, 0]);
}

#[test]
fn a_group_spreads_connections_and_each_stays_where_it_began() {
    let mut bed = Bed::new();
    let member = |bed: &mut Bed| {
        bed.join(
            EndpointConfig { group: Some("web".into()), ..EndpointConfig::default() },
            &["tcp:80"],
        )
    };
    let chosen_members = |bed: &mut Bed, ports: std::ops::Range<u16>, flags| {
        Vec::from_iter(ports.map(|port| {
            bed.send(WIRE, &tcp(&format!("9.9.9.9:{port}"), "10.0.0.2:80", flags, b""))[0].0
        }))
    };
    let (first, second) = (member(&mut bed), member(&mut bed));
    let began = chosen_members(&mut bed, 1..401, SYN);
    assert!((160..240).contains(&began.iter().filter(|&&it| it == first).count()));
    let third = member(&mut bed);
    bed.switch.drain(first);
    assert_eq!(chosen_members(&mut bed, 1..401, ACK), began);
    assert_eq!(
        BTreeSet::from_iter(chosen_members(&mut bed, 401..441, SYN)),
        BTreeSet::from([second, third])
    );
}

#[test]
fn no_user_can_fill_the_flow_table_for_the_others() {
    let mut bed = Bed::with_workers(1, |_| ());
    let open = |bed: &mut Bed, from, first: u16, count: u16| {
        (first..first + count)
            .filter(|port| {
                !bed.send(from, &udp(&format!("10.0.0.2:{port}"), "9.9.9.9:1", b"")).is_empty()
            })
            .count()
    };
    let greedy = [1, 1, 2, 3, 4]
        .map(|owner| bed.join(EndpointConfig { owner, ..EndpointConfig::default() }, &[]));
    let opened = Vec::from_iter(
        (1..).zip(greedy).map(|(round, port)| open(&mut bed, port, round * 2000, 1500)),
    );
    assert_eq!(
        (opened, bed.switch.dropped(FlowsFull)),
        (vec![1024, 4, 1024, 1020, 4], 7500 - 3076)
    );
    let modest = bed.guest(&[]);
    assert_eq!(open(&mut bed, modest, 100, 4), 4);
    greedy.into_iter().for_each(|port| bed.switch.detach(port));
    assert_eq!(open(&mut bed, modest, 2000, 500), 500);

    // Remote peers cannot use up the flows that a group member needs for its own connections.
    let member = bed.join(
        EndpointConfig { group: Some("web".into()), ..EndpointConfig::default() },
        &["tcp:80"],
    );
    (1..2000).for_each(|port| {
        drop(bed.passes(WIRE, &tcp(&format!("9.9.9.9:{port}"), "10.0.0.2:80", SYN, b""), member))
    });
    assert_eq!(open(&mut bed, member, 9000, 500), 500);
}

#[test]
fn the_reserved_ipv4_range_is_unicast_and_the_zero_network_is_not() {
    let mut bed = Bed::new();
    let guest = bed.guest(&["udp:53"]);
    bed.passes(WIRE, &udp("240.0.0.1:53", "10.0.0.2:53", b""), guest);
    bed.passes(guest, &udp("10.0.0.2:53", "240.0.0.1:53", b""), WIRE);
    bed.drops(WIRE, &udp("0.0.0.1:53", "10.0.0.2:53", b""), BadSource);
}

#[test]
fn a_nic_that_rewrites_its_buffer_cannot_change_a_frame_that_was_let_through() {
    let mut bed = Bed::new();
    let (host, frame) = (bed.host(&["tcp:22"]), tcp("9.9.9.9:4000", "10.0.0.2:22", SYN, b""));
    let pool = Pool::in_memory(&mut DmaMemory::new(Pool::footprint(1, 0)), 1, 0).unwrap();
    let arriving = [(frame.clone(), Offload::default())].into();
    let mut nic = MockLink { arriving, dma_pool: Some(pool.clone()), ..MockLink::default() };
    bed.switch.receive(WIRE, &mut nic, bed.now);
    pool.take(frame.len()).expect("the switch keeps no DMA buffer").fill(0);
    let delivered = bed.output().into_iter().map(|(port, frame)| (port, frame[14..].to_vec()));
    assert_eq!(Vec::from_iter(delivered), [(host, frame[14..].to_vec())]);
}

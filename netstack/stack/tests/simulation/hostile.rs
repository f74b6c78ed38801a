//! Peers that break the rules.

use std::{net::Ipv6Addr, time::Duration};

use pinnace_stack::{DropReason, ListenerId};
use smoltcp::wire::{ArpOperation, Icmpv6Packet, IpProtocol, TcpControl, TcpSeqNumber};

use crate::{
    bed::{NOOP, Node, Pair, SERVER, SeededRng, ip, mac, pattern, seeds},
    peer::{Peer, arp, ipv4, segments},
};

fn server(backlog: usize) -> (Node, ListenerId) {
    let mut node = Node::new(1, 10);
    let listener = node.stack.tcp().listen(80, backlog).unwrap();
    (node, listener)
}

#[test]
fn reset_handshakes_free_their_slots_and_stop_retransmitting() {
    let (mut node, listener) = server(2);
    let mut peers = [1000, 1001].map(|port| Peer::new(&mut node, 2, port, 5));
    peers.iter_mut().for_each(|peer| peer.open(&mut node));
    for peer in &mut peers {
        peer.ack = None;
        peer.send(&mut node, TcpControl::Rst, &[]);
    }
    assert_eq!(node.stack.tcp().connections(), 0);
    node.sleep(30);
    assert!(segments(&mut node).is_empty());
    Peer::new(&mut node, 2, 1002, 5).connect(&mut node, listener);
}

#[test]
fn abandoned_handshakes_time_out() {
    let (mut node, listener) = server(1);
    Peer::new(&mut node, 2, 1000, 5).open(&mut node);
    node.sleep(21);
    assert_eq!(node.stack.drops()[DropReason::ConnectionTimedOut], 1);
    Peer::new(&mut node, 2, 1001, 99).connect(&mut node, listener);
}

#[test]
fn a_window_that_shrinks_and_reopens_loses_nothing() {
    let (mut node, listener) = server(1);
    let mut peer = Peer::new(&mut node, 2, 1000, 5);
    let (connection, data) = (peer.connect(&mut node, listener), pattern(30_000));
    assert_eq!(node.write(connection, &data), data.len());
    let (mut received, mut rng) = (Vec::<u8>::new(), SeededRng(1));
    for _ in 0..3000 {
        peer.window = [0, 1, 300, 60_000][rng.below(4)];
        node.wire.inbox.push_back(arp(2, ArpOperation::Request));
        node.sleep(1);
        for segment in peer.send(&mut node, TcpControl::None, &[]) {
            if Some(segment.seq) == peer.ack {
                let taken = segment.payload.len().min(peer.window.into());
                received.extend(&segment.payload[..taken]);
                peer.ack = Some(segment.seq + taken);
            }
        }
    }
    assert!(received == data, "{} bytes arrived", received.len());
}

#[test]
fn data_past_our_window_and_across_the_sequence_wrap_stays_intact() {
    for start in [-10_000, i32::MAX - 10_000] {
        let (mut node, listener) = server(1);
        let mut peer = Peer::new(&mut node, 2, 1000, start);
        let (connection, data) = (peer.connect(&mut node, listener), pattern(100_000));
        let (first, mut received) = (peer.seq, Vec::new());
        for _ in 0..20 {
            // The peer sends the rest of the data, ignoring the window.
            for (index, piece) in data[received.len()..].chunks(1400).enumerate() {
                peer.seq = first + received.len() + index * 1400;
                peer.send(&mut node, TcpControl::None, piece);
            }
            node.read(connection, &mut received).unwrap();
            node.step(Duration::from_millis(20));
        }
        assert!(received == data, "{} bytes arrived", received.len());
    }
}

#[test]
fn a_segment_in_fragments_is_reassembled_and_a_corrupt_one_is_counted() {
    let (mut node, listener) = server(1);
    let mut peer = Peer::new(&mut node, 2, 1000, 5);
    let (connection, data) = (peer.connect(&mut node, listener), pattern(1000));
    let mut corrupt = peer.segment(TcpControl::None, &data);
    corrupt[100] ^= 1;
    let segment = peer.segment(TcpControl::None, &data);
    node.wire.inbox.extend([
        ipv4(2, IpProtocol::Tcp, &corrupt, None),
        ipv4(2, IpProtocol::Tcp, &segment[512..], Some((512, false))),
        ipv4(2, IpProtocol::Tcp, &segment[..512], Some((0, true))),
    ]);
    node.step(Duration::ZERO);
    let mut received = Vec::new();
    assert_eq!(node.read(connection, &mut received), Ok(false));
    assert!(received == data);
    assert_eq!(node.stack.drops()[DropReason::BadChecksum], 1);
}

#[test]
fn segments_with_wild_numbers_cause_no_panic_and_leak_nothing() {
    let controls = [TcpControl::Syn, TcpControl::Fin, TcpControl::Rst];
    for seed in seeds(2000) {
        let ((mut node, listener), mut rng) = (server(4), SeededRng(seed));
        let mut peer = Peer::new(&mut node, 2, 1000, -100);
        peer.sack = seed % 2 == 0;
        let connection = peer.connect(&mut node, listener);
        let (mut seq, mut ack) = (peer.seq, peer.ack.unwrap());
        for _ in 0..150 {
            let mut near = |base: TcpSeqNumber| {
                let far = [0, 0, 0, 0, 1, -1, 700, -700, 16_384, 70_000, i32::MAX, i32::MIN]
                    [rng.below(12)];
                TcpSeqNumber(base.0.wrapping_add(far))
            };
            (peer.seq, peer.ack) = (near(seq), Some(near(ack)));
            peer.blocks = [0, 1000, 3000].map(|gap| {
                Some(
                    [near(ack + gap), near(ack + gap + 1460)].map(|it| it.0.cast_unsigned()).into(),
                )
            });
            peer.window = [0, 1, 1000, u16::MAX][rng.below(4)];
            let control = controls.get(rng.below(80)).copied().unwrap_or(TcpControl::None);
            for answer in peer.send(&mut node, control, &[7; 1400][..[0, 1, 1400][rng.below(3)]]) {
                (seq, ack) = (answer.ack, answer.seq + rng.below(answer.payload.len() + 1));
            }
            match rng.below(40) {
                0 => node.stack.tcp().shut_down(connection),
                1..5 => drop(node.sleep(2)),
                5..12 => drop(node.read(connection, &mut Vec::new())),
                12..24 => drop(node.write(connection, &[9; 5000])),
                _ => {}
            }
        }
        node.stack.tcp().close(connection);
        node.stack.tcp().unlisten(listener);
        node.sleep(45);
        assert_eq!(
            [node.stack.tcp().connections(), node.stack.tcp().buffered()],
            [0; 2],
            "seed {seed}"
        );
    }
}

#[test]
fn mangled_frames_of_every_kind_cause_no_panic() {
    let (mut pair, mut rng) = (Pair::new(10, 10), SeededRng(3));
    let udp = pair.client.stack.udp_bind(0).unwrap();
    let listening = pair.server.stack.udp_bind(80).unwrap();
    let mut samples = Vec::new();
    for address in [SERVER, "[fd00::1]:80".parse().unwrap()] {
        pair.client.stack.tcp().connect(address).unwrap();
        pair.client.stack.udp_send(udp, b"datagram", address).unwrap();
    }
    for _ in 0..10 {
        pair.run(1);
        samples.extend(pair.server.wire.inbox.iter().cloned());
    }
    samples.push(ipv4(2, IpProtocol::Icmp, &[8, 0, 0xf7, 0xff, 0, 0, 0, 0], None));
    samples.push(ipv4(2, IpProtocol::Udp, &[0; 64], Some((0, true))));
    for _ in 0..200_000 {
        let mut frame = samples[rng.below(samples.len())].clone();
        for _ in 0..=rng.below(3) {
            let at = 12 + rng.below(frame.len() - 12);
            frame[at] = [0, 1, 6, 58, 255, u8::try_from(rng.below(256)).unwrap()][rng.below(6)];
        }
        if frame[12..15] == [8, 0, 0x45] {
            smoltcp::wire::Ipv4Packet::new_unchecked(&mut frame[14..]).fill_checksum();
        }
        frame.truncate(frame.len() - rng.below(8) / 7 * rng.below(frame.len()));
        pair.server.wire.inbox.push_back(frame);
        pair.server.step(Duration::from_millis(1));
        pair.server.wire.outbox.clear();
    }
    assert!(pair.server.stack.drops()[DropReason::Malformed] > 0);
    while pair.server.stack.udp_receive(listening, &mut [], NOOP).is_ready() {}
    pair.client.stack.udp_send(udp, b"alive", (ip(1), 80).into()).unwrap();
    pair.run(5);
    assert!(pair.server.stack.udp_receive(listening, &mut [], NOOP).is_ready());
}

#[test]
fn a_segment_half_the_sequence_space_away_from_a_full_window_is_dropped() {
    let (mut node, listener) = server(1);
    let mut peer = Peer::new(&mut node, 2, 1000, 5);
    peer.connect(&mut node, listener);
    for index in 0..16 {
        let control = if index == 15 { TcpControl::Fin } else { TcpControl::None };
        node.wire.inbox.push_back(ipv4(
            2,
            IpProtocol::Tcp,
            &peer.segment(control, &[0; 1024]),
            None,
        ));
        peer.seq += 1024;
    }
    peer.seq = TcpSeqNumber((peer.seq + 1).0.wrapping_add(i32::MIN));
    peer.send(&mut node, TcpControl::None, b"x");
    assert_eq!(node.stack.drops()[DropReason::OutsideWindow], 1);
}

#[test]
fn an_mld_query_for_no_group_and_a_datagram_from_the_unspecified_address_are_dropped() {
    let (mut node, _) = server(1);
    let [from, to] = ["fe80::9", "fe80::ff:fe00:1"].map(|text| text.parse::<Ipv6Addr>().unwrap());
    let mut query = [&[130, 0, 0, 0, 0, 1, 0, 0][..], &to.octets(), &[0; 4]].concat();
    Icmpv6Packet::new_unchecked(&mut query[..]).fill_checksum(&from, &to);
    let header =
        [&[0x86, 0xdd, 0x60, 0, 0, 0, 0, 28, 58, 1][..], &from.octets(), &to.octets()].concat();
    node.wire.inbox.push_back([&mac(1).0[..], &mac(9).0, &header, &query].concat());

    let mut offer = ipv4(2, IpProtocol::Udp, &[0, 67, 0, 68, 0, 8, 0, 0], None);
    offer[26..30].fill(0);
    smoltcp::wire::Ipv4Packet::new_unchecked(&mut offer[14..]).fill_checksum();
    node.wire.inbox.push_back(offer);
    node.sleep(5);
    let drops = node.stack.drops();
    assert_eq!([drops[DropReason::Malformed], drops[DropReason::BadSource]], [1, 1]);
}

#[test]
fn the_reserved_ipv4_range_is_unicast_and_the_zero_network_is_not() {
    for (source, is_delivered) in [([240, 0, 0, 1], true), ([0, 0, 0, 1], false)] {
        let (mut node, _) = server(1);
        let socket = node.stack.udp_bind(7).unwrap();
        let mut frame = ipv4(2, IpProtocol::Udp, &[0, 7, 0, 7, 0, 8, 0, 0], None);
        frame[26..30].copy_from_slice(&source);
        smoltcp::wire::Ipv4Packet::new_unchecked(&mut frame[14..]).fill_checksum();
        node.wire.inbox.push_back(frame);
        node.sleep(1);
        let received = node.stack.udp_receive(socket, &mut [], crate::bed::NOOP);
        assert_eq!(received.is_ready(), is_delivered);
        assert_eq!(node.stack.drops()[DropReason::BadSource], u64::from(!is_delivered));
    }
}

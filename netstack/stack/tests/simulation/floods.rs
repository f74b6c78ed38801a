//! Many connections at once, real and forged, and ICMP errors about them.

use std::{collections::BTreeSet, task::Poll, time::Duration};

use pinnace_stack::{DropReason, Error};
use smoltcp::wire::{Icmpv4Packet, IpProtocol, TcpControl};

use crate::{
    bed::{NOOP, Node, Pair, SERVER, pattern},
    peer::{Peer, ipv4, segments},
};

#[test]
fn a_syn_flood_takes_a_bounded_share_and_real_clients_come_in_by_cookie() {
    let mut pair = Pair::new(100, 16);
    let (_, idle) = pair.connect(SERVER);
    pair.server.stack.tcp().set_expendable(idle, true);
    pair.run(2000);
    for round in 0..50 {
        for port in 0..200 {
            let syn = Peer::new(&mut pair.server, 9, 1000 + 200 * round + port, 5)
                .segment(TcpControl::Syn, &[]);
            pair.server.wire.inbox.push_back(ipv4(9, IpProtocol::Tcp, &syn, None));
        }
        let (client, server) = pair.connect(SERVER);
        assert_eq!(pair.server.stack.tcp().connections(), 1 + 16 + 1);
        pair.server.write(server, &pattern(10_000));
        pair.server.stack.tcp().close(server);
        pair.run(3);
        let mut received = Vec::new();
        assert_eq!((pair.client.read(client, &mut received), received.len()), (Ok(true), 10_000));
        pair.client.stack.tcp().close(client);
        pair.run(3);
    }
    assert_eq!(pair.server.stack.tcp().cookies_sent(), 50 * 201 - 16);
    assert_eq!(pair.server.read(idle, &mut Vec::new()), Ok(false));
}

#[test]
fn an_ack_with_a_guessed_cookie_opens_nothing() {
    let mut node = Node::new(1, 1);
    let listener = node.stack.tcp().listen(80, 1).unwrap();
    let mut peer = Peer::new(&mut node, 2, 1000, 5);
    peer.open(&mut node);
    let cookie = peer.ack.unwrap();
    for guess in 1..100 {
        peer.ack = Some(cookie + guess * 256);
        peer.send(&mut node, TcpControl::None, b"GET");
    }
    assert_eq!(
        (node.stack.tcp().connections(), node.stack.drops()[DropReason::BadCookie]),
        (0, 99)
    );
    peer.ack = Some(cookie);
    peer.send(&mut node, TcpControl::None, b"GET");
    let connection = node.accept(listener).unwrap();

    // A late duplicate of the real ACK opens nothing either, once its connection has ended.
    node.stack.tcp().close(connection);
    let copy = peer.segment(TcpControl::None, b"GET");
    node.step(Duration::ZERO);
    (peer.seq, peer.ack) = (peer.seq + 3, Some(cookie + 1));
    peer.send(&mut node, TcpControl::Fin, &[]);
    node.wire.inbox.push_back(ipv4(2, IpProtocol::Tcp, &copy, None));
    node.step(Duration::ZERO);
    assert_eq!((node.stack.tcp().connections(), node.stack.drops()[DropReason::TimeWait]), (0, 1));
}

#[test]
fn ephemeral_ports_are_random_and_are_reused_despite_time_wait() {
    let (mut pair, mut ports) = (Pair::new(20_000, 10), Vec::new());
    pair.client.stack.tcp().set_limits(20_000, 1 << 20);
    pair.connect(SERVER);
    for round in 0..20_000 {
        let client = pair.client.stack.tcp().connect(SERVER).unwrap();
        ports.push(pair.client.stack.tcp().addresses(client).0.port());
        let hurry =
            |pair: &mut Pair| (0..4).for_each(|_| pair.exchange_frames(Duration::from_micros(100)));
        hurry(&mut pair);
        let server = pair.server.accept(pair.listener).unwrap();
        let mut ends = [(true, client), (false, server)];
        ends.rotate_left(usize::from(round % 8 == 0));
        for (is_client, id) in ends {
            if is_client { &mut pair.client } else { &mut pair.server }.stack.tcp().close(id);
            hurry(&mut pair);
        }
    }
    let steps =
        BTreeSet::from_iter(ports[..100].windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
    assert!(steps.len() >= 4 && BTreeSet::from_iter(&ports[..10_000]).len() == 10_000);
    assert!(BTreeSet::from_iter(&ports).len() < 20_000);
    assert_eq!(
        [pair.client.stack.tcp().connections(), pair.server.stack.tcp().connections()],
        [1; 2]
    );
}

#[test]
fn stalled_peers_share_the_budget_and_leave_room_for_a_new_one() {
    let mut pair = Pair::new(1000, 10);
    pair.server.stack.tcp().set_limits(1000, 1 << 20);
    pair.client.stack.tcp().set_limits(1000, 100 << 20);
    for _ in 0..30 {
        let (_, server) = pair.connect(SERVER);
        for _ in 0..60 {
            pair.server.write(server, &[0; 1 << 17]);
            pair.run(1);
            assert!(pair.server.stack.tcp().buffered() <= 1 << 20);
        }
    }
    let (client, server) = pair.connect(SERVER);
    assert_eq!(pair.server.write(server, b"still here"), 10);
    pair.run(3);
    assert_eq!(pair.client.stack.tcp().receive(client, NOOP, <[u8]>::len), Poll::Ready(Ok(10)));
}

/// An ICMP "destination unreachable" with this code, which quotes `frame`.
fn icmp(code: u8, mtu: u16, frame: &[u8]) -> Vec<u8> {
    let mut message = [&[3, code, 0, 0, 0, 0][..], &mtu.to_be_bytes(), &frame[14..42]].concat();
    Icmpv4Packet::new_unchecked(&mut message[..]).fill_checksum();
    ipv4(254, IpProtocol::Icmp, &message, None)
}

#[test]
fn an_icmp_error_counts_only_if_it_quotes_a_segment_in_flight() {
    let mut node = Node::new(1, 10);
    let listener = node.stack.tcp().listen(80, 1).unwrap();
    let connection = Peer::new(&mut node, 2, 1000, 5).connect(&mut node, listener);
    node.write(connection, &pattern(1460));
    node.step(Duration::ZERO);
    let sent = node.wire.outbox.pop().unwrap();
    let mut forged = sent.clone();
    forged[38] ^= 1;
    node.wire.inbox.extend([icmp(4, 600, &forged), icmp(3, 0, &sent), icmp(4, 1040, &sent)]);
    node.step(Duration::ZERO);
    assert_eq!(
        segments(&mut node).iter().map(|it| it.payload.len()).collect::<Vec<_>>(),
        [1000, 460]
    );
    assert_eq!(node.stack.drops()[DropReason::BadIcmp], 2);

    let outgoing = node.stack.tcp().connect("10.0.0.2:9".parse().unwrap()).unwrap();
    node.step(Duration::ZERO);
    let syn = node.wire.outbox.pop().unwrap();
    node.wire.inbox.push_back(icmp(1, 0, &syn));
    node.step(Duration::ZERO);
    assert_eq!(node.stack.tcp().connected(outgoing, NOOP), Poll::Ready(Err(Error::Unreachable)));
}

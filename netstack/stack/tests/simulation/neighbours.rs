//! Next-hop resolution, with dead neighbours and expiring entries.

use std::time::Duration;

use pinnace_stack::{DropReason, Error};
use smoltcp::wire::ArpOperation;

use crate::{
    bed::{NOOP, Node, Pair, SERVER, ip, mac, ready},
    peer::arp,
};

/// Answers the node's ARP requests for hosts from 100 up, and returns the hosts that got IPv4.
fn answer_live_hosts(node: &mut Node) -> Vec<u8> {
    let mut reached = Vec::new();
    for frame in std::mem::take(&mut node.wire.outbox) {
        match frame[12..14] {
            [8, 6] if frame[21] == 1 && frame[41] >= 100 => {
                node.wire.inbox.push_back(arp(frame[41], ArpOperation::Reply))
            }
            [8, 0] if frame[..6] == mac(frame[33]).0 => reached.push(frame[33]),
            _ => {}
        }
    }
    reached
}

#[test]
fn a_dead_neighbour_never_holds_up_sixty_four_live_ones() {
    let mut node = Node::new(1, 10);
    let socket = node.stack.udp_bind(0).unwrap();
    // Long enough for every entry to need renewing several times.
    for _ in 0..400 {
        for host in [9].into_iter().chain(100..164) {
            node.stack.udp_send(socket, b"hello", (ip(host), 7).into()).unwrap();
            node.step(Duration::ZERO);
        }
        let mut reached = answer_live_hosts(&mut node);
        node.step(Duration::from_millis(1));
        reached.extend(answer_live_hosts(&mut node));
        assert_eq!(reached, Vec::from_iter(100..164));
        node.step(Duration::from_millis(500));
    }
    assert!(node.stack.drops()[DropReason::NoNeighbour] > 300);
}

#[test]
fn waiting_for_a_dead_neighbour_is_sleep_and_not_spinning() {
    let mut node = Node::configured(1, false, |config| config.slaac = false);
    node.sleep(20);
    let socket = node.stack.udp_bind(0).unwrap();
    node.stack.udp_send(socket, b"hello", (ip(9), 7).into()).unwrap();
    assert!(node.sleep(600) <= 5);
    assert_eq!(node.stack.drops()[DropReason::NoNeighbour], 1);
}

#[test]
fn a_connection_carries_on_through_many_renewals_of_its_neighbour() {
    let mut pair = Pair::new(10, 10);
    let (client, server) = pair.connect(SERVER);
    for _ in 0..150 {
        pair.server.write(server, b"x");
        pair.run(2);
        let mut received = Vec::new();
        pair.client.read(client, &mut received).unwrap();
        assert_eq!(received, b"x");
        pair.run(1000);
    }
}

#[test]
fn datagrams_cross_on_both_ip_versions_up_to_the_size_of_a_packet() {
    let mut pair = Pair::new(10, 10);
    let (from, to) =
        (pair.client.stack.udp_bind(0).unwrap(), pair.server.stack.udp_bind(80).unwrap());
    for (address, limit) in [(SERVER, 1472), ("[fd00::1]:80".parse().unwrap(), 1452)] {
        let refused = pair.client.stack.udp_send(from, &vec![1; limit + 1], address);
        assert_eq!(refused, Err(Error::TooLarge { len: limit + 1, limit }));
        pair.client.stack.udp_send(from, &vec![1; limit], address).unwrap();
        pair.run(5);
        let (len, sender) = ready(pair.server.stack.udp_receive(to, &mut [0; 2000], NOOP)).unwrap();
        assert_eq!((len, sender.port()), (limit, pair.client.stack.udp_port(from)));
    }
}

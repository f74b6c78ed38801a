//! Connections between two well-behaved stacks.

use std::{net::SocketAddr, task::Poll};

use pinnace_stack::{DropReason, Error};

use crate::bed::{NOOP, Pair, SERVER, ip, pattern};

#[test]
fn clients_that_overflow_the_backlog_are_served_when_they_retry() {
    let mut pair = Pair::new(1000, 64);
    pair.connect(SERVER);
    let mut clients = Vec::new();
    for _ in 0..2 {
        clients.extend((0..128).map(|_| pair.client.stack.tcp().connect(SERVER).unwrap()));
        pair.run(5);
    }
    let mut served = 0;
    for _ in 0..19_000 {
        pair.run(1);
        while let Some(connection) = pair.server.accept(pair.listener) {
            served += pair.server.write(connection, b"!");
            pair.server.stack.tcp().close(connection);
        }
    }
    assert!(
        pair.server.stack.tcp().cookies_sent() > 0
            && pair.server.stack.drops()[DropReason::BacklogFull] > 0
    );
    assert_eq!(served, 256);
    for client in clients {
        let mut answer = Vec::new();
        assert_eq!((pair.client.read(client, &mut answer), &answer[..]), (Ok(true), &b"!"[..]));
    }
}

#[test]
fn a_closed_port_refuses_at_once_and_a_silent_host_times_out() {
    let mut pair = Pair::new(10, 10);
    let [closed, silent] = [(1, 81), (9, 80)]
        .map(|(host, port)| pair.client.stack.tcp().connect((ip(host), port).into()).unwrap());
    pair.run(6);
    assert_eq!(pair.client.stack.tcp().connected(closed, NOOP), Poll::Ready(Err(Error::Refused)));
    assert_eq!(pair.client.stack.tcp().connected(silent, NOOP), Poll::Pending);
    pair.client.sleep(181);
    assert_eq!(pair.client.stack.tcp().connected(silent, NOOP), Poll::Ready(Err(Error::TimedOut)));
    assert_eq!(
        pair.client.stack.tcp().connect("192.0.2.1:80".parse().unwrap()),
        Err(Error::Unreachable)
    );
}

#[test]
fn a_thousand_simultaneous_closes_leave_nothing_behind() {
    let mut pair = Pair::new(200, 10);
    for _ in 0..1000 {
        let (client, server) = pair.connect(SERVER);
        pair.client.stack.tcp().close(client);
        pair.server.stack.tcp().close(server);
    }
    pair.run(11_000);
    for node in [&mut pair.client, &mut pair.server] {
        assert_eq!(node.stack.tcp().connections(), 0);
        assert_eq!(node.stack.drops()[DropReason::ConnectionTimedOut], 0);
    }
}

#[test]
fn six_megabytes_and_an_immediate_close_arrive_whole_on_both_ip_versions() {
    for address in [SERVER, "[fd00::1]:80".parse::<SocketAddr>().unwrap()] {
        let (mut pair, data) = (Pair::new(10, 10), pattern(6_000_000));
        let (client, server) = pair.connect(address);
        let (mut sent, mut received) = (0, Vec::new());
        for _ in 0..20_000 {
            if sent < data.len() {
                sent += pair.server.write(server, &data[sent..]);
                if sent == data.len() {
                    pair.server.stack.tcp().close(server);
                }
            }
            pair.run(1);
            if pair.client.read(client, &mut received).unwrap() {
                break;
            }
        }
        assert_eq!(pair.client.read(client, &mut received), Ok(true));
        assert!(received == data);
    }
}

#[test]
fn data_is_still_there_when_it_is_read_long_after_both_sides_closed() {
    let mut pair = Pair::new(10, 10);
    let (client, server) = pair.connect(SERVER);
    pair.client.stack.tcp().shut_down(client);
    pair.run(5);
    pair.server.write(server, b"late");
    pair.server.stack.tcp().close(server);
    pair.run(15_000);
    assert_eq!(pair.client.stack.tcp().receive(client, NOOP, |_| 1), Poll::Ready(Ok(1)));
    pair.run(5);
    let mut rest = Vec::new();
    assert_eq!((pair.client.read(client, &mut rest), &rest[..]), (Ok(true), &b"ate"[..]));
}

#[test]
fn more_stalled_peers_than_the_limit_are_capped_and_service_returns() {
    let mut pair = Pair::new(20, 100);
    for _ in 0..60 {
        pair.client.stack.tcp().connect(SERVER).unwrap();
    }
    // The clients never read, so no answer can be delivered.
    for _ in 0..60_000 {
        pair.run(1);
        assert!(pair.server.stack.tcp().connections() <= 20);
        while let Some(connection) = pair.server.accept(pair.listener) {
            pair.server.write(connection, &[0; 60_000]);
            pair.server.stack.tcp().close(connection);
        }
    }
    assert!(pair.server.stack.drops()[DropReason::ConnectionLimit] > 0);
    assert_eq!(pair.server.stack.tcp().connections(), 0);
    pair.connect(SERVER);
}

#[test]
fn a_full_table_sheds_idle_connections_and_keeps_busy_ones() {
    let mut pair = Pair::new(8, 8);
    let connections: Vec<_> = (0..8).map(|_| pair.connect(SERVER).1).collect();
    pair.server.stack.tcp().set_expendable(connections[5], true);
    pair.run(1100);
    pair.client.stack.tcp().connect(SERVER).unwrap();
    pair.run(5);
    let states: Vec<_> =
        connections.iter().map(|&id| pair.server.read(id, &mut Vec::new()).is_ok()).collect();
    assert_eq!(states, [true, true, true, true, true, false, true, true]);
}

#[test]
fn closing_a_listener_resets_those_that_wait_and_frees_its_port() {
    let mut pair = Pair::new(8, 8);
    let client = pair.client.stack.tcp().connect(SERVER).unwrap();
    pair.run(8);
    assert_eq!(pair.server.stack.tcp().listen(80, 1), Err(Error::PortInUse(80)));
    pair.server.stack.tcp().unlisten(pair.listener);
    pair.run(3);
    assert_eq!(pair.client.read(client, &mut Vec::new()), Err(Error::Reset));
    assert_eq!(pair.server.stack.tcp().connections(), 0);
    assert!(pair.server.stack.tcp().listen(80, 1).is_ok());
}

#[test]
fn the_last_ack_is_sent_before_a_connection_leaves_the_table() {
    let mut pair = Pair::new(300, 10);
    let connections: Vec<_> = (0..200).map(|_| pair.connect(SERVER)).collect();
    connections.iter().for_each(|&(client, _)| pair.client.stack.tcp().close(client));
    pair.run(5);
    for &(_, server) in &connections {
        pair.server.write(server, b"with the FIN");
        pair.server.stack.tcp().close(server);
    }
    pair.run(5);
    assert_eq!(pair.server.stack.tcp().connections(), 0);
}

//! Several workers.

use std::{collections::BTreeSet, env, process::Command};

use pinnace_switch::{DropReason, EndpointConfig, PortId, Rule, SavedFlow};

use crate::{
    bed::{Bed, MockLink, WIRE, rule},
    frames::*,
};

const WEB: &str = "10.0.0.2:80";

fn bed() -> Bed {
    Bed::with_workers(4, |_| ())
}

fn member(bed: &mut Bed) -> PortId {
    let config = EndpointConfig { group: Some("web".into()), ..EndpointConfig::default() };
    bed.join(config, &["tcp:80"])
}

/// Opens a connection whose SYN comes by `queue`, and returns the endpoint that has it.
fn connect(bed: &mut Bed, queue: usize, client: &str) -> PortId {
    bed.switch.next_queue = queue;
    let [(server, _)] = bed.send(WIRE, &tcp(client, WEB, SYN, b""))[..] else { panic!() };
    bed.passes(server, &tcp(WEB, client, SYN_ACK, b""), WIRE);
    // The frames of these tests all have the sequence number 256.
    let mut ack = tcp(client, WEB, ACK, b"");
    ack[42..46].copy_from_slice(&257u32.to_be_bytes());
    bed.switch.next_queue = queue;
    bed.passes(WIRE, &ack, server);
    bed.passes(server, &tcp(WEB, client, ACK, b"response"), WIRE);
    server
}

#[track_caller]
fn exchange(bed: &mut Bed, queue: usize, client: &str, server: PortId) {
    bed.switch.next_queue = queue;
    bed.passes(WIRE, &tcp(client, WEB, ACK, b"request"), server);
    bed.passes(server, &tcp(WEB, client, ACK, b"response"), WIRE);
}

fn clients() -> impl Iterator<Item = (usize, String)> {
    (0..4).cycle().zip((1000..1064).map(|port| format!("9.9.9.9:{port}")))
}

#[test]
fn the_other_tests_pass_with_four_workers() {
    let mut tests = Command::new(env::current_exe().unwrap());
    let output = tests.env("PINNACE_WORKERS", "4").args(["--skip", "workers::"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn with_a_replica_for_each_worker_no_frame_is_handed_over() {
    let mut bed = bed();
    let members = BTreeSet::from([(); 4].map(|()| member(&mut bed)));
    let before = bed.switch.frames_handed_over();
    let servers = clients().map(|(queue, client)| connect(&mut bed, queue, &client));
    assert_eq!(BTreeSet::from_iter(servers), members);
    assert_eq!(bed.switch.frames_handed_over(), before);
}

#[test]
fn a_lone_endpoint_costs_one_handover_for_each_frame_from_another_queue() {
    let mut bed = bed();
    let (guest, before) = (bed.guest(&["tcp:80"]), bed.switch.frames_handed_over());
    assert!(clients().all(|(queue, client)| connect(&mut bed, queue, &client) == guest));
    assert_eq!(bed.switch.frames_handed_over() - before, 2 * 48);
}

#[test]
fn a_connection_keeps_its_member_whatever_queue_it_comes_by_and_whoever_joins() {
    let mut bed = bed();
    let old = [(); 2].map(|()| member(&mut bed));
    let open = Vec::from_iter(clients().map(|(queue, it)| (connect(&mut bed, queue, &it), it)));
    (0..4).for_each(|_| _ = member(&mut bed));
    bed.switch.drain(old[0]);
    bed.switch.release(old[1], &rule("tcp:80"));
    for (server, client) in &open {
        (0..4).for_each(|queue| exchange(&mut bed, queue, client, *server));
    }
    assert_eq!(old.map(|it| bed.switch.report(it).flows).iter().sum::<usize>(), open.len());
}

#[test]
fn nobody_can_send_as_a_connection_that_another_worker_has() {
    let mut bed = bed();
    let (server, thief) = (bed.guest(&["tcp:80"]), bed.guest(&[]));
    clients().for_each(|(queue, client)| _ = connect(&mut bed, queue, &client));
    bed.switch.release(server, &rule("tcp:80"));
    clients().for_each(|(_, it)| bed.drops(thief, &tcp(WEB, &it, ACK, b""), DropReason::Spoofed));
}

#[test]
fn a_translated_flow_stays_with_one_worker_in_both_directions() {
    let mut bed = bed();
    let guests = [(); 4].map(|()| bed.guest(&[]));
    let (mut outside_ports, far) = (BTreeSet::new(), "9.9.9.9:443");
    for (port, guest) in (5000..5016).flat_map(|port| guests.map(|it| (port, it))) {
        let near = format!("10.0.0.2:{port}");
        let (outside, ..) = read(&bed.passes(guest, &tcp(&near, far, SYN, b""), WIRE));
        assert!(outside_ports.insert(outside.port()));
        let before = bed.switch.frames_handed_over();
        for _ in 0..4 {
            let reply = bed.passes(WIRE, &tcp(far, &outside.to_string(), ACK, b""), guest);
            assert_eq!(read(&reply).1, end(&near));
            assert_eq!(read(&bed.passes(guest, &tcp(&near, far, ACK, b""), WIRE)).0, outside);
        }
        // Three of the replies go to the flow's worker, and all eight frames may go between it and the guest's.
        assert!(matches!(bed.switch.frames_handed_over() - before, 3 | 11));
    }
    assert_eq!(guests.map(|it| bed.switch.report(it).flows), [16; 4]);
}

#[test]
fn a_frame_on_its_way_to_an_endpoint_that_leaves_reaches_no_other() {
    let mut bed = bed();
    let old = bed.guest(&[]);
    let near = "10.0.0.2:5000";
    let has_flow = |bed: &Bed, worker: usize| bed.switch.workers[worker].report(old).flows > 0;
    bed.passes(old, &udp(near, "9.9.9.9:53", b""), WIRE);
    let worker = (0..4).find(|&it| has_flow(&bed, it)).unwrap();
    let reply = (udp("9.9.9.9:53", near, b"secret"), Default::default());
    let mut mesh = MockLink { is_mesh: true, ..MockLink::default() };
    let switch = &mut bed.switch.workers[worker];
    switch
        .receive(WIRE, &mut MockLink { arriving: [reply].into(), ..MockLink::default() }, bed.now)
        .unwrap();
    switch.transmit(old, None).unwrap();
    let home = switch.next_pending_worker().unwrap();
    switch.transmit_to_worker(home, &mut mesh).unwrap();

    bed.switch.detach(old);
    assert_eq!(bed.guest(&[]), old);
    bed.switch.workers[usize::from(home)].receive_from_worker(&mut mesh, None, bed.now).unwrap();
    assert_eq!((bed.output(), bed.switch.dropped(DropReason::Detached)), (Vec::new(), 1));
}

#[test]
fn the_workers_together_answer_closed_ports_100_times_a_second() {
    let mut bed = Bed::with_workers(4, |config| config.reject_closed = true);
    let knock = |port| bed.send(WIRE, &tcp(&format!("9.9.9.9:{port}"), WEB, SYN, b"")).len();
    assert_eq!((1..1000).map(knock).sum::<usize>(), 100);
}

#[test]
fn a_stray_syn_does_not_take_a_connection_from_its_member() {
    let mut bed = bed();
    let old = member(&mut bed);
    clients().for_each(|(queue, client)| _ = connect(&mut bed, queue, &client));
    (0..3).for_each(|_| _ = member(&mut bed));
    for (queue, client) in clients() {
        bed.switch.next_queue = queue;
        let [(other, _)] = bed.send(WIRE, &tcp(&client, WEB, SYN, b""))[..] else { panic!() };
        for answer in [SYN_ACK, RST] {
            bed.passes(other, &tcp(WEB, &client, answer, b""), WIRE);
            (0..4).for_each(|queue| exchange(&mut bed, queue, &client, old));
        }
    }
}

#[test]
fn a_udp_port_that_is_released_goes_to_its_next_holder() {
    let mut bed = bed();
    let (first, second) = (bed.guest(&["udp:80"]), bed.guest(&[]));
    bed.passes(WIRE, &udp("9.9.9.9:1", WEB, b""), first);
    bed.switch.release(first, &rule("udp:80"));
    bed.switch.claim(second, rule("udp:80")).unwrap();
    bed.passes(WIRE, &udp("9.9.9.9:1", WEB, b""), second);
}

#[test]
fn a_claim_that_one_worker_refuses_leaves_no_address_with_the_others() {
    let mut bed = bed();
    let own = "10.0.0.70".parse().unwrap();
    let config =
        EndpointConfig { owner: 1000, addresses: Some(vec![own]), ..EndpointConfig::default() };
    let (holder, other) = (bed.join(config, &[]), bed.guest(&[]));
    bed.passes(holder, &udp("10.0.0.70:5000", "9.9.9.9:1", b""), WIRE);
    let mut wanted: Rule = rule("udp:5000");
    wanted.address = Some(own);
    bed.switch.claim(other, wanted).unwrap_err();
    assert!(bed.switch.workers.iter().all(|it| !it.report(other).addresses.contains(&own)));
}

#[test]
fn a_bound_sockets_connection_is_still_bound_after_a_restart() {
    for workers in [1, 4] {
        let [(mut old, host, bound), (mut new, ..)] = [(); 2].map(|()| {
            let mut bed = Bed::with_workers(workers, |_| ());
            let ports = (bed.host(&[]), bed.switch.attach_bound_sockets());
            (bed, ports.0, ports.1)
        });
        let (near, far) = ("10.0.0.2:5000", "9.9.9.9:53");
        old.send(bound, &tcp(near, far, SYN, b""));
        new.switch.restore_flow(host, &SavedFlow::established(end(near), end(far)));
        old.switch.save_flows(host).for_each(|flow| new.switch.restore_flow(host, &flow));
        (0..4).for_each(|_| _ = new.passes(WIRE, &tcp(far, near, ACK, b""), bound));
    }
}

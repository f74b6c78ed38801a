//! Endpoints and switches that end, and ports that are used again.

use pinnace_switch::{
    DropReason::{Restarting, Unsolicited},
    EndpointConfig, PortId,
};

use crate::{
    bed::{Bed, WIRE, rule},
    frames::*,
};

const SERVER: &str = "10.0.0.2:80";
const ALIAS: &str = "169.254.77.1:3000";

/// The flags and the sequence number of an IPv4 frame.
fn control(frame: &[u8]) -> (u8, u32) {
    (frame[47], u32::from_be_bytes(frame[38..42].try_into().unwrap()))
}

fn member(bed: &mut Bed, identity: u64, is_booting: bool) -> PortId {
    let (group, identity) = (Some("web".into()), Some(identity));
    bed.join(
        EndpointConfig { group, identity, is_booting, ..EndpointConfig::default() },
        &["tcp:80"],
    )
}

fn caller(bed: &mut Bed) -> PortId {
    bed.join(EndpointConfig { grants: vec![rule("tcp:3000")], ..EndpointConfig::default() }, &[])
}

fn from_client(number: u16, flags: u8) -> Vec<u8> {
    tcp(&format!("9.9.9.9:{number}"), SERVER, flags, b"")
}

#[test]
fn every_peer_of_an_endpoint_that_ends_gets_a_reset() {
    let mut bed = Bed::new();
    let guest = bed.guest(&["tcp:80"]);
    for number in 1..=400 {
        bed.passes(guest, &tcp(SERVER, &format!("9.9.9.9:{number}"), ACK, b""), WIRE);
        bed.passes(WIRE, &from_client(number, ACK), guest);
    }
    bed.switch.detach(guest);
    let mut resets = Vec::new();
    while bed.switch.send_resets() {
        resets.extend(bed.output());
    }
    assert_eq!(resets.len(), 400);
    // Every test frame acknowledges 512.
    assert!(
        resets
            .iter()
            .all(|(to, it)| (*to, control(it), read(it).0) == (WIRE, (RST, 512), end(SERVER)))
    );

    assert_eq!(control(&bed.passes(WIRE, &from_client(999, ACK), WIRE)), (RST, 512));
    bed.drops(WIRE, &from_client(999, SYN), Unsolicited);
    bed.wait(121);
    bed.drops(WIRE, &from_client(999, ACK), Unsolicited);
}

#[test]
fn the_host_is_told_of_a_connection_through_the_alias() {
    let mut bed = Bed::new();
    let (host, guest) = (bed.host(&[]), caller(&mut bed));
    bed.passes(guest, &tcp("10.0.0.2:5000", ALIAS, ACK, b""), host);
    bed.switch.detach(guest);
    assert!(bed.switch.send_resets());
    let output = Vec::from_iter(bed.output().iter().map(|(to, it)| (*to, control(it), read(it).1)));
    assert_eq!(output, [(host, (RST, 256), end("127.0.0.1:3000"))]);
}

#[test]
fn a_port_is_kept_if_it_is_free_and_is_otherwise_the_one_unused_longest() {
    let mut bed = Bed::with(|config| config.max_flows = 1 << 20);
    let (host, first, second) = (bed.host(&[]), caller(&mut bed), caller(&mut bed));
    let connect = |bed: &mut Bed, from, port: u16| {
        let local = format!("10.0.0.2:{port}");
        let outside = read(&bed.passes(from, &tcp(&local, ALIAS, SYN, b""), host)).0;
        bed.passes(host, &tcp("127.0.0.1:3000", &outside.to_string(), FIN, b""), from);
        bed.passes(from, &tcp(&local, ALIAS, FIN, b""), host);
        outside.port()
    };
    let ports = 1000..1000 + 16_384;
    assert!(ports.clone().all(|port| connect(&mut bed, first, port) == port));
    // The host still has those in TIME-WAIT.
    bed.wait(59);
    let taken = Vec::from_iter(ports.map(|port| connect(&mut bed, second, port)));
    let distinct = std::collections::BTreeSet::from_iter(&taken);
    assert!(distinct.len() == 16_384 && taken.iter().all(|&port| port >= 49_152));
    let third = caller(&mut bed);
    assert_eq!(connect(&mut bed, third, 1000), taken[0]);
    bed.wait(66);
    assert_eq!(connect(&mut bed, third, 1001), 1001);
}

#[test]
fn a_new_switch_sends_each_connection_to_the_member_that_has_it() {
    let mut old = Bed::new();
    let members = [10, 20, 30].map(|identity| member(&mut old, identity, false));
    let chosen =
        Vec::from_iter((1..100).map(|number| old.send(WIRE, &from_client(number, SYN))[0].0));
    // With several workers the choice also depends on the queue, so only saved flows can repeat it.
    for has_flows in [true, false].into_iter().filter(|&it| it || old.switch.workers.len() == 1) {
        let mut new = Bed::new();
        new.switch.expect_rejoins(new.now);
        let mut rejoined = [2, 1, 0].map(|index| {
            let port =
                member(&mut new, old.switch.workers[0].identity(members[index]).unwrap(), false);
            let flows = old.switch.save_flows(members[index]).filter(|_| has_flows);
            flows.for_each(|flow| new.switch.restore_flow(port, &flow));
            new.drops(WIRE, &from_client(100, ACK), Restarting);
            port
        });
        rejoined.reverse();
        if has_flows {
            member(&mut new, 40, false);
        } else {
            new.wait(3);
        }
        for (number, port) in (1..).zip(&chosen) {
            let index = members.iter().position(|it| it == port).unwrap();
            new.passes(WIRE, &from_client(number, ACK), rejoined[index]);
        }
    }
}

#[test]
fn a_member_that_is_booting_gets_no_client_until_it_accepts_a_probe() {
    let mut bed = Bed::new();
    let (old, new) = (member(&mut bed, 1, false), member(&mut bed, 2, true));
    bed.switch.drain(old);
    bed.wait(1);
    let (to, probe) = bed.output().remove(0);
    assert_eq!((to, control(&probe).0, read(&probe).1), (new, SYN, end(SERVER)));
    let prober = read(&probe).0.to_string();
    assert_eq!(bed.send(new, &tcp(SERVER, &prober, RST, b"")), []);
    (1..20).for_each(|number| drop(bed.passes(WIRE, &from_client(number, SYN), old)));
    assert_eq!(control(&bed.passes(new, &tcp(SERVER, &prober, SYN_ACK, b""), new)), (RST, 512));
    bed.passes(WIRE, &from_client(20, SYN), new);
}

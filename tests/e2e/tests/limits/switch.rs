//! The switch's flags, and what endpoints may claim. The switch's simulation tests the tables that packets fill.

use std::{net::UdpSocket, os::fd::AsFd, thread};

use pinnace_attach::{Attach, Connection, Error, Order, VERSION};
use pinnace_e2e::{
    Process, Testbed, eventually,
    switch::{HostPair, REMOTE, SHARED, SWITCH_FLAGS},
};
use pinnace_linux::{Bell, SharedRing};
use pinnace_ring::Capacity;
use rustix::{
    process::{Gid, Uid},
    thread::{set_thread_gid, set_thread_uid},
};

use crate::{capped, raise_descriptor_limit, serving, within};

const ON_TAP: &str = "--no-host --uplink tap:tap0,ip=10.0.0.2/24";

fn switch(flags: &str) -> String {
    within(64, format!("switch --socket switch.socket {flags}"))
}

fn start(bed: &Testbed, flags: &str) -> Process {
    let switch = bed.start(&switch(flags));
    switch.wait_for("Listening at ");
    switch
}

/// Joins as this user, in group 4000.
fn join(bed: &Testbed, user: u32) -> Result<Connection, Error> {
    let attach = || {
        set_thread_gid(Gid::from_raw(4000))
            .and_then(|()| set_thread_uid(Uid::from_raw(user)))
            .unwrap();
        let ring = SharedRing::new("test", Capacity::new(4096).unwrap()).unwrap();
        let (request, bell) =
            (Attach { version: VERSION, ..Attach::default() }, Bell::new().unwrap());
        Connection::attach(&bed.path("switch.socket"), &request, ring.as_fd(), bell.as_fd())
    };
    thread::scope(|scope| scope.spawn(attach).join().unwrap())
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Error>, limit: &str) {
    let message = outcome.map(drop).unwrap_err().to_string();
    assert!(message.ends_with(&format!("there may be at most {limit}")), "{message}");
}

#[test]
fn an_uplink_has_255_endpoints_and_a_user_64() {
    raise_descriptor_limit(2048);
    let bed = Testbed::new();
    let _switch = start(&bed, &format!("{ON_TAP} --allow-group 4000"));
    let mut held = Vec::from_iter((0..255).map(|index| join(&bed, 1000 + index / 64).unwrap()));
    assert_refused(join(&bed, 2000), "255 endpoints");
    held.pop();
    assert_refused(join(&bed, 1000), "64 endpoints of one user");
    join(&bed, 2000).unwrap();
}

#[test]
fn an_endpoint_has_4096_rules_and_16_for_a_port() {
    let bed = Testbed::new();
    let _switch = start(&bed, &format!("{ON_TAP} --allow-group 4000"));
    let endpoint = join(&bed, 1000).unwrap();
    let claim = |rule: String| endpoint.order(&Order::Claim(rule.parse().unwrap()));
    (1..=16).for_each(|host| claim(format!("udp:53:10.0.1.{host}")).unwrap());
    assert_refused(claim("udp:53:10.0.1.17".into()), "16 rules of one endpoint for one port");
    (17..=4096).for_each(|port| claim(format!("tcp:{port}")).unwrap());
    assert_refused(claim("tcp:4097".into()), "4096 rules of one endpoint");
}

#[test]
fn the_host_has_262144_flows() {
    let pair = HostPair::new();
    let _switch = start(&pair.host, "--uplink xdp:eth0");
    pair.host.enter();
    let sockets = [(); 16].map(|()| UdpSocket::bind((SHARED, 0)).unwrap());
    let mut flows =
        (1..=u16::MAX).flat_map(|port| sockets.iter().map(move |it| (it, port))).cycle();
    // Some are lost on the way to the switch, so there are more than enough.
    let status = eventually("a flow that is refused", || {
        flows
            .by_ref()
            .take(1 << 15)
            .for_each(|(from, port)| drop(from.send_to(b"", (REMOTE, port))));
        Some(pair.status()).filter(|status| status["drops"]["flows_full"] != 0)
    });
    assert_eq!(status["endpoints"][0]["flows"], 262_144);
}

#[test]
fn a_vlan_is_from_1_to_4094() {
    let bed = Testbed::new();
    for (at, past) in [(1, 0), (4094, 4095)] {
        start(&bed, &format!("{ON_TAP},vlan={at}")).stop().assert(0, &[]);
        bed.run(&switch(&format!("{ON_TAP},vlan={past}"))).assert(2, &["from 1 to 4094"]);
    }
}

#[test]
fn af_xdp_carries_an_mtu_of_3498() {
    let pair = HostPair::new();
    let set_mtu = |mtu| {
        [&pair.host, &pair.remote].map(|it| it.run_ok(&format!("ip link set eth0 mtu {mtu}")))
    };
    set_mtu(3499);
    pair.host.assert_fails(&switch("--uplink xdp:eth0"), 1, &["MTU over 3498", "macvtap:"]);
    set_mtu(3498);
    let _switch = start(&pair.host, "--uplink xdp:eth0");
    pair.remote.run_ok(&format!("ping -c 1 -w 50 -M do -s {} {SHARED}", 3498 - 28));
}

#[test]
fn there_are_1_to_32_replicas_and_each_needs_a_port_for_its_metrics() {
    let pair = HostPair::new();
    let _switch = start(&pair.host, "--uplink xdp:eth0");
    let run = |flags| capped(format!("run site {SWITCH_FLAGS} --mem 6 --replicas {flags}"));
    for (count, at, past, words) in [
        (1, "1", "0", "1..=32"),
        (32, "32", "33", "1..=32"),
        (2, "2 --metrics 65534", "2 --metrics 65535", "at most 65534"),
    ] {
        let guests = serving(&pair.host, &run(at));
        let rings = || {
            let status = pair.status();
            status["endpoints"].as_array().unwrap().iter().filter(|it| it["kind"] == "ring").count()
        };
        eventually("every replica", || (rings() == count).then_some(()));
        assert_eq!(pair.get_page(SHARED), "home\n");
        guests.stop().assert(0, &[]);
        pair.host.run(&run(past)).assert(2, &[words]);
    }
}

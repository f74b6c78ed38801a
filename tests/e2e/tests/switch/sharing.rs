//! Guests and the host on one address, on each kind of uplink.

use std::{fs::OpenOptions, net::UdpSocket};

use pinnace_e2e::{
    TIMEOUT, Testbed, eventually, random_bytes,
    switch::{HostPair, REMOTE, SHARED, SHARED_V6, SWITCH_FLAGS},
};

use crate::{assert_echoes, assert_unsolicited, start_echo_server};

fn assert_guests_and_host_share_the_address(pair: &HostPair) {
    let HostPair { host, remote } = pair;
    let kvm_works = OpenOptions::new().read(true).write(true).open("/dev/kvm").is_ok();
    pair.build_site("one", 80);
    pair.build_site("other", 81);
    let one = host.serve(&format!("one.img {SWITCH_FLAGS} --mode process"));
    let other = host.serve(&format!(
        "other.img {SWITCH_FLAGS} --mode {}",
        if kvm_works { "kvm" } else { "process" }
    ));
    one.wait_for("Serving on http://192.0.2.2:80");
    [":80", ":2222", ":2223"]
        .iter()
        .for_each(|port| start_echo_server(host, &format!("[::]{port}")));
    start_echo_server(remote, "[::]:7");

    for address in [SHARED, SHARED_V6] {
        assert_eq!(
            [80, 81].map(|port| pair.get_page(&format!("{address}:{port}"))),
            ["one", "other"]
        );
        assert!(
            remote.curl(&format!("http://{address}:81/large.bin")).body == random_bytes(4 << 20)
        );
        assert_echoes(remote, &format!("{address}:2222"));
        assert_unsolicited(pair, &format!("{address}:2223"));
        remote.run_ok(&format!("ping -c 1 -w 60 {}", address.trim_matches(['[', ']'])));
    }
    // Flows spread over both of the veth's queues.
    assert!(
        remote
            .run_ok(&format!("ab -q -n 200 -c 8 http://{SHARED}/"))
            .contains("Failed requests:        0")
    );

    [REMOTE, "[2001:db8::1]"]
        .iter()
        .for_each(|address| assert_echoes(host, &format!("{address}:7")));
    // These pings are fragmented in both directions.
    host.run_ok(&format!("ping -c 1 -w 60 -s 4000 {REMOTE}"));
    host.run_ok("ping -c 1 -w 60 -s 4000 2001:db8::1");
    assert_eq!(look_up(pair), [203, 0, 113, 9]);
    [one, other].into_iter().for_each(|guest| guest.stop().assert(0, &[]));
}

/// Has the host ask the remote machine's DNS server for a name.
fn look_up(pair: &HostPair) -> [u8; 4] {
    let server = pair
        .remote
        .start("dnsmasq -d -C /dev/null -R -h -i eth0 -u root --address=/name.test/203.0.113.9");
    server.wait_for("started, version");
    pair.host.enter();
    let (socket, mut answer) = (UdpSocket::bind("0.0.0.0:0").unwrap(), [0; 512]);
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
        .send_to(b"id\x01\0\0\x01\0\0\0\0\0\0\x04name\x04test\0\0\x01\0\x01", (REMOTE, 53))
        .unwrap();
    let len = socket.recv(&mut answer).unwrap();
    *answer[..len].last_chunk().unwrap()
}

#[test]
fn on_af_xdp() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0 --allow tcp:2222");
    assert_guests_and_host_share_the_address(&pair);
    assert_eq!(pair.status()["counters"]["link_queues"], 4);
}

#[test]
fn on_a_macvtap() {
    let pair = HostPair::new();
    pair.remote.run_ok("ethtool -K eth0 tx on");
    let _switch = pair.start_switch("--uplink macvtap:eth0 --allow tcp:2222");
    assert_guests_and_host_share_the_address(&pair);
}

#[test]
fn on_a_tap() {
    let pair = HostPair::new();
    for command in ["address flush eth0", "address flush tap0", "link add bridge0 up type bridge"] {
        pair.host.run_ok(&format!("ip {command}"));
    }
    ["eth0", "tap0"]
        .iter()
        .for_each(|port| drop(pair.host.run_ok(&format!("ip link set {port} master bridge0"))));
    let _switch = pair.start_switch("--uplink tap:tap0 --ip 192.0.2.2/24 --ip 2001:db8::2/64 --gateway 192.0.2.1 --allow tcp:2222");
    assert_guests_and_host_share_the_address(&pair);
}

#[test]
fn a_lone_address_with_a_distant_router_and_unusual_routes_works() {
    let pair = HostPair::new();
    for command in [
        "-4 address flush eth0",
        "address add 198.51.100.7/32 dev eth0",
        "route add default via 192.0.2.1 dev eth0 onlink",
        "route add 203.0.113.0/24 via inet6 2001:db8::1 mtu 1300",
    ] {
        pair.host.run_ok(&format!("ip {command}"));
    }
    pair.remote.run_ok("ip route add 198.51.100.7 dev eth0");
    pair.build_site("one", 80);
    let _switch = pair.start_switch("--uplink xdp:eth0");
    let _guest = pair.host.serve(&format!("one.img {SWITCH_FLAGS}"));
    assert_eq!(pair.get_page("198.51.100.7"), "one");
    pair.host.run_ok(&format!("ping -c 1 -w 60 {REMOTE}"));
    pair.host
        .run("ip route get 203.0.113.1")
        .assert(0, &["via inet6 2001:db8::1 dev pinnace0", "mtu 1300"]);
}

#[test]
fn each_of_several_uplinks_has_its_own_ports() {
    let (pair, second) = (HostPair::new(), Testbed::new());
    pair.host.connect_veth(("eth1", &["198.51.100.2/24"]), &second, ("eth0", &["198.51.100.1/24"]));
    let _switch = pair.start_switch("--uplink xdp:eth0 --uplink macvtap:eth1");
    ["one", "other"].iter().for_each(|name| pair.build_site(name, 80));
    let _guests = ["one.img", "other.img --uplink eth1"]
        .map(|image| pair.host.serve(&format!("{image} {SWITCH_FLAGS}")));
    assert_eq!(
        (&*pair.get_page(SHARED), second.curl("198.51.100.2").status_and_text().1),
        ("one", "other")
    );
    pair.host.assert_fails(
        &format!("pinnace run one.img {SWITCH_FLAGS} --uplink eth2"),
        1,
        &["only eth0 and eth1"],
    );
    [REMOTE, "198.51.100.1"]
        .iter()
        .for_each(|address| drop(pair.host.run_ok(&format!("ping -c 1 -w 60 {address}"))));
}

#[test]
fn the_host_uploads_across_a_router_with_a_smaller_mtu() {
    let (pair, beyond) = (HostPair::new(), Testbed::new());
    pair.remote.connect_veth(
        ("eth1", &["203.0.113.1/24", "2001:db8:1::1/64"]),
        &beyond,
        ("eth0", &["203.0.113.2/24", "2001:db8:1::2/64"]),
    );
    pair.remote.run_ok("sysctl -w net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
    // Only the router knows the smaller MTU, so that no MSS option reveals it.
    for (router, server) in [("203.0.113.1", "203.0.113.2"), ("2001:db8:1::1", "2001:db8:1::2")] {
        pair.remote.run_ok(&format!("ip route add {server} dev eth1 mtu lock 1300"));
        beyond.run_ok(&format!("ip route add default via {router}"));
    }
    start_echo_server(&beyond, "[::]:7");
    let _switch = pair.start_switch("--uplink xdp:eth0");
    for server in ["203.0.113.2", "[2001:db8:1::2]"] {
        assert_echoes(&pair.host, &format!("{server}:7"));
        assert!(
            pair.host
                .run_ok(&format!("ip route get {}", server.trim_matches(['[', ']'])))
                .contains("mtu 1300")
        );
    }
}

#[test]
fn guests_come_back_after_the_switch_has_restarted_with_their_connections() {
    let pair = HostPair::new();
    pair.build_site("one", 80);
    let mut switch = pair.start_switch("--uplink xdp:eth0");
    let guest = pair.host.serve(&format!("one.img {SWITCH_FLAGS}"));
    pair.remote.enter();
    let mut client = pinnace_e2e::Client::connect((SHARED, 80));
    for (round, signal) in (1..).zip([rustix::process::Signal::TERM, rustix::process::Signal::KILL])
    {
        assert!(client.get("/large.bin").body == random_bytes(4 << 20));
        // Meanwhile the host's kernel has the interface, and would reset the connection.
        pair.remote.run_ok("ip link set eth0 down");
        switch.signal(signal);
        switch.wait();
        guest.wait_for_count("the switch has gone", round);
        switch = pair.start_switch("--uplink xdp:eth0");
        guest.wait_for_count("The switch is back", round);
        pair.remote.run_ok("ip link set eth0 up");
    }
    assert_eq!(client.get("/").status_and_text(), (200, "one"));
    guest.stop().assert(0, &[]);
    eventually("its port to be free", || {
        (pair.status()["endpoints"].as_array()?.len() == 1).then_some(())
    });
}

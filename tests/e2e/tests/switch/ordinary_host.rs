//! The host behind the switch works as it did without one.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream, UdpSocket},
};

use pinnace_e2e::{
    TIMEOUT, Testbed, eventually,
    switch::{HostPair, REMOTE, SHARED, SWITCH_FLAGS},
};

use crate::{
    assert_echoes, assert_unsolicited,
    host::{settled, state},
    start_dnsmasq, start_echo_server,
};

const KINDS: [&str; 2] = ["xdp", "macvtap"];

/// Waits until the host sends to `address` through its TAP, by way of `words`.
#[track_caller]
fn wait_for_route(pair: &HostPair, address: &str, words: &str) {
    eventually("the route's copy", || {
        let route = pair.host.run(&format!("ip route get {address}")).text;
        (route.contains("dev pinnace0") && route.contains(words)).then_some(())
    });
}

#[test]
fn sockets_that_are_bound_to_the_interface_get_their_replies_and_nothing_else() {
    for kind in KINDS {
        let pair = HostPair::new();
        start_echo_server(&pair.host, "[::]:2223");
        pair.remote.enter();
        let server = UdpSocket::bind((REMOTE, 53)).unwrap();
        let _switch = pair.start_switch(&format!("--uplink {kind}:eth0"));
        for address in [REMOTE, "2001:db8::1"] {
            pair.host
                .run(&format!("ping -I eth0 -c 20 -i 0.01 -w 60 {address}"))
                .assert(0, &[" 0% packet loss"]);
        }
        pair.host.enter();
        let client = UdpSocket::bind("0.0.0.0:0").unwrap();
        nix::sys::socket::setsockopt(
            &client,
            nix::sys::socket::sockopt::BindToDevice,
            &"eth0".into(),
        )
        .unwrap();
        [&client, &server].iter().for_each(|it| it.set_read_timeout(Some(TIMEOUT)).unwrap());
        client.send_to(b"?", (REMOTE, 53)).unwrap();
        server.send_to(b"!", server.recv_from(&mut [0]).unwrap().1).unwrap();
        let mut reply = [0];
        client.recv(&mut reply).unwrap();
        assert_eq!(&reply, b"!");
        assert_unsolicited(&pair, &format!("{SHARED}:2223"));
    }
}

#[test]
fn a_host_with_no_lease_gets_one_through_the_switch_and_renews_it() {
    for kind in KINDS {
        let pair = HostPair::new();
        pair.host.run_ok("ip -4 address flush dev eth0");
        pair.host.run_ok("ip -6 address flush dev eth0 scope global");
        let _server = start_dnsmasq(
            &pair.remote,
            "--port=0 --interface=eth0 --dhcp-range=192.0.2.77,192.0.2.77 --dhcp-option=option:T1,3",
        );
        let switch = pair.start_switch(&format!("--uplink {kind}:eth0"));
        switch.wait_for("Sharing no address yet");
        // The stock script would also rewrite this machine's resolv.conf.
        pair.host.write(
            "text",
            "#!/bin/sh\n[ $reason != BOUND ] || ip address add $new_ip_address/24 dev eth0\n",
        );
        pair.host.run_ok("install text script");
        let folder = pair.host.path("").display().to_string();
        let client = pair
            .host
            .start(&format!("dhclient -d -sf {folder}/script -lf {folder}/leases --no-pid eth0"));
        switch.wait_for("Sharing 192.0.2.77/24");
        client.wait_for_count("DHCPACK", 2);
        assert_eq!(client.text().matches("DHCPOFFER").count(), 1);
        let _guest = pair.host.serve(&format!("site {SWITCH_FLAGS}"));
        assert_eq!(pair.remote.curl("http://192.0.2.77/").status_and_text().0, 200);
    }
}

#[test]
fn changed_addresses_and_routes_are_followed() {
    let pair = HostPair::new();
    let ip = |line: &str| pair.host.run_ok(&format!("ip {line}"));
    start_echo_server(&pair.host, "[::]:22");
    for address in ["192.0.2.9/24", "10.5.0.1/32"] {
        pair.remote.run_ok(&format!("ip address add {address} dev eth0"));
    }
    let switch = pair.start_switch("--uplink xdp:eth0 --allow tcp:22");
    let guest = pair.host.serve(&format!("site {SWITCH_FLAGS}"));

    ip("link set pinnace0 down");
    wait_for_route(&pair, "10.5.0.1", "via 192.0.2.1");
    wait_for_route(&pair, "2001:db8:5::1", "via 2001:db8::1");
    ["192.0.2.2:22", "[2001:db8::2]:22"].iter().for_each(|it| assert_echoes(&pair.remote, it));

    ip("route add 10.5.0.0/16 via 192.0.2.9");
    wait_for_route(&pair, "10.5.0.1", "via 192.0.2.9");
    ip("route delete 10.5.0.0/16");
    wait_for_route(&pair, "10.5.0.1", "via 192.0.2.1");
    ip("route delete default");
    ip("route add default via 192.0.2.9");
    wait_for_route(&pair, "10.5.0.1", "via 192.0.2.9");
    ip("route add 2001:db8:5::/48 via 2001:db8::9");
    eventually("the route on eth0", || {
        ip("-6 route show dev eth0").contains("2001:db8:5::/48").then_some(())
    });
    wait_for_route(&pair, "2001:db8:5::1", "via 2001:db8::9");
    ip("address add 2001:db8:0:0:ffff::3/64 dev eth0 preferred_lft 0");
    ip("address add 2001:db8::3/64 dev eth0");
    assert_echoes(&pair.remote, "[2001:db8::3]:22");

    wait_for_route(&pair, "2001:db8::ffff:0:0:4", "src 2001:db8::");
    assert!(!ip("route get 2001:db8::ffff:0:0:4").contains("src 2001:db8::ffff"));

    ip("address delete 192.0.2.2/24 dev eth0");
    ip("address add 192.0.2.3/24 dev eth0");
    ip("route add default via 192.0.2.1");
    guest.wait().assert(1, &["changed from 192.0.2.2 to 192.0.2.3"]);
    assert_echoes(&pair.remote, "192.0.2.3:22");
    wait_for_route(&pair, "10.5.0.1", "src 192.0.2.3");
    assert!(!ip("address").contains(SHARED));
    assert!(!switch.text().contains("cannot"), "{}", switch.text());
    switch.stop().assert(0, &[]);
    assert!(ip("route get 10.5.0.1").contains("via 192.0.2.1 dev eth0"));
}

#[test]
fn the_host_reaches_a_guest_at_the_shared_address() {
    let pair = HostPair::new();
    pair.build_site("one", 80);
    start_echo_server(&pair.host, "[::]:2223");
    pair.host.run_ok("sysctl -w net.ipv4.conf.all.rp_filter=1");
    let before = settled(&pair);
    let switch = pair.start_switch("--uplink auto");
    let guest = pair.host.serve(&format!("one.img {SWITCH_FLAGS}"));
    assert!(
        pair.host.curl(&format!("http://{SHARED}/large.bin")).body
            == pinnace_e2e::random_bytes(4 << 20)
    );
    pair.host
        .run(&format!("ab -n 2000 -c 8 http://{SHARED}/"))
        .assert(0, &["Failed requests:        0"]);
    assert_echoes(&pair.host, &format!("{SHARED}:2223"));
    // A guest never gets the host's connections to a service of its own.
    start_echo_server(&pair.host, "[::]:80");
    assert_echoes(&pair.host, &format!("{SHARED}:80"));
    assert_eq!(pair.get_page(SHARED), "one");
    guest.stop().assert(0, &[]);
    switch.stop().assert(0, &[]);
    assert!(!pair.host.run_ok("tc qdisc").contains("clsact"));
    eventually("the host to be as it was", || (state(&pair) == before).then_some(()));
}

#[test]
fn connections_of_the_host_and_of_its_containers_go_on_and_a_published_port_needs_allowing() {
    let (pair, container) = (HostPair::new(), Testbed::new());
    pair.host.connect_veth(
        ("docker0", &["172.17.0.1/16"]),
        &container,
        ("eth0", &["172.17.0.2/16"]),
    );
    container.run_ok("ip route add default via 172.17.0.1");
    pair.host.run_ok("sysctl -w net.ipv4.ip_forward=1");
    pair.host.run_ok("iptables -t nat -A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE");
    pair.host.run_ok("iptables -t nat -A PREROUTING ! -i docker0 -p tcp --dport 8000:8001 -j DNAT --to 172.17.0.2:7");
    start_echo_server(&container, "[::]:7");
    pair.remote.enter();
    let listener = TcpListener::bind((REMOTE, 7)).unwrap();
    let [mut own, mut contained] = [&pair.host, &container].map(|bed| {
        bed.enter();
        let ends = [TcpStream::connect((REMOTE, 7)).unwrap(), listener.accept().unwrap().0];
        ends.iter().for_each(|it| it.set_read_timeout(Some(TIMEOUT)).unwrap());
        ends
    });
    let _switch = pair.start_switch("--uplink auto --allow tcp:8000");
    let pass = |ends: &mut [TcpStream; 2], from: usize| {
        let mut byte = [0];
        ends[from].write_all(b"x").unwrap();
        ends[1 - from].read_exact(&mut byte).unwrap();
        assert_eq!(&byte, b"x");
    };
    pass(&mut own, 1);
    pass(&mut contained, 0);
    pass(&mut contained, 1);
    start_echo_server(&pair.remote, "[::]:8");
    assert_echoes(&container, &format!("{REMOTE}:8"));
    assert_echoes(&pair.remote, &format!("{SHARED}:8000"));
    assert_unsolicited(&pair, &format!("{SHARED}:8001"));
}

#[test]
fn a_guest_follows_the_host_to_a_new_router() {
    let pair = HostPair::new();
    pair.build_site("one", 80);
    pair.remote.run_ok("ip address add 203.0.113.9 dev lo");
    pair.host.run_ok("ip route replace default via 192.0.2.99");
    let _switch = pair.start_switch("--uplink auto");
    let _guest = pair.host.serve(&format!("one.img {SWITCH_FLAGS}"));
    pair.host.run_ok(&format!("ip route replace default via {REMOTE}"));
    let page = pair.remote.curl(&format!("--interface 203.0.113.9 http://{SHARED}/"));
    assert_eq!(page.status_and_text(), (200, "one"));
}

#[test]
fn the_host_fails_over_to_another_nic() {
    let pair = HostPair::new();
    pair.host.run_ok("ip route add default via 10.0.0.9 dev tap0 metric 200");
    let _switch = pair.start_switch("--uplink auto");
    wait_for_route(&pair, "203.0.113.9", "via 192.0.2.1");
    pair.host.run_ok("ip -4 address flush dev eth0");
    eventually("the other NIC", || {
        pair.host.run_ok("ip route get 203.0.113.9").contains("dev tap0").then_some(())
    });
}

#[test]
fn the_switch_stops_when_the_interface_changes_in_a_way_that_it_cannot_follow() {
    let pair = HostPair::new();
    pair.host.run_ok("ethtool -L eth0 rx 1");
    pair.remote.run_ok("ethtool -L eth0 tx 1");
    for (change, words) in [
        ("ip link set eth0 mtu 1400", "new MTU"),
        ("ip link set eth0 address 02:00:00:00:00:07", "new MAC address"),
        ("ethtool -L eth0 rx 2", "new number of queues"),
    ] {
        let switch = pair.start_switch("--uplink xdp:eth0");
        pair.host.run_ok(change);
        switch.wait().assert(1, &[words]);
    }
}

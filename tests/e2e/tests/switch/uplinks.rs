//! The choice of an uplink's kind, and the safety net for a first try.

use pinnace_e2e::{
    eventually,
    switch::{HostPair, REMOTE, SHARED, SWITCH_FLAGS},
};

use crate::{
    assert_echoes,
    host::{settled, state},
    start_echo_server,
};

const SWITCH: &str = "pinnace switch --socket switch.socket";
const STATUS: &str = "pinnace status --socket switch.socket";

#[test]
fn auto_says_what_it_chose_and_takes_a_jumbo_mtu() {
    let pair = HostPair::new();
    pair.remote.run_ok("ethtool -K eth0 tx on");
    for bed in [&pair.host, &pair.remote] {
        bed.run_ok("ip link set eth0 mtu 9001");
    }
    pair.host.assert_fails(&format!("{SWITCH} --uplink xdp:eth0"), 1, &["MTU", "macvtap:eth0"]);
    start_echo_server(&pair.host, "[::]:22");
    let switch = pair.start_switch("--uplink auto --allow tcp:22");
    switch.wait_for("Using macvtap:eth0, the interface of the default route: it is a veth");
    assert_echoes(&pair.remote, &format!("{SHARED}:22"));
    pair.host.run(STATUS).assert(0, &["MTU 9001", "kind       macvtap"]);
    switch.stop().assert(0, &[]);

    pair.host.run_ok("ip route delete default");
    pair.host.run_ok("ip -6 route delete default");
    pair.host.assert_fails(&format!("{SWITCH} --uplink auto"), 1, &["no default route"]);
    pair.start_switch("--uplink auto:eth0").stop().assert(0, &["Using macvtap:eth0:"]);
}

#[test]
fn af_xdp_on_a_bridge_is_refused_only_if_a_port_merges_frames() {
    let pair = HostPair::new();
    for line in [
        "link add br0 type bridge",
        "address flush dev eth0",
        "link set eth0 master br0",
        "link set br0 up",
        "address add 192.0.2.2/24 dev br0",
        "route add default via 192.0.2.1",
    ] {
        pair.host.run_ok(&format!("ip {line}"));
    }
    start_echo_server(&pair.host, "[::]:22");
    let switch = pair.start_switch("--uplink xdp:br0 --allow tcp:22");
    assert_echoes(&pair.remote, &format!("{SHARED}:22"));
    pair.host.run(STATUS).assert(0, &["AF_XDP, generic mode", "copies each frame"]);
    switch.stop().assert(0, &["does not run the XDP program"]);

    pair.host.run_ok("ethtool -K eth0 gro on");
    let refusal = ["eth0 below it merges frames", "--uplink macvtap:br0"];
    pair.host.assert_fails(&format!("{SWITCH} --uplink xdp:br0"), 1, &refusal);
    let _switch = pair.start_switch("--uplink auto --allow tcp:22");
    assert_echoes(&pair.remote, &format!("{SHARED}:22"));
}

#[test]
fn af_xdp_names_the_limit_on_locked_memory() {
    let limited = "prlimit --memlock=65536 setpriv --bounding-set -ipc_lock";
    let programs = pinnace_e2e::target_path("release");
    let line = format!("{limited} {}/{SWITCH} --uplink xdp:eth0", programs.display());
    HostPair::new().host.assert_fails(&line, 1, &["set up AF_XDP", "ulimit -l"]);
}

#[test]
fn af_xdp_finishes_and_counts_the_checksums_that_a_virtual_nic_has_left() {
    let pair = HostPair::new();
    pair.remote.run_ok("ethtool -K eth0 tx on");
    pair.build_site("one", 80);
    start_echo_server(&pair.host, "[::]:22");
    let _switch = pair.start_switch("--uplink xdp:eth0 --allow tcp:22");
    let _guest = pair.host.serve(&format!("one.img {SWITCH_FLAGS}"));
    assert_echoes(&pair.remote, &format!("{SHARED}:22"));
    assert_eq!(pair.get_page(SHARED), "one");
    pair.host.run(STATUS).assert(0, &["AF_XDP, native mode", "unfinished_checksums "]);
    assert_eq!(pair.drop_count("bad_checksum"), 0);
}

#[test]
fn frames_that_the_kernel_drops_are_in_the_status() {
    let pair = HostPair::new();
    let switch = pair.start_switch("--uplink macvtap:eth0");
    pair.remote.run_ok(&format!("ping -c 1 -w 60 {SHARED}"));
    let packets =
        String::from_iter(switch.descendants("pinnace-packets").iter().map(|id| format!(" {id}")));
    pair.host.run_ok(&format!("kill -STOP {packets}"));
    pair.remote.enter();
    let socket = std::net::UdpSocket::bind((REMOTE, 0)).unwrap();
    // The frames in the macvtap's queue count against this socket's send buffer.
    rustix::net::sockopt::set_socket_send_buffer_size_force(&socket, 16 << 20).unwrap();
    (0..3000).for_each(|_| assert_eq!(socket.send_to(b"x", (SHARED, 9)).unwrap(), 1));
    pair.host.run_ok(&format!("kill -CONT {packets}"));
    eventually("every frame to be counted", || {
        let dropped = pair.drop_count("kernel_macvtap");
        (dropped > 0 && dropped + pair.drop_count("unsolicited") >= 3000).then_some(())
    });
}

#[test]
fn a_switch_that_is_not_confirmed_gives_the_interface_back() {
    let pair = HostPair::new();
    let before = settled(&pair);
    let switch = pair.start_switch("--uplink auto --confirm-within 1");
    switch.wait().assert(3, &["was not run within 1 s"]);
    eventually("the host to be as it was", || (state(&pair) == before).then_some(()));
    let unit = include_str!("../../../../deploy/systemd/pinnace-switch.service");
    assert!(unit.contains("RestartPreventExitStatus=2 3"));

    let switch = pair.start_switch("--uplink auto --confirm-within 5");
    pair.host.run(&format!("{STATUS} --confirm")).assert(0, &["Confirmed"]);
    std::thread::sleep(std::time::Duration::from_secs(6));
    switch.stop().assert(0, &["Confirmed"]);
}

#[test]
fn a_guest_is_reached_through_a_router_outside_its_subnet() {
    let pair = HostPair::new();
    for (family, router, client) in
        [("-4", "198.51.100.1", "203.0.113.9"), ("-6", "2001:db8:1::1", "2001:db8:2::9")]
    {
        pair.remote.run_ok(&format!("ip address add {router} dev eth0"));
        pair.remote.run_ok(&format!("ip address add {client} dev lo"));
        pair.host
            .run_ok(&format!("ip {family} route replace default via {router} dev eth0 onlink"));
    }
    pair.build_site("one", 80);
    let _switch = pair.start_switch("--uplink auto");
    let _guest = pair.host.serve(&format!("one.img {SWITCH_FLAGS}"));
    for arguments in ["203.0.113.9 http://192.0.2.2/", "2001:db8:2::9 http://[2001:db8::2]/"] {
        assert_eq!(
            pair.remote.curl(&format!("--interface {arguments}")).status_and_text(),
            (200, "one")
        );
    }
}

//! What the switch does to the host, and how it leaves it.

use std::fs;

use pinnace_e2e::{
    Client, assert_idle, eventually, status_field,
    switch::{HostPair, REMOTE, SHARED, SWITCH_FLAGS},
};
use rustix::{mount, thread::UnshareFlags};

use crate::{assert_echoes, assert_still_echoes, assert_syns_dropped, kill, start_echo_server};

pub fn state(pair: &HostPair) -> String {
    ["ip -d link", "ip address", "ip route show table all", "ethtool -k eth0"]
        .map(|it| pair.host.run_ok(it))
        .concat()
}

/// The host's network state, once the kernel has noticed that the link is up.
pub fn settled(pair: &HostPair) -> String {
    eventually("the link", || {
        Some(state(pair)).filter(|it| {
            it.contains("fe80::") && pair.host.run_ok("ip link show eth0").contains("state UP")
        })
    })
}

/// The frames that an XDP program has dropped on the host's `eth0`, over all of its queues.
fn xdp_drops(pair: &HostPair) -> u64 {
    let statistics = pair.host.run_ok("ethtool -S eth0");
    let counts = statistics.lines().filter_map(|line| line.split_once("_xdp_drops: "));
    counts.map(|(_, count)| count.parse::<u64>().unwrap()).sum()
}

#[track_caller]
fn assert_restored(pair: &HostPair, before: &str) {
    eventually("the host to be as it was", || (state(pair) == before).then_some(()));
    assert_echoes(&pair.remote, &format!("{SHARED}:2223"));
}

#[test]
fn af_xdp_leaves_nothing_behind_even_when_killed() {
    let pair = HostPair::new();
    start_echo_server(&pair.host, "[::]:2223");
    let before = settled(&pair);
    pair.start_switch("--uplink xdp:eth0")
        .stop()
        .assert(0, &["Sharing 192.0.2.2/24 2001:db8::2/64", "the host is on pinnace0"]);
    assert_eq!(state(&pair), before);
    assert!(
        !pair.host.path("switch.socket").exists()
            && !pair.host.path("switch.socket.journal").exists()
    );
    kill(pair.start_switch("--uplink xdp:eth0"));
    assert_restored(&pair, &before);
}

#[test]
fn a_macvtap_is_undone_on_exit_at_the_next_start_or_on_request() {
    let pair = HostPair::new();
    start_echo_server(&pair.host, "[::]:2223");
    let before = settled(&pair);
    kill(pair.start_switch("--uplink macvtap:eth0"));
    assert_ne!(state(&pair), before);
    assert_echoes(&pair.remote, &format!("{SHARED}:2223"));
    pair.host.run("pinnace switch --socket switch.socket --clean-up").assert(0, &["as it was"]);
    assert_restored(&pair, &before);
    kill(pair.start_switch("--uplink macvtap:eth0"));
    pair.start_switch("--uplink macvtap:eth0")
        .stop()
        .assert(0, &["Undid what an earlier switch had left"]);
    assert_restored(&pair, &before);
}

#[test]
fn with_fail_closed_a_dead_switch_lets_nothing_through() {
    let pair = HostPair::new();
    // SAFETY: the table of descriptors stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }.unwrap();
    mount::mount_change(
        "/",
        mount::MountPropagationFlags::PRIVATE | mount::MountPropagationFlags::REC,
    )
    .unwrap();
    mount::mount("bpf", "/sys/fs/bpf", "bpf", mount::MountFlags::empty(), None).unwrap();
    start_echo_server(&pair.host, "[::]:2223");
    let before = settled(&pair);
    assert_echoes(&pair.remote, &format!("{SHARED}:2223"));
    // The host answers no ARP request while it is shut, and the SYNs must still be sent.
    let link = pair.host.run_ok("ip -brief link show eth0");
    let mac = link.split_whitespace().nth(2).unwrap();
    pair.remote.run_ok(&format!("ip neighbour replace {SHARED} lladdr {mac} dev eth0"));
    for _ in 0..2 {
        let switch = pair.start_switch("--uplink xdp:eth0 --fail-closed");
        pair.host.run_ok(&format!("ping -c 1 -w 60 {REMOTE}"));
        kill(switch);
        pair.host.run("pinnace switch --socket switch.socket --uplink xdp:eth9").assert(1, &[]);
        pair.host
            .run("pinnace switch --socket switch.socket --uplink xdp:eth0 --pcap no/such")
            .assert(1, &[]);
        assert_syns_dropped(&pair, &format!("{SHARED}:2223"), || xdp_drops(&pair));
    }
    pair.host.run_ok("pinnace switch --socket switch.socket --clean-up");
    assert_restored(&pair, &before);
    pair.start_switch("--uplink xdp:eth0 --fail-closed").stop().assert(0, &[]);
    assert_restored(&pair, &before);
    pair.start_switch("--uplink xdp:eth0 --fail-closed --confirm-within 1").wait().assert(3, &[]);
    assert_restored(&pair, &before);
}

#[test]
fn a_live_ssh_login_is_not_cut_off_unasked() {
    let pair = HostPair::new();
    start_echo_server(&pair.host, "[::]:22");
    pair.remote.enter();
    let mut login = Client::connect((SHARED, 22));
    assert_still_echoes(&mut login);
    for flags in ["", "--allow tcp:22:203.0.113.0/24", "--no-host"] {
        let line = format!("pinnace switch --socket switch.socket --uplink xdp:eth0 {flags}");
        pair.host.assert_fails(
            &line,
            1,
            &["SSH login from 192.0.2.1:", "--allow tcp:22", "--force"],
        );
    }
    let switch = pair.start_switch("--uplink xdp:eth0 --allow tcp:22");
    assert_still_echoes(&mut login);
    switch.stop().assert(0, &[]);
    assert_still_echoes(&mut login);
    pair.start_switch("--uplink xdp:eth0 --force").stop().assert(0, &[]);

    pair.host.run_ok("ip address add 203.0.113.7 dev lo");
    pair.remote.run_ok(&format!("ip route add 203.0.113.7 via {SHARED}"));
    assert_still_echoes(&mut Client::connect("203.0.113.7:22"));
    let _routed = Client::connect("203.0.113.7:22");
    let line = "pinnace switch --socket switch.socket --uplink auto --allow tcp:22";
    pair.host.assert_fails(line, 1, &["203.0.113.7:22, which is not its own address"]);
}

#[test]
fn whatever_touches_packets_is_confined_and_sleeps_when_idle() {
    let pair = HostPair::new();
    pair.build_site("one", 80);
    let switch = pair.start_switch("--uplink xdp:eth0");
    let guest = pair.host.serve(&format!("one.img {SWITCH_FLAGS}"));
    assert_eq!(pair.get_page(SHARED), "one");
    let (packets, field) =
        (switch.child("pinnace-packets"), |id, name| status_field(id, name).unwrap());
    assert_eq!(field(packets, "Uid"), "65534\t65534\t65534\t65534");
    for id in [packets, guest.child("pinnace-agent")] {
        assert_eq!(
            ["CapPrm", "Seccomp", "NoNewPrivs"].map(|name| field(id, name)),
            ["0000000000000000", "2", "1"]
        );
    }
    // CAP_DAC_OVERRIDE to answer any socket, CAP_KILL for its children, CAP_NET_ADMIN to clean up.
    assert_eq!(field(switch.id(), "CapPrm"), "0000000000001022");
    let held = fs::read_dir(format!("/proc/{}/fd", switch.id()))
        .unwrap()
        .map(|it| it.unwrap().path().read_link().unwrap());
    assert!(
        held.map(|it| it.display().to_string())
            .all(|it| !it.contains("/dev/net/tun") && !it.contains("bpf") && !it.contains("memfd"))
    );
    // Its timers wake it briefly once a second.
    assert_idle(&switch.process_tree(), 0.002);
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let pair = HostPair::new();
    let (before, host) = (settled(&pair), &pair.host);
    for (flags, status, words) in [
        ("", 2, "--uplink xdp:eth0"),
        ("--uplink xdp:eth9", 1, "does not exist"),
        ("--uplink xdp:lo", 1, "not Ethernet"),
        ("--uplink tap:tap0", 2, "give one with --ip"),
        ("--uplink tap:tap0 --ip 192.0.2.255/24", 2, "cannot share 192.0.2.255/24"),
        ("--uplink xdp:eth0 --uplink macvtap:eth0", 2, "twice"),
        ("--uplink xdp:eth0 --gateway 203.0.113.1", 2, "not another machine on the network"),
        ("--uplink macvtap:eth0 --fail-closed", 2, "is for xdp:"),
        ("--uplink macvtap:eth0 --allow tcp:80 --vm tap:tap0,tcp:80", 1, "tcp:80 is taken"),
        ("--uplink xdp:eth0 --pcap missing/all.pcap", 1, "cannot write"),
    ] {
        host.assert_fails(
            &format!("pinnace switch --socket switch.socket {flags}"),
            status,
            &[words],
        );
    }
    assert_eq!(state(&pair), before);
    host.assert_fails(
        &format!("pinnace run {SWITCH_FLAGS}"),
        1,
        &["no switch is listening", "pinnace switch --uplink"],
    );
    host.assert_fails("pinnace run --replicas 2", 2, &["--net switch"]);
    let switch = pair.start_switch("--uplink xdp:eth0");
    host.assert_fails(
        "pinnace switch --socket switch.socket --uplink xdp:eth0",
        1,
        &["running at"],
    );
    host.run_ok("ip link delete eth0");
    host.run(&format!("ping -c 1 -W 0.1 {REMOTE}"));
    switch.wait().assert(1, &["eth0: the link was closed, or its interface deleted"]);
}

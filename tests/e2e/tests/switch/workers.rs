//! A switch with several workers. `tests/run workers` runs the other suites with them too.

use std::collections::BTreeSet;

use pinnace_e2e::{
    Client, eventually, random_bytes, status_field,
    switch::{HostPair, REMOTE, SHARED, SHARED_V6, SWITCH_FLAGS},
};

use crate::{assert_echoes, assert_unsolicited, start_echo_server};

const SWITCH: &str = "pinnace switch --socket switch.socket";

fn counter(pair: &HostPair, name: &str) -> u64 {
    pair.status()["counters"][name].as_u64().unwrap()
}

/// The worker of each endpoint but the host.
fn guest_workers(pair: &HostPair) -> BTreeSet<u64> {
    let status = pair.status();
    let guests = status["endpoints"].as_array().unwrap()[1..].iter();
    guests.filter(|it| it["leaving"] == false).map(|it| it["worker"].as_u64().unwrap()).collect()
}

fn load(pair: &HostPair, flags: &str) {
    let report = pair.remote.run_ok(&format!("ab -q {flags} http://{SHARED}/"));
    assert!(report.contains("Failed requests:        0"), "{report}");
}

/// Makes a multi-queue TAP, and bridges it to the remote machine in place of the host's address.
fn bridge_a_tap(pair: &HostPair) {
    for line in [
        "tuntap add many mode tap multi_queue",
        "link add br0 type bridge",
        "address flush dev eth0",
        "link set eth0 master br0",
        "link set many master br0 up",
        "link set br0 up",
    ] {
        pair.host.run_ok(&format!("ip {line}"));
    }
}

#[test]
fn with_a_replica_for_each_worker_a_request_stays_with_one() {
    let tap = format!("tap:many,ip={SHARED}/24,ip=2001:db8::2/64");
    for uplink in ["xdp:eth0", "macvtap:eth0", &tap] {
        let pair = HostPair::new();
        pair.build_site("one", 80);
        if uplink == tap {
            bridge_a_tap(&pair);
        }
        let switch = pair.start_switch(&format!("--workers 4 --uplink {uplink}"));
        let server = pair.host.serve(&format!("one.img {SWITCH_FLAGS} --replicas 4"));
        for _ in 0..2 {
            eventually("a replica on each worker", || {
                (guest_workers(&pair).len() == 4).then_some(())
            });
            assert_eq!([pair.get_page(SHARED), pair.get_page(SHARED_V6)], ["one"; 2]);
            let received =
                || [0, 1, 2, 3].map(|it| counter(&pair, &format!("worker_{it}_frames_from")));
            let (handed_over, before) = (counter(&pair, "frames_handed_over"), received());
            load(&pair, "-k -n 10000 -c 64");
            // ARP goes to the first worker, and Linux may move a connection to another queue.
            let handed_over = counter(&pair, "frames_handed_over") - handed_over;
            assert!(handed_over < 1000, "{uplink}: {handed_over}");
            assert!(
                received().iter().zip(before).all(|(now, before)| now - before > 100),
                "{uplink}"
            );
            pair.host.run_ok(&format!("pinnace reload {}", server.id()));
        }
        server.stop().assert(0, &[]);
        switch.stop().assert(0, &[]);
    }
}

#[test]
fn an_endpoint_with_one_ring_is_reached_by_every_queue_and_outlasts_a_change_of_workers() {
    let pair = HostPair::new();
    pair.build_site("one", 80);
    start_echo_server(&pair.host, "[::]:22");
    start_echo_server(&pair.remote, "[::]:7");
    let start =
        |count| pair.start_switch(&format!("--uplink xdp:eth0 --allow tcp:22 --workers {count}"));
    let mut switch = start(4);
    let _guest = pair.host.serve(&format!("one.img {SWITCH_FLAGS}"));
    load(&pair, "-n 300 -c 8");
    assert!(counter(&pair, "frames_handed_over") > 300);
    assert!(pair.remote.curl(&format!("http://{SHARED}/large.bin")).body == random_bytes(4 << 20));
    for _ in 0..4 {
        assert_echoes(&pair.remote, &format!("{SHARED}:22"));
        assert_echoes(&pair.host, &format!("{REMOTE}:7"));
    }
    assert_unsolicited(&pair, &format!("{SHARED}:23"));
    pair.host.run("pinnace status --socket switch.socket").assert(0, &["workers 4", "worker 3"]);

    pair.remote.enter();
    let mut clients = Vec::from_iter((0..16).map(|_| Client::connect((SHARED, 80))));
    for count in [3, 1, 2] {
        assert!(clients.iter_mut().all(|it| it.get("/").status_and_text() == (200, "one")));
        switch.stop().assert(0, &[]);
        switch = start(count);
    }
    assert!(clients.iter_mut().all(|it| it.get("/").status_and_text() == (200, "one")));
}

#[test]
fn every_worker_is_confined_and_the_switch_ends_with_any_of_them() {
    let pair = HostPair::new();
    let switch = pair.start_switch("--uplink xdp:eth0 --workers 3");
    let workers = switch.descendants("pinnace-packets");
    assert_eq!(workers.len(), 3);
    for &worker in &workers {
        assert_eq!(status_field(worker, "Seccomp").unwrap(), "2");
        assert!(status_field(worker, "Uid").unwrap().starts_with("65534"));
    }
    pair.host.run_ok(&format!("kill -KILL {}", workers[1]));
    switch.wait().assert(1, &["has died"]);
    pair.remote.run_ok(&format!("ping -c 1 -w 60 {SHARED}"));
}

#[test]
fn too_few_queues_and_a_tap_in_use_are_refused() {
    let pair = HostPair::new();
    for (flags, status, words) in [
        ("--uplink xdp:eth0 --workers 5", 1, "ethtool -L eth0 combined 5"),
        ("--uplink tap:tap0 --ip 10.0.0.2/24 --workers 2", 1, "multi_queue"),
    ] {
        pair.host.assert_fails(&format!("{SWITCH} {flags}"), status, &[words]);
    }
    bridge_a_tap(&pair);
    let flags = "--uplink tap:many,ip=192.0.2.2/24";
    let _first = pair.start_switch(flags);
    pair.host.assert_fails(
        &format!("pinnace switch --socket other.socket {flags}"),
        1,
        &["in use"],
    );
    for count in [0, 17] {
        pair.host.run(&format!("{SWITCH} --uplink auto --workers {count}")).assert(2, &["1..=16"]);
    }
}

//! The switch: packets beside DPDK's testpmd, and requests beside nginx.

use std::{
    thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{
    Process, Testbed, cpu_seconds,
    switch::{HostPair, SWITCH_FLAGS},
    workloads::RingTraffic,
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{
    PAGE_LEN, Summary,
    compare::{ROUNDS, Server, compare},
    http, plots,
};
const SPAN: Duration = Duration::from_secs(2);
/// Frames that are on their way at once, so that the switch always has work and drops none.
const WINDOW: u64 = 4096;

pub fn run() {
    let pair = HostPair::new();
    pair.host.write("site/index.html", "x".repeat(PAGE_LEN));
    let switch = pair.start_switch("--uplink xdp:eth0");
    requests(&pair, &switch);

    pair.host.run_ok(&format!("taskset -p -c 1 {}", switch.child("pinnace-packets")));
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| {
        [testpmd(&pair.host), packets(&pair, &switch, 1), packets(&pair, &switch, 100_000)]
    }));
    println!("millions of 64-byte packets per CPU-second:");
    for (index, name) in
        ["testpmd over memif", "the switch, 1 flow", "the switch, 100,000 flows"].iter().enumerate()
    {
        let ratio = Summary::of(rounds.iter().map(|it| it[index] / it[0]));
        if index > 0 {
            plots::record_ratio(&format!("packets: {name} / testpmd"), ratio);
        }
        println!(
            "  {name}: {}, ratio {ratio}",
            Summary::of(rounds.iter().map(|it| it[index] / 1e6))
        );
    }
}

fn requests(pair: &HostPair, switch: &Process) {
    let (guest, plain) = (pair.host.serve(&format!("site {SWITCH_FLAGS}")), HostPair::new());
    plain.remote.run_ok("ethtool -K eth0 tx on");
    plain.host.write("site/index.html", "x".repeat(PAGE_LEN));
    let nginx = plain.host.start(&http::nginx(&plain.host, "80"));
    let servers = [
        Server::new("nginx", &plain.remote, &[&nginx], "192.0.2.2:80"),
        Server::new("switch and guest", &pair.remote, &[switch, &guest], "192.0.2.2:80"),
    ];
    compare("keep-alive over a veth", "requests", &servers, http::keep_alive);
    let ours = &servers[1].pids;
    // By then the connections' timers have run out.
    thread::sleep(3 * SPAN);
    let before = cpu_seconds(ours);
    thread::sleep(5 * SPAN);
    println!(
        "idle, the switch and a guest: {:.3}% of a CPU",
        (cpu_seconds(ours) - before) * 100.0 / (5 * SPAN).as_secs_f64()
    );
}

/// From one endpoint's ring to another's. This thread is both endpoints.
fn packets(pair: &HostPair, switch: &Process, flows: u64) -> f64 {
    let mut traffic = RingTraffic::new(pair, flows);
    let (allowed, mut first) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    first.set(0);
    sched_setaffinity(None, &first).unwrap();
    let (mut sent, mut received) = (0, 0);
    let mut pump = |span| {
        let (start, before) = (Instant::now(), received);
        while start.elapsed() < span {
            sent += traffic.send((WINDOW - (sent - received)).min(256));
            received += traffic.receive();
        }
        f64::from(u32::try_from(received - before).unwrap())
    };
    pump(SPAN / 4);
    let before = cpu_seconds(&switch.process_tree());
    let rate = pump(SPAN) / (cpu_seconds(&switch.process_tree()) - before);
    sched_setaffinity(None, &allowed).unwrap();
    assert_eq!(
        pair.status()["endpoints"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["flows"].as_u64())
            .max(),
        Some(flows)
    );
    rate
}

/// Two testpmds pass a full ring of frames round, each way, so that neither waits for
/// the other. A generator would be slower than the forwarder, and leave it polling.
fn testpmd(bed: &Testbed) -> f64 {
    let start = |core, role| {
        let ports = [0, 1].map(|id| {
            format!(
                "--vdev net_memif{id},id={id},role={role},socket-abstract=no,socket={}",
                bed.path("memif").display()
            )
        });
        let flags = format!(
            "--no-huge -m 512 --no-pci --no-shconf --no-telemetry --lcores 0@{core},1@{core} {}",
            ports.join(" ")
        );
        let mut command = bed.command(&format!(
            "stdbuf -oL dpdk-testpmd {flags} -- -i --forward-mode=io --total-num-mbufs=16384"
        ));
        let process = Process::interactive(command.env("RUNTIME_DIRECTORY", bed.path(role)));
        process.wait_for("Done");
        process
    };
    let _ = std::fs::remove_file(bed.path("memif"));
    ["server", "client"].iter().for_each(|role| std::fs::create_dir_all(bed.path(role)).unwrap());
    let (forwarder, peer) = (start(1, "server"), start(0, "client"));
    forwarder.write_line("start");
    peer.write_line("start tx_first 32");
    let sample = |number: usize| {
        thread::sleep(SPAN);
        forwarder.write_line("show port stats all");
        forwarder.wait_for_count("Tx-pps", 2 * number);
        let text = forwarder.text();
        let counts = text
            .rsplit("TX-packets:")
            .take(2)
            .map(|it| it.split_whitespace().next().unwrap().parse::<f64>().unwrap());
        (counts.sum::<f64>(), cpu_seconds(&[forwarder.id()]))
    };
    let (before, after) = (sample(1), sample(2));
    (after.0 - before.0) / (after.1 - before.1)
}

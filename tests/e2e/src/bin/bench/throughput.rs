//! Keep-alive requests per second of server CPU time, in alternating rounds.

use std::net::TcpStream;

use pinnace_e2e::{Bed, TAP, cpu_seconds, eventually};

use crate::spread;

const ROUNDS: usize = 5;

/// The command that starts nginx. For a small file it is faster without sendfile.
pub fn nginx(bed: &Bed, address: &str) -> String {
    bed.nginx(&format!(
        "server {{ listen {address}; root site; location ~ bin$ {{ sendfile on; }} }}"
    ))
}

pub fn against_nginx(bed: &Bed) {
    let nginx = bed.start(&nginx(bed, "127.0.0.1:8000"));
    eventually("nginx", || TcpStream::connect("127.0.0.1:8000").ok());
    let pinnace = bed.serve(&format!("site.img {TAP}"));
    compare(
        64,
        [
            ("nginx on loopback", bed, nginx.family(), "127.0.0.1:8000"),
            ("process mode on a TAP", bed, pinnace.family(), "10.0.0.2"),
        ],
    );
}

pub fn kvm_against_process(bed: &Bed) {
    for command in
        ["tuntap add tap1 mode tap", "address add 10.0.1.1/24 dev tap1", "link set tap1 up"]
    {
        bed.ok(&format!("ip {command}"));
    }
    let process = bed.serve(&format!("site.img {TAP}"));
    let kvm = bed.serve("site.img --mode kvm --net tap:tap1 --ip 10.0.1.2/24");
    compare(
        256,
        [
            ("process mode on a TAP", bed, process.family(), "10.0.0.2"),
            ("KVM mode on a TAP", bed, kvm.family(), "10.0.1.2"),
        ],
    );
}

/// Each server has a name, its client's machine, its processes and its address. The ratio
/// is the second's to the first's.
pub fn compare(connections: u32, servers: [(&str, &Bed, Vec<u32>, &str); 2]) {
    let load = format!("wrk -t 1 -c {connections} -d 4");
    let once = || {
        servers.each_ref().map(|(_, bed, server, address)| {
            round(bed, server, &format!("{load} http://{address}/index.html"))
        })
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| once()).collect();
    println!("keep-alive, `{load}`, median and range of {ROUNDS} rounds:");
    for (index, (name, ..)) in servers.iter().enumerate() {
        let [by_cpu, by_clock] =
            [0, 1].map(|figure| spread(rounds.iter().map(|round| round[index][figure]), 0));
        println!("  {name:32} {by_cpu} requests per CPU-second, {by_clock} per second");
    }
    println!(
        "  ratio per CPU-second             {}",
        spread(rounds.iter().map(|[first, second]| second[0] / first[0]), 2)
    );
}

/// Requests per CPU-second, and per second.
pub fn round(bed: &Bed, family: &[u32], load: &str) -> [f64; 2] {
    let before = cpu_seconds(family);
    let report = bed.ok(load);
    let cpu = cpu_seconds(family) - before;
    assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
    let number = |word: Option<&str>| word.unwrap().parse::<f64>().unwrap();
    let requests = number(report.split(" requests in ").next().unwrap().split_whitespace().last());
    [
        requests / cpu,
        number(report.split("Requests/sec:").nth(1).unwrap().split_whitespace().next()),
    ]
}

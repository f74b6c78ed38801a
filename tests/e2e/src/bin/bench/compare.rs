//! Loads two or more servers in alternating rounds, and says what their work cost.

use std::{net::TcpStream, time::Instant};

use pinnace_e2e::{Process, Testbed, cpu_seconds, eventually};

use crate::{Summary, plots};

pub const ROUNDS: usize = 5;

/// One of the servers in a comparison.
pub struct Server<'a> {
    pub name: &'a str,
    /// The testbed in which the client runs.
    pub bed: &'a Testbed,
    /// The server's processes, whose CPU time is measured.
    pub pids: Vec<u32>,
    pub address: &'a str,
}

impl<'a> Server<'a> {
    /// Waits until the server accepts connections.
    pub fn new(name: &'a str, bed: &'a Testbed, processes: &[&Process], address: &'a str) -> Self {
        bed.enter();
        eventually(name, || TcpStream::connect(address).ok());
        Self {
            name,
            bed,
            pids: processes.iter().flat_map(|it| it.process_tree()).collect(),
            address,
        }
    }

    /// Runs wrk for four seconds, with `ADDRESS` in its words replaced. Returns the requests that it made.
    pub fn wrk(&self, words: &[&str]) -> f64 {
        let mut command = self.bed.command("wrk -t 1 -d 4 --timeout 10");
        command.args(words.iter().map(|word| word.replace("ADDRESS", self.address)));
        let report = Process::start(&mut command).wait().text;
        assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
        report
            .split(" requests in ")
            .next()
            .unwrap()
            .split_whitespace()
            .last()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Runs h2load for four seconds, with `ADDRESS` in `words` replaced. Returns the requests that it made.
    pub fn h2load(&self, words: &str) -> f64 {
        let report =
            self.bed.run_ok(&format!("h2load -D 4 {}", words.replace("ADDRESS", self.address)));
        for wanted in ["Application protocol: h2", " 0 failed, 0 errored", " 0 3xx, 0 4xx, 0 5xx"] {
            assert!(report.contains(wanted), "{report}");
        }
        report.split(" succeeded").next().unwrap().split(' ').next_back().unwrap().parse().unwrap()
    }

    /// Runs ab for `count` requests, with `ADDRESS` in `words` replaced. Returns `count`.
    pub fn ab(&self, count: u32, words: &str) -> f64 {
        let report =
            self.bed.run_ok(&format!("ab -n {count} {}", words.replace("ADDRESS", self.address)));
        assert!(
            report.contains("Failed requests:        0") && !report.contains("Non-2xx"),
            "{report}"
        );
        count.into()
    }
}

/// `load` runs a client to its end, and says how much of `unit` it got. Ratios are to the first server.
pub fn compare(title: &str, unit: &str, servers: &[Server<'_>], load: impl Fn(&Server<'_>) -> f64) {
    let once = |server: &Server<'_>| {
        let (start, before) = (Instant::now(), [cpu_seconds(&server.pids), client_cpu_seconds()]);
        let work = load(server);
        let (server, client) =
            (cpu_seconds(&server.pids) - before[0], client_cpu_seconds() - before[1]);
        [server, server + client, start.elapsed().as_secs_f64()].map(|seconds| work / seconds)
    };
    let rounds: Vec<Vec<_>> = (0..ROUNDS).map(|_| servers.iter().map(once).collect()).collect();
    println!(
        "{title}: {unit} per second of the server's CPU, of the server's and the client's together, and of the clock"
    );
    for (index, server) in servers.iter().enumerate() {
        let [server_cpu, both, clock] =
            [0, 1, 2].map(|figure| Summary::of(rounds.iter().map(|it| it[index][figure])));
        println!("  {:24} {server_cpu}; {both}; {clock}", server.name);
        if index > 0 {
            let [ratio, of_both] = [0, 1].map(|figure| {
                Summary::of(rounds.iter().map(|it| it[index][figure] / it[0][figure]))
            });
            println!("  {:24} {ratio}; {of_both}", "ratio");
            plots::record_ratio(&format!("{title}: {} / {}", server.name, servers[0].name), ratio);
        }
    }
}

/// The CPU time of all children that have ended.
fn client_cpu_seconds() -> f64 {
    let usage =
        nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_CHILDREN).unwrap();
    [usage.user_time(), usage.system_time()]
        .iter()
        .map(|it| it.tv_sec() as f64 + it.tv_usec() as f64 / 1e6)
        .sum()
}

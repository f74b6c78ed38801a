//! Loads two or more servers in alternating rounds, and says what their work cost.

use std::{net::TcpStream, time::Instant};

use pinnace_e2e::{Process, Testbed, cpu_seconds, eventually};

use crate::{Spread, plots};

pub const ROUNDS: usize = 5;

/// A server.
pub struct Side<'a> {
    pub name: &'a str,
    /// The machine of its client.
    pub bed: &'a Testbed,
    /// All of its processes.
    pub pids: Vec<u32>,
    pub address: &'a str,
}

impl<'a> Side<'a> {
    /// Waits until it can be reached.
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

    /// The same for so many requests of ab's.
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

/// `load` runs a client to its end, and says how much of `unit` it got. Ratios are to the first side.
pub fn compare(title: &str, unit: &str, sides: &[Side<'_>], load: impl Fn(&Side<'_>) -> f64) {
    let once = |side: &Side<'_>| {
        let (start, before) = (Instant::now(), [cpu_seconds(&side.pids), clients_seconds()]);
        let work = load(side);
        let seconds = [
            cpu_seconds(&side.pids) - before[0],
            clients_seconds() - before[1],
            start.elapsed().as_secs_f64(),
        ];
        seconds.map(|seconds| work / seconds)
    };
    let rounds: Vec<Vec<_>> = (0..ROUNDS).map(|_| sides.iter().map(once).collect()).collect();
    println!("{title}: {unit} per second of the server's CPU, of the client's, and of the clock");
    for (place, side) in sides.iter().enumerate() {
        let [server, client, clock] =
            [0, 1, 2].map(|figure| Spread::of(rounds.iter().map(|it| it[place][figure])));
        println!("  {:24} {server}; {client}; {clock}", side.name);
        if place > 0 {
            let ratio = Spread::of(rounds.iter().map(|it| it[place][0] / it[0][0]));
            println!("  {:24} {ratio}", "ratio");
            plots::keep_ratio(&format!("{title}: {} / {}", side.name, sides[0].name), ratio);
        }
    }
}

/// The CPU time of all children that have ended.
fn clients_seconds() -> f64 {
    let usage =
        nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_CHILDREN).unwrap();
    [usage.user_time(), usage.system_time()]
        .iter()
        .map(|it| it.tv_sec() as f64 + it.tv_usec() as f64 / 1e6)
        .sum()
}

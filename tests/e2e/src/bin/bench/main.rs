//! The figures of `docs/performance.md`, each measured beside its peer in the same run.

#![expect(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod builds;
mod compare;
mod footprint;
mod http;
mod instructions;
mod latency;
mod plots;
mod sockets;
mod start;
mod switch;
mod tcp;

use std::fmt;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The size of the page that nginx ships with.
const PAGE_LEN: usize = 612;

/// The arguments are a part, and the modes that this machine has.
fn main() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let words: Vec<String> = std::env::args().skip(1).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words[..] {
        ["http", ..] => http::plain(),
        ["kvm", ..] => http::kvm(),
        ["https", ..] => http::secure(),
        ["proxy", ..] => http::proxied(),
        ["latency", ..] => latency::run(),
        ["instructions", ..] => instructions::run(),
        ["footprint", ref modes @ ..] => footprint::run(modes),
        ["start", ref modes @ ..] => start::run(modes),
        ["builds", ..] => builds::run(),
        ["tcp", ..] => tcp::run(),
        ["switch", ..] => switch::run(),
        ["sockets", ..] => sockets::run(),
        ["plots", ..] => plots::draw(),
        _ => panic!("run this through tests/bench"),
    }
}

/// The least, the median and the most.
#[derive(Clone, Copy)]
struct Spread([f64; 3]);

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        Self([0, values.len() / 2, values.len() - 1].map(|place| values[place]))
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, middle, most] = self.0.map(rounded);
        write!(out, "{middle} ({least} to {most})")
    }
}

fn rounded(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

//! The figures of `docs/performance.md`, each measured beside its peer in the same run.

#![expect(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod builds;
mod compare;
mod crowds;
mod footprint;
mod http;
mod http2;
mod instructions;
mod latency;
mod plots;
mod reload;
mod services;
mod sockets;
mod start;
mod switch;
mod tcp;
mod tls;

use std::fmt;

use pinnace_e2e::workloads::PAGE_LEN;

/// The arguments are the part to run, and then its options or the modes that this machine supports.
fn main() {
    pinnace_e2e::raise_descriptor_limit();
    let words: Vec<String> = std::env::args().skip(1).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words[..] {
        ["http", ..] => http::plain(),
        ["kvm", ..] => http::kvm(),
        ["https", ..] => http::secure(),
        ["http2", ..] => http2::run(),
        ["services", ..] => services::run(),
        ["proxy", ..] => http::proxied(),
        ["tls", ..] => tls::run(&words),
        ["crowds" | "mixed" | "scale" | "overload", ..] => crowds::run(&words),
        ["latency", ..] => latency::run(),
        ["instructions", ref rows @ ..] => instructions::run(rows),
        ["footprint", ref modes @ ..] => footprint::run(modes),
        ["start", ref modes @ ..] => start::run(modes),
        ["reload", ..] => reload::run(),
        ["builds", ..] => builds::run(),
        ["tcp", ..] => tcp::run(),
        ["switch", ..] => switch::run(),
        ["sockets", ..] => sockets::run(),
        ["plots", ..] => plots::draw(),
        _ => panic!("run this through tests/bench"),
    }
}

/// The minimum, median and maximum of some measurements.
#[derive(Clone, Copy)]
struct Summary([f64; 3]);

impl Summary {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        Self([0, values.len() / 2, values.len() - 1].map(|index| values[index]))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [min, median, max] = self.0.map(rounded);
        write!(out, "{median} ({min} to {max})")
    }
}

fn rounded(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

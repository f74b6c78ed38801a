//! Crowds of clients, while probes measure their own latency.
//!
//! `crowds` and `mixed` run their loads beside nginx. `scale` runs Pinnace at three sizes, with
//! memory in proportion, and `overload` runs it with far too little.

mod loads;
mod memory;
mod trial;

use clap::{Parser, ValueEnum};
use pinnace_e2e::crowd::{Offer, Outcome};

use self::loads::{Course, Load};

const DEFAULT_MEMORY_MIB: usize = 256;
const LEAST_MEMORY_MIB: usize = 8;
/// The longest hold in the parts that run each load several times, or that only look for failures.
const SHORT_HOLD_SECONDS: u64 = 12;
/// A crowd arrives faster than its row says if it would otherwise take longer than this.
const MAX_ARRIVAL_SECONDS: usize = 100;

#[derive(Parser)]
struct Options {
    /// The rows to run, from any of these parts [default: all of this part]
    #[arg(value_parser = Vec::from_iter(all_loads().iter().map(|it| it.name)))]
    rows: Vec<String>,
    /// How many clients there are; for `scale`, at the middle size
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Pinnace's memory in MiB [default: 256, or 8 for `overload`]
    #[arg(long)]
    mem: Option<usize>,
    /// How long a crowd is held, or kept busy
    #[arg(long)]
    seconds: Option<u64>,
    /// How many clients arrive each second
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    arrivals: Option<u32>,
    /// How many bytes each client reads in a second
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// The clients' receive buffer in KiB [default: the kernel's, if its memory allows]
    #[arg(long)]
    buffer: Option<usize>,
    /// Use HTTPS, with this offer
    #[arg(long)]
    offer: Option<Offer>,
    /// Use HTTP/2, and so HTTPS
    #[arg(long, conflicts_with = "plain")]
    http2: bool,
    /// Use plain HTTP
    #[arg(long, conflicts_with = "offer")]
    plain: bool,
    /// Run only this server [default: both, or Pinnace for `scale` and `overload`]
    #[arg(long)]
    server: Option<Product>,
    /// Print Pinnace's counters even if nothing fails
    #[arg(long)]
    counters: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Product {
    Nginx,
    Pinnace,
}

/// `words` are the part's name and its options. This exits with 1 if a server does not recover from a load.
pub fn run(words: &[&str]) {
    let (part, options) = (words[0], Options::parse_from(words));
    let loads = match part {
        _ if !options.rows.is_empty() => all_loads()
            .into_iter()
            .filter(|load| options.rows.iter().any(|it| it == load.name))
            .collect(),
        "crowds" => [loads::basic(), loads::other_bursts(), loads::idle()].concat(),
        "mixed" => loads::mixed(),
        "scale" => loads::basic(),
        _ => all_loads(),
    };
    let is_comparison = matches!(part, "crowds" | "mixed");
    let products = match options.server {
        Some(product) => vec![product],
        None if is_comparison => vec![Product::Nginx, Product::Pinnace],
        None => vec![Product::Pinnace],
    };
    let is_overload = part == "overload";
    let memory = if is_overload { LEAST_MEMORY_MIB } else { DEFAULT_MEMORY_MIB };
    let memory = options.mem.unwrap_or(memory);
    let tenths: &[usize] = if part == "scale" { &[1, 10, 100] } else { &[10] };
    let mut all_recovered = true;
    for mut load in loads {
        if let (Course::Held(seconds), false) = (&mut load.course, is_comparison) {
            *seconds = SHORT_HOLD_SECONDS.min(*seconds);
        }
        if is_overload {
            load.expected.extend(Outcome::SHED);
        }
        options.apply(&mut load);
        let size = |whole: usize, tenths: usize| (whole * tenths).div_ceil(10);
        let clients = load.crowd.clients;
        if load.crowd.bytes_per_second.is_some() && options.buffer.is_none() {
            // The buffer affects the cost of a client, so every size has that of the largest.
            load.crowd.receive_buffer =
                memory::receive_buffer_for(size(clients, tenths[tenths.len() - 1]));
        }
        for &tenths in tenths {
            load.crowd.clients = size(clients, tenths);
            let least = u32::try_from(load.crowd.clients / MAX_ARRIVAL_SECONDS).unwrap();
            let rate = load.crowd.arrivals_per_second.map(|rate| rate.max(least));
            load.crowd.arrivals_per_second = options.arrivals.or(rate);
            println!("{}", heading(&load));
            for &product in &products {
                let memory = size(memory, tenths).max(LEAST_MEMORY_MIB);
                all_recovered &=
                    trial::run(&load, product, memory, options.counters || is_overload);
            }
        }
    }
    if !all_recovered {
        std::process::exit(1);
    }
}

impl Options {
    fn apply(&self, load: &mut Load) {
        let crowd = &mut load.crowd;
        crowd.clients = self.count.map_or(crowd.clients, |it| it as usize);
        crowd.bytes_per_second = self.rate.or(crowd.bytes_per_second);
        crowd.receive_buffer = self.buffer.map(|kib| kib << 10);
        crowd.tls = self.offer.or(crowd.tls).filter(|_| !self.plain);
        if self.http2 {
            *crowd = crowd.clone().over_http2();
        }
        if let Course::Held(seconds) | Course::Busy(seconds) = &mut load.course {
            *seconds = self.seconds.unwrap_or(*seconds);
        }
    }
}

fn all_loads() -> Vec<Load> {
    [loads::basic(), loads::other_bursts(), loads::idle(), loads::mixed()].concat()
}

fn heading(Load { name, title, crowd, course, .. }: &Load) -> String {
    let details = [
        crowd.tls.map(|offer| format!("HTTPS with the {offer:?} offer")),
        crowd.is_http2.then(|| "HTTP/2".into()),
        crowd.arrivals_per_second.map(|rate| format!("{rate} arrive a second")),
        crowd.bytes_per_second.map(|rate| format!("each reads {rate} bytes a second")),
        crowd.receive_buffer.map(|len| format!("receive buffers set to {} KiB", len >> 10)),
        match course {
            Course::Held(seconds) | Course::Busy(seconds) => Some(format!("for {seconds} s")),
            Course::Once | Course::Arrivals => None,
        },
    ];
    let details = String::from_iter(details.iter().flatten().map(|it| format!("; {it}")));
    format!("{name}: {} {title}{details}", crowd.clients)
}

//! The figures of `docs/performance.md`, measured beside nginx in the same run.

#![expect(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod instructions;
mod sockets;
mod start;
mod switch;
mod tcp;
mod throughput;

use std::{fs, thread, time::Duration};

use pinnace_e2e::{Bed, GUEST, TAP, cpu_seconds, status_field};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The size of the page that nginx ships with.
const PAGE_LEN: usize = 612;

fn main() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    match std::env::args().nth(1).as_deref() {
        Some("switch") => return switch::run(),
        Some("sockets") => return sockets::run(),
        Some("tcp") => return tcp::run(),
        _ => {}
    }
    let bed = Bed::new();
    bed.write("site/index.html", "x".repeat(PAGE_LEN));
    bed.write("site/pinnace.toml", "[http]\nheader_timeout = 3600\nkeep_alive_timeout = 3600\n");
    bed.ok("pinnace build site -o site.img");

    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model =
        cpus.lines().find_map(|line| line.strip_prefix("model name\t: ")).unwrap_or("unknown");
    let (cores, kernel) = (thread::available_parallelism().unwrap(), bed.ok("uname -r"));
    println!("{model}, {cores} cores, Linux {}, {}", kernel.trim(), bed.ok("nginx -v").trim());

    let modes: Vec<String> = std::env::args().skip(1).collect();
    let modes: Vec<&str> = modes.iter().map(String::as_str).collect();
    let report: serde_json::Value =
        serde_json::from_str(&bed.ok("pinnace inspect site.img --json")).unwrap();
    println!(
        "image without its site: {} KiB",
        report["sizes"]["unikernel"].as_u64().unwrap() >> 10
    );
    modes.iter().for_each(|mode| footprint(&bed, mode));
    start::compare(&bed, &modes);
    throughput::against_nginx(&bed);
    if modes.contains(&"kvm") {
        throughput::kvm_against_process(&bed);
    }
    let [one, many] = [1, 10_000].map(|connections| instructions::per_request(&bed, connections));
    println!(
        "guest instructions per request: {one} at 1 connection, {many} at 10000, ratio {:.2}",
        f64::from(many) / f64::from(one)
    );
}

/// The median and the range.
fn spread(values: impl Iterator<Item = f64>, decimals: usize) -> String {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let (least, middle, most) = (values[0], values[values.len() / 2], values[values.len() - 1]);
    format!("{middle:.decimals$} ({least:.decimals$} to {most:.decimals$})")
}

fn resident_mib(family: &[u32], field: &str) -> f64 {
    let resident =
        |&id| status_field(id, field).unwrap().trim_end_matches(" kB").parse::<f64>().unwrap();
    family.iter().map(resident).sum::<f64>() / 1024.0
}

fn footprint(bed: &Bed, mode: &str) {
    let server = bed.serve(&format!("site.img {TAP} --mode {mode}"));
    assert_eq!(bed.curl(GUEST).body.len(), PAGE_LEN);
    let (family, idle) = (server.family(), Duration::from_secs(10));
    let before = cpu_seconds(&family);
    thread::sleep(idle);
    let share = (cpu_seconds(&family) - before) / idle.as_secs_f64();
    let resident = resident_mib(&family, "VmRSS");
    println!(
        "idle in {mode} mode, all three processes: {resident:.1} MiB resident, {:.3}% of a CPU",
        share * 100.0
    );
}

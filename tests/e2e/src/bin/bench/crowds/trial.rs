//! Runs one load against one new server, and prints what came of it.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs, thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{
    Process, TIMEOUT, cpu_seconds,
    crowd::{Crowd, CrowdBed, Outcome, PAGE, Report, RunningCrowd, Server, Site},
    resident_mib,
};

use super::{
    Product,
    loads::{Course, Load},
    memory,
};
use crate::rounded;

/// How long a client of the crowd waits for a response.
const CROWD_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a probe waits for a response, and a scrape for the metrics.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a server has to serve again once its crowd has left.
const RECOVERY: Duration = Duration::from_secs(40);
const SECOND: Duration = Duration::from_secs(1);

struct Trial<'a> {
    load: &'a Load,
    product: Product,
    bed: &'a CrowdBed,
    server: &'a Server,
    ids: Vec<u32>,
    /// The server's resident MiB with the probes alone.
    idle_mib: f64,
    /// The share of a CPU that the server needs for the probes alone.
    idle_cpu: f64,
}

/// Returns whether the server serves again once the crowd has left.
pub fn run(load: &Load, product: Product, memory_mib: usize, always_counters: bool) -> bool {
    let clients = load.crowd.clients;
    let proxied = if load.crowd.paths[0].starts_with("/app/") { clients } else { 0 };
    let bed = CrowdBed::new(Site { key: load.crowd.tls.map(|_| load.key), proxied });
    load.link.inspect(|&rate| bed.limit_link(rate));
    let server = match product {
        Product::Nginx => start_nginx(load, &bed),
        Product::Pinnace => {
            println!("  Pinnace, --mem {memory_mib}");
            bed.start_pinnace(memory_mib)
        }
    };
    let probes = start_probes(load, &bed, &server);
    let trial = Trial::new(load, product, &bed, &server);
    probes.iter().for_each(|(_, probe)| probe.mark());

    let timeout = if matches!(load.course, Course::Arrivals) { TIMEOUT } else { CROWD_TIMEOUT };
    let (crowd, report, cost) = trial.drive(Crowd { timeout, ..load.crowd.clone() });
    let probes = Vec::from_iter(probes.iter().map(|(name, it)| (name, it.finish(PROBE_TIMEOUT))));
    let mut has_failed = print_report("crowd", &report, &load.expected);
    report
        .handshakes
        .iter()
        .for_each(|(agreed, count)| print_line("handshakes", format!("{count} on {agreed}")));
    for (name, report) in probes {
        // An ordinary request may be turned away wherever the crowd's may. A health check may not.
        let may_be_shed = !name.contains("health") && load.expected.contains(&Outcome::RetryLater);
        let expected = [Outcome::Completed, Outcome::RetryLater];
        has_failed |= print_report(name, &report, &expected[..=usize::from(may_be_shed)]);
    }
    if !server.is_alive() {
        print_line("FAILED", format!("the server has ended:\n{}", server.processes[0].text()));
        return false;
    }
    cost.iter().for_each(|(name, text)| print_line(name, text));
    trial.print_memory();
    if memory::pressures(&bed.host) + memory::pressures(&bed.remote) > 0 {
        print_line("warning", "the kernel ran short of memory for TCP, which limits this load");
    }
    if product == Product::Pinnace {
        match bed.metrics(PROBE_TIMEOUT.as_secs()) {
            Some(metrics) if has_failed || always_counters => trial.print_counters(&metrics),
            Some(_) => {}
            None => print_line("metrics", "FAILED: no answer"),
        }
    }
    drop(crowd);
    trial.recovers()
}

fn start_nginx(load: &Load, bed: &CrowdBed) -> Server {
    let server = bed.start_nginx(load.crowd.clients);
    print!("  nginx, workers: {}", server.processes.len());
    if let Some(len) = load.crowd.bytes_per_second.and(memory::send_buffer_for(load.crowd.clients))
    {
        let limits = format!("net.ipv4.tcp_wmem=4096 {} {len}", len.min(16 << 10));
        Process::start(bed.host.command("sysctl -w").arg(limits)).wait().assert(0, &[]);
        print!("; send buffers limited to {} KiB", len >> 10);
    }
    println!();
    server
}

fn start_probes(load: &Load, bed: &CrowdBed, server: &Server) -> Vec<(&'static str, RunningCrowd)> {
    let tls = load.crowd.tls;
    let probes = [
        Some(("keep-alive probe", Crowd { tls, ..Crowd::keep_alive_probe(load.probe_path) })),
        Some(("health probe", Crowd::health_probe())),
        tls.map(|offer| ("HTTPS health probe", Crowd::health_probe().offering(offer))),
    ];
    let start =
        |(name, probe)| (name, bed.start(server, Crowd { timeout: PROBE_TIMEOUT, ..probe }));
    probes.into_iter().flatten().map(start).collect()
}

impl<'a> Trial<'a> {
    /// Measures the server under the probes alone.
    fn new(load: &'a Load, product: Product, bed: &'a CrowdBed, server: &'a Server) -> Self {
        thread::sleep(SECOND / 2);
        let ids = server.ids();
        // This resets `VmHWM`, which would otherwise be that of packing the site.
        ids.iter().for_each(|id| fs::write(format!("/proc/{id}/clear_refs"), "5").unwrap());
        let before = cpu_seconds(&ids);
        thread::sleep(SECOND);
        let (idle_cpu, idle_mib) = (cpu_seconds(&ids) - before, resident_mib(&ids, "VmRSS"));
        Self { load, product, bed, server, ids, idle_mib, idle_cpu }
    }

    /// Runs the crowd's course. Returns the crowd, its report, and lines on what it cost.
    fn drive(&self, crowd: Crowd) -> (RunningCrowd, Report, Vec<(&'static str, String)>) {
        let (clients, start) = (crowd.clients as f64, self.sample());
        let crowd = self.bed.start(self.server, crowd);
        let mut upstream = self.bed.upstream_report();
        let (report, cpu) = match self.load.course {
            Course::Held(seconds) => {
                crowd.wait_for_responses();
                thread::sleep(SECOND);
                let (arrival, bytes) =
                    (self.micros_since(start) / clients, crowd.report().body_bytes);
                crowd.mark();
                upstream = self.bed.upstream_report();
                let held = self.sample();
                thread::sleep(Duration::from_secs(seconds));
                let (micros, report) = (self.micros_since(held), crowd.report());
                let client_seconds = clients * held.0.elapsed().as_secs_f64();
                let [arrival, holding, rate] = [
                    arrival,
                    micros / client_seconds,
                    (report.body_bytes - bytes) as f64 / client_seconds,
                ]
                .map(rounded);
                (
                    report,
                    format!(
                        "{arrival} µs a client to arrive, then {holding} µs a second, for {rate} bytes"
                    ),
                )
            }
            Course::Busy(_) | Course::Once => {
                if let Course::Busy(seconds) = self.load.course {
                    thread::sleep(Duration::from_secs(seconds));
                }
                let report = crowd.finish(CROWD_TIMEOUT);
                let completed = report.count(Outcome::Completed).max(1) as f64;
                (
                    report,
                    format!(
                        "{} µs a completed request",
                        rounded(self.micros_since(start) / completed)
                    ),
                )
            }
            Course::Arrivals => {
                crowd.wait_for_arrivals();
                (
                    crowd.report(),
                    format!("{} µs a client", rounded(self.micros_since(start) / clients)),
                )
            }
        };
        let [seconds, server, client] =
            [start.0.elapsed().as_secs_f64(), self.micros_since(start) / 1e6, crowd.cpu_seconds()]
                .map(rounded);
        let mut lines = vec![(
            "CPU",
            format!("{cpu}; in {seconds} s, the server took {server} s and the crowd {client} s"),
        )];
        let end = self.bed.upstream_report();
        if end.connections > 0 {
            let megabytes = rounded((end.sent_bytes - upstream.sent_bytes) as f64 / 1e6);
            lines.push((
                "upstream",
                format!(
                    "{} connections, {} requests still open, {megabytes} MB sent while measured",
                    end.connections, end.open_requests
                ),
            ));
        }
        (crowd, report, lines)
    }

    /// The time, and the server's CPU time. The latter is not a number once the server has ended.
    fn sample(&self) -> (Instant, f64) {
        (Instant::now(), if self.server.is_alive() { cpu_seconds(&self.ids) } else { f64::NAN })
    }

    /// The server's CPU time since a sample, without what the probes alone would have taken.
    fn micros_since(&self, (time, cpu): (Instant, f64)) -> f64 {
        1e6 * (self.sample().1 - cpu - self.idle_cpu * time.elapsed().as_secs_f64()).max(0.0)
    }

    fn print_memory(&self) {
        let [resident, peak] = ["VmRSS", "VmHWM"].map(|field| resident_mib(&self.ids, field));
        let (sockets, kernel) =
            if self.product == Product::Nginx { memory::sockets(&self.bed.host) } else { (0, 0.0) };
        // The clients of the other courses have left, so only the peak shows what they took.
        let are_open = matches!(self.load.course, Course::Held(_) | Course::Arrivals);
        let total = if are_open { resident + kernel } else { peak };
        let each = (total - self.idle_mib) * 1024.0 / self.load.crowd.clients as f64;
        let [total, resident, peak, kernel, idle, each] =
            [total, resident, peak, kernel, self.idle_mib, each].map(rounded);
        let detail = match (are_open, self.product) {
            (true, Product::Nginx) => {
                format!("({resident} resident, and {kernel} for {sockets} sockets)")
            }
            (true, Product::Pinnace) => format!("({peak} at its peak)"),
            (false, Product::Nginx) => "at its peak, without its sockets".into(),
            (false, Product::Pinnace) => "at its peak".into(),
        };
        print_line(
            "memory",
            format!("{total} MiB {detail}; {idle} idle; {each} KiB more for each client"),
        );
    }

    /// Prints every series that is not zero, apart from histograms, and what the TAP dropped.
    fn print_counters(&self, metrics: &BTreeMap<String, f64>) {
        for (name, value) in
            metrics.iter().filter(|(name, value)| **value != 0.0 && !name.contains("_seconds"))
        {
            print_line("", format!("{} {value}", name.trim_start_matches("pinnace_")));
        }
        let link: serde_json::Value =
            serde_json::from_str(&self.bed.host.run_ok("ip -j -s link show tap0")).unwrap();
        print_line(
            "",
            format!("frames that the TAP's queue dropped: {}", link[0]["stats64"]["tx"]["dropped"]),
        );
    }

    fn recovers(&self) -> bool {
        let start = Instant::now();
        let page = Crowd { tls: self.load.crowd.tls, timeout: SECOND, ..Crowd::new(1, PAGE) };
        while self.server.is_alive() && start.elapsed() < RECOVERY {
            if self
                .bed
                .start(self.server, page.clone())
                .finish(SECOND)
                .has_only(&[Outcome::Completed])
            {
                print_line(
                    "afterwards",
                    format!("it served a page within {:.1?}", start.elapsed()),
                );
                return true;
            }
        }
        print_line(
            "afterwards",
            format!("FAILED: it serves no page\n{}", self.server.processes[0].text()),
        );
        false
    }
}

/// Returns whether any request had an outcome that was not expected.
fn print_report(name: &str, report: &Report, expected: &[Outcome]) -> bool {
    let has_failed = !report.has_only(expected);
    let mut text = format!("{}{report}", if has_failed { "FAILED: " } else { "" });
    if let [Some(median), Some(p99), Some(worst)] = [50, 99, 100].map(|it| report.latency(it)) {
        let [median, p99, worst] = [median, p99, worst].map(|it| rounded(it.as_secs_f64() * 1e3));
        text += &format!("; median {median} ms, p99 {p99}, worst {worst}");
    }
    print_line(name, text);
    has_failed
}

fn print_line(name: &str, text: impl Display) {
    println!("    {name:19} {text}");
}

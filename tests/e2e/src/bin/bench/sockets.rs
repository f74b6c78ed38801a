//! The socket library's examples behind the switch, beside the same programs on the kernel's sockets.

use pinnace_e2e::{
    Process, built, cpu_seconds,
    switch::{Pair, SHARED},
};

use crate::{spread, throughput};

const ROUNDS: usize = 5;

/// A server, and the switch in front of it if it has one.
struct Service {
    processes: Vec<Process>,
    pair: Pair,
}

impl Service {
    /// `way` is the switch's uplink and the stack's further settings.
    fn start(example: &str, way: Option<(&str, &str)>) -> Self {
        let pair = Pair::new();
        let mut processes =
            Vec::from_iter(way.map(|(uplink, _)| pair.switch(&format!("--uplink {uplink}:eth0"))));
        if way.is_none_or(|(uplink, _)| uplink != "xdp") {
            pair.far.ok("ethtool -K eth0 tx on");
        }
        let program = built("release/examples")
            .join(format!("{example}{}", if way.is_some() { "" } else { "-on-kernel" }));
        let mut command = pair.host.command(&format!("{} 0.0.0.0:80", program.display()));
        command.env(
            "PINNACE_NET",
            format!("switch:switch.socket{}", way.map_or("", |(_, settings)| settings)),
        );
        processes.push_mut(Process::start(&mut command)).wait_for("Listening on");
        Self { processes, pair }
    }

    fn family(&self) -> Vec<u32> {
        self.processes.iter().flat_map(Process::family).collect()
    }

    /// What a client printed, and the server's CPU seconds meanwhile.
    fn load(&self, client: &str) -> (String, f64) {
        let family = self.family();
        let before = cpu_seconds(&family);
        (self.pair.far.run(client).text, cpu_seconds(&family) - before)
    }
}

/// Each round gives an amount per CPU-second and per second.
fn compare(
    title: &str,
    decimals: usize,
    services: &[(&str, Service)],
    round: impl Fn(&Service) -> [f64; 2],
) {
    let rounds: Vec<Vec<_>> =
        (0..ROUNDS).map(|_| services.iter().map(|(_, it)| round(it)).collect()).collect();
    println!("{title}, median and range of {ROUNDS} rounds:");
    for (index, (name, _)) in services.iter().enumerate() {
        let [by_cpu, by_clock] =
            [0, 1].map(|figure| spread(rounds.iter().map(|it| it[index][figure]), decimals));
        let ratio = spread(rounds.iter().map(|it| it[index][0] / it[0][0]), 2);
        println!("  {name:24} {by_cpu} per CPU-second, ratio {ratio}; {by_clock} per second");
    }
}

pub fn run() {
    let both = |example| {
        [
            ("kernel", Service::start(example, None)),
            ("library, AF_XDP", Service::start(example, Some(("xdp", "")))),
        ]
    };
    compare("short connections, `ab -c 32`", 0, &both("threads"), |service| {
        let (report, cpu) = service.load(&format!("ab -n 20000 -c 32 http://{SHARED}/"));
        assert!(report.contains("Failed requests:        0"), "{report}");
        let rate = report.split("Requests per second:").nth(1).unwrap().split_whitespace().next();
        [20_000.0 / cpu, rate.unwrap().parse().unwrap()]
    });
    compare("axum with keep-alive, `wrk -c 64`", 0, &both("axum"), |service| {
        throughput::round(
            &service.pair.far,
            &service.family(),
            &format!("wrk -t 1 -c 64 -d 4 http://{SHARED}/"),
        )
    });
    let ways = [
        ("kernel", None),
        ("library, with offloads", Some(("macvtap", ""))),
        ("library, without", Some(("macvtap", ",offloads=off"))),
    ];
    compare(
        "Gbit of one stream",
        1,
        &ways.map(|(name, way)| (name, Service::start("threads", way))),
        |service| {
            let (report, cpu) = service
                .load(&format!("curl -qs -m 3 -o /dev/null -w %{{size_download}} {SHARED}/zeroes"));
            let gigabits = 8e-9 * report.parse::<f64>().unwrap();
            [gigabits / cpu, gigabits / 3.0]
        },
    );
}

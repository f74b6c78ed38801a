//! The socket library's examples behind the switch, beside the same programs on the kernel's sockets.

use pinnace_e2e::{Process, switch::HostPair, target_path};

use crate::compare::{Side, compare};

/// A server, and the switch in front of it if it has one.
struct Service {
    processes: Vec<Process>,
    pair: HostPair,
}

impl Service {
    /// `way` is the switch's uplink and the stack's further settings.
    fn start(example: &str, way: Option<(&str, &str)>) -> Self {
        let pair = HostPair::new();
        let mut processes = Vec::from_iter(
            way.map(|(uplink, _)| pair.start_switch(&format!("--uplink {uplink}:eth0"))),
        );
        if way.is_none_or(|(uplink, _)| uplink != "xdp") {
            pair.remote.run_ok("ethtool -K eth0 tx on");
        }
        let program = target_path("release/examples")
            .join(format!("{example}{}", if way.is_some() { "" } else { "-on-kernel" }));
        let mut command = pair.host.command(&format!("{} 0.0.0.0:80", program.display()));
        command.env(
            "PINNACE_NET",
            format!("switch:switch.socket{}", way.map_or("", |(_, settings)| settings)),
        );
        processes.push_mut(Process::start(&mut command)).wait_for("Listening on");
        Self { processes, pair }
    }
}

fn sides<'a>(services: &'a [(&str, Service)]) -> Vec<Side<'a>> {
    let side = |(name, it): &'a (&str, Service)| {
        Side::new(name, &it.pair.remote, &Vec::from_iter(&it.processes), "192.0.2.2:80")
    };
    services.iter().map(side).collect()
}

pub fn run() {
    let both = |example| {
        [
            ("kernel", Service::start(example, None)),
            ("library", Service::start(example, Some(("xdp", "")))),
        ]
    };
    compare("a thread for each connection", "connections", &sides(&both("threads")), |it| {
        it.ab(20_000, "-c 32 http://ADDRESS/")
    });
    compare("axum keep-alive", "requests", &sides(&both("axum")), |it| {
        it.wrk(&["-c64", "http://ADDRESS/"])
    });
    let ways = [
        ("kernel", None),
        ("library", Some(("macvtap", ""))),
        ("library, offloads=off", Some(("macvtap", ",offloads=off"))),
    ];
    compare(
        "one stream",
        "Gbit",
        &sides(&ways.map(|(name, way)| (name, Service::start("threads", way)))),
        |it| {
            let report = it.bed.run(&format!(
                "curl -qs -m 3 -o /dev/null -w %{{size_download}} {}/zeroes",
                it.address
            ));
            8e-9 * report.text.parse::<f64>().unwrap()
        },
    );
}

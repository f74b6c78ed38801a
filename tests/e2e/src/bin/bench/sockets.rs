//! The socket library's examples behind the switch, beside the same programs on the kernel's sockets.

use pinnace_e2e::{Process, switch::HostPair, target_path};

use crate::compare::{Server, compare};

/// A server, and the switch in front of it if it has one.
struct Service {
    processes: Vec<Process>,
    pair: HostPair,
}

impl Service {
    /// `switch` is the switch's uplink and the stack's further settings.
    fn start(example: &str, switch: Option<(&str, &str)>) -> Self {
        let pair = HostPair::new();
        let mut processes = Vec::from_iter(
            switch.map(|(uplink, _)| pair.start_switch(&format!("--uplink {uplink}:eth0"))),
        );
        if switch.is_none_or(|(uplink, _)| uplink != "xdp") {
            pair.remote.run_ok("ethtool -K eth0 tx on");
        }
        let program = target_path("release/examples")
            .join(format!("{example}{}", if switch.is_some() { "" } else { "-on-kernel" }));
        let mut command = pair.host.command(&format!("{} 0.0.0.0:80", program.display()));
        command.env(
            "PINNACE_NET",
            format!("switch:switch.socket{}", switch.map_or("", |(_, settings)| settings)),
        );
        processes.push_mut(Process::start(&mut command)).wait_for("Listening on");
        Self { processes, pair }
    }
}

fn servers<'a>(services: &'a [(&str, Service)]) -> Vec<Server<'a>> {
    let server = |(name, it): &'a (&str, Service)| {
        Server::new(name, &it.pair.remote, &Vec::from_iter(&it.processes), "192.0.2.2:80")
    };
    services.iter().map(server).collect()
}

pub fn run() {
    let both = |example| {
        [
            ("kernel", Service::start(example, None)),
            ("library", Service::start(example, Some(("xdp", "")))),
        ]
    };
    compare("a thread for each connection", "connections", &servers(&both("threads")), |it| {
        it.ab(20_000, "-c 32 http://ADDRESS/")
    });
    compare("axum keep-alive", "requests", &servers(&both("axum")), |it| {
        it.wrk(&["-c64", "http://ADDRESS/"])
    });
    let setups = [
        ("kernel", None),
        ("library", Some(("macvtap", ""))),
        ("library, offloads=off", Some(("macvtap", ",offloads=off"))),
    ];
    compare(
        "one stream",
        "Gbit",
        &servers(&setups.map(|(name, switch)| (name, Service::start("threads", switch)))),
        |it| {
            let report = it.bed.run(&format!(
                "curl -qs -m 3 -o /dev/null -w %{{size_download}} {}/zeroes",
                it.address
            ));
            8e-9 * report.text.parse::<f64>().unwrap()
        },
    );
}

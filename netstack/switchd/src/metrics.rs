//! The exporter process, which asks the switch for its status and serves that to Prometheus.

use std::{collections::BTreeSet, io, net::SocketAddr, os::fd::AsFd, path::Path};

use pinnace_attach::{EndpointStatus, Status};
use pinnace_linux::Waiter;
use pinnace_metrics::exporter::Exporter;
use pinnace_metrics::{Exposition, Kind};
use pinnace_sandbox::{
    Child, allow,
    privileges::{self, CapabilitySet},
};

/// Forks the exporter. Returns the process, and the address at which it listens.
pub fn start(address: SocketAddr, socket: &Path) -> io::Result<(Child, SocketAddr)> {
    let exporter = Exporter::bind(address)?;
    let child = Child::fork(|| export(&exporter, socket).map_or(1, |()| 0))?;
    Ok((child, exporter.address()?))
}

fn export(exporter: &Exporter, socket: &Path) -> io::Result<()> {
    rustix::thread::set_name(c"pinnace-metrics")?;
    let (waiter, stderr) = (Waiter::new()?, io::stderr());
    waiter.watch(exporter, 0)?;
    pinnace_sandbox::close_all_except(&[stderr.as_fd(), waiter.as_fd(), exporter.as_fd()])?;
    // The process keeps its user ID, since only that user may open the switch's socket.
    privileges::keep_identity_and(CapabilitySet::empty())?;
    let base = pinnace_sandbox::base_policy(waiter.as_fd());
    pinnace_sandbox::confine([
        base,
        exporter.policy(),
        pinnace_sandbox::unix_client_policy(),
        allow! { SYS_read(); },
    ])?;
    loop {
        while exporter.answer(|| pinnace_attach::status(socket).ok().map(|it| render(&it).into())) {
        }
        waiter.wait(None, drop)?;
    }
}

fn render(Status { uplinks }: &Status) -> String {
    let mut text = Exposition::default();
    let mut family = text.family(
        "switch_uplink_events",
        Kind::Counter,
        "Frames of each uplink, and its link's drops.",
    );
    for uplink in uplinks {
        let is_event =
            |name: &str| !matches!(name, "link_queues" | "workers") && !name.starts_with("mode_");
        uplink.counters.iter().filter(|it| is_event(it.0)).for_each(|(event, &count)| {
            family.sample(&[("uplink", &uplink.name), ("event", event)], count)
        });
    }
    let mut family = text.family(
        "switch_dropped",
        Kind::Counter,
        "Frames that the switch or the kernel dropped.",
    );
    for uplink in uplinks {
        for (reason, &count) in &uplink.drops {
            family.sample(&[("uplink", &uplink.name), ("reason", reason)], count);
        }
    }
    let mut per_endpoint = |name, kind, help, value: fn(&EndpointStatus) -> u64| {
        let mut family = text.family(name, kind, help);
        for uplink in uplinks {
            // A process may have several endpoints of one name. They are summed, since a series
            // must not repeat.
            let key = |it: &EndpointStatus| (it.name.clone(), it.pid);
            for (name, pid) in uplink.endpoints.iter().map(key).collect::<BTreeSet<_>>() {
                let same_series =
                    uplink.endpoints.iter().filter(|it| it.name == name && it.pid == pid);
                let (sum, pid) = (
                    same_series.map(value).sum(),
                    pid.map(|it| it.to_string()).unwrap_or_default(),
                );
                family.sample(&[("uplink", &uplink.name), ("endpoint", &name), ("pid", &pid)], sum);
            }
        }
    };
    per_endpoint("switch_endpoint_flows", Kind::Gauge, "Flows of each endpoint.", |it| {
        it.report.flows as u64
    });
    per_endpoint(
        "switch_endpoint_sent_frames",
        Kind::Counter,
        "Frames from each endpoint.",
        |it| it.report.frames_from,
    );
    per_endpoint(
        "switch_endpoint_received_frames",
        Kind::Counter,
        "Frames to each endpoint.",
        |it| it.report.frames_to,
    );
    text.into()
}

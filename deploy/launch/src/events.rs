//! Prints the tender's events for the operator.

use std::fmt::Display;

use pinnace_image::Description;
use pinnace_tender::{Event, printable};

use crate::say;

/// Prints an event. The guest's output and addresses go to standard output, the rest to standard
/// error.
pub fn show(event: Event<'_>, Description { ports, metrics_port, .. }: &Description) {
    match event {
        Event::Console(line) => pinnace_output::log(line),
        Event::ErrorLog(line) => say!(stderr, "{line}"),
        Event::Serving(port, address) if Some(port) == *metrics_port => {
            show(Event::ServingMetrics(address), &Description::default())
        }
        Event::ServingMetrics(address) => say!(stdout, "Metrics at http://{address}/metrics"),
        Event::Reloaded => say!(stderr, "Reloaded the certificates"),
        Event::Replaced(name, hash) => say!(stderr, "Now serving {name}, hash {hash}"),
        Event::ReloadWaits => {
            say!(stderr, "The reload waits until one of the old guests has finished")
        }
        Event::Unchanged => say!(stderr, "Nothing has changed"),
        Event::ReloadFailed(why) => {
            say!(stderr, "error: the reload has failed, and the old image stays: {why}")
        }
        Event::ReplacedGuestCut(grace) => say!(
            stderr,
            "warning: the replaced guest had not finished after {} s, so its open connections were reset",
            grace.as_secs_f32()
        ),
        Event::Restarting(delay) => {
            say!(stderr, "Starting the guest again in {} s", delay.as_secs_f32())
        }
        Event::PortNotForwarded(port) if Some(port) == *metrics_port => say!(
            stderr,
            "note: the metrics port {port} is not forwarded to the guest; add --port tcp:{port}:ADDRESS for your Prometheus, or use --metrics"
        ),
        Event::Serving(port, address) => {
            let scheme = ports.iter().find(|it| it.number == port).map_or("tcp", |it| &it.scheme);
            say!(stdout, "Serving on {}://{address}", printable(scheme.as_bytes()));
        }
        Event::Forwarding(port, address) => {
            say!(stdout, "Forwarding tcp://{address} to the guest's port {port}")
        }
        Event::OffersAddress(device, address) => {
            let how = if address.addr().is_ipv4() { ", by DHCP or from its arguments" } else { "" };
            say!(stderr, "The guest must take {address} on {device}{how}")
        }
        Event::NeedsAddresses(device, [], _) => {
            say!(stderr, "The guest must ask for an address by DHCP on {device}")
        }
        Event::NeedsAddresses(device, addresses, []) => {
            say!(stderr, "The guest must take {} on {device}", list(addresses))
        }
        Event::NeedsAddresses(device, addresses, routers) => {
            say!(
                stderr,
                "The guest must take {} on {device}, and route through {}",
                list(addresses),
                list(routers)
            )
        }
        Event::Counter(name, value) => say!(stdout, "counter {name} {value}"),
        Event::AwaitingDhcp(name) => {
            say!(stderr, "Asking for an address by DHCP on {name}; for a fixed one, use --ip")
        }
        Event::NoHugePages(count) => say!(
            stderr,
            "warning: there are too few huge pages, so the NIC's memory is in 4 KiB pages, which is slower; add {count} to the sysctl vm.nr_hugepages"
        ),
        Event::NoLease(cause) => say!(
            stderr,
            "warning: cannot take a lease on the image file: {cause}; never write into it while it runs, or start as its owner on a local file system"
        ),
        Event::AddressLost(address) => {
            say!(stderr, "warning: the guest no longer has the address {address}")
        }
        Event::LinkDown(name) => say!(
            stderr,
            "warning: {name} is down, so nothing is served; bring it up with `sudo ip link set {name} up`"
        ),
        Event::LinkUp(name) => say!(stderr, "{name} is up"),
        Event::SwitchLost => {
            say!(stderr, "warning: the switch has gone, so nothing is served until it is back")
        }
        Event::SwitchRefused(why) | Event::Warning(why) => say!(stderr, "warning: {why}"),
        Event::SwitchBack => say!(stderr, "The switch is back"),
        Event::PortNotForwarded(port) => say!(
            stderr,
            "warning: the guest listens on port {port}, which is not forwarded to it; add --port tcp:{port}"
        ),
        Event::Draining => {
            say!(stderr, "Finishing open connections; signal again to close them at once")
        }
    }
}

fn list(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
}

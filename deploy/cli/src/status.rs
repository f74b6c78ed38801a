//! `pinnace status`.

use std::{fmt::Display, path::Path};

use jiff::Timestamp;
use pinnace_attach::{DEFAULT_SOCKET, EndpointStatus, UplinkStatus};
use pinnace_tender::{Mac, Running, Status, printable};

use crate::{Error, say};

/// The counters that say how an uplink works, and the words for each.
const MODES: [(&str, &str); 6] = [
    ("mode_xdp_native", "AF_XDP, native mode (in the driver)"),
    ("mode_xdp_generic", "AF_XDP, generic mode (in the kernel)"),
    ("mode_copy", "copies each frame"),
    ("mode_macvtap", "macvtap"),
    ("mode_tap", "TAP"),
    ("mode_vfio", "VFIO"),
];

pub fn run(socket: &Path, json: bool, confirm: bool) -> Result<(), Error> {
    if confirm {
        pinnace_attach::confirm(socket)?;
        say!(stderr, "Confirmed, so the switch keeps running");
    }
    // Where /proc is missing there is still the switch to show.
    let images = Running::all().unwrap_or_default();
    let uplinks = match pinnace_attach::status(socket) {
        Err(pinnace_attach::Error::Absent(_)) if socket == DEFAULT_SOCKET => {
            if images.is_empty() {
                return Err(Error::NothingRuns);
            }
            Vec::new()
        }
        status => status?.uplinks,
    };
    if json {
        let images = images.iter().map(|it| {
            let mut image = serde_json::json!(it.status);
            (image["pid"], image["uid"]) = (it.pid().into(), it.uid().into());
            image
        });
        say!(
            stdout,
            "{:#}",
            serde_json::json!({ "uplinks": uplinks, "images": Vec::from_iter(images) })
        );
    } else {
        uplinks.iter().for_each(show_uplink);
        images.iter().for_each(show_image);
    }
    Ok(())
}

fn show_image(image: &Running) {
    let Status { name, hash, path, guests, draining, reloads, failed_reloads, restarts, .. } =
        &image.status;
    let row =
        |label: &str, value: &str| say!(stdout, "  {label:10} {}", printable(value.as_bytes()));
    let name = printable(name.as_bytes());
    say!(stdout, "Image {name} (user {}, process {})", image.uid(), image.pid());
    path.iter().for_each(|path| row("source", path));
    row("hash", hash);
    let started =
        image.status.start_time.try_into().ok().and_then(|it| Timestamp::from_second(it).ok());
    row("started", &started.unwrap_or_default().to_string());
    image.status.previous_hash.iter().for_each(|hash| row("previous", hash));
    row("guests", &format!("{guests} serving, {draining} draining"));
    row(
        "history",
        &format!("{reloads} reloads, {failed_reloads} failed reloads, {restarts} restarts"),
    );
}

fn list(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// Lists the counters that are not zero.
fn counts<'a>(counters: impl IntoIterator<Item = (&'a String, &'a u64)>) -> String {
    list(
        counters
            .into_iter()
            .filter(|&(_, &value)| value > 0)
            .map(|(name, value)| format!("{name} {value}")),
    )
}

fn show_uplink(UplinkStatus { name, network, counters, drops, endpoints }: &UplinkStatus) {
    say!(stdout, "Uplink {name}, {}, MTU {}", Mac(network.mac), network.mtu);
    let modes = MODES.iter().filter(|(name, _)| counters.contains_key(*name));
    let (link_drops, counters): (Vec<_>, Vec<_>) = counters
        .iter()
        .filter(|(name, _)| !name.starts_with("mode_"))
        .partition(|(name, _)| name.starts_with("link_dropped_"));
    say!(stdout, "  kind       {}", list(modes.map(|(_, words)| words)));
    say!(stdout, "  addresses  {}", list(&network.addresses));
    say!(stdout, "  gateways   {}", list(&network.gateways));
    say!(stdout, "  counters   {}", counts(counters));
    say!(stdout, "  dropped    {}", counts(drops.iter().chain(link_drops)));
    for EndpointStatus { name, kind, uid, pid, report } in endpoints {
        let pid = pid.map(|pid| format!(", process {pid}")).unwrap_or_default();
        let group =
            report.group.as_ref().map(|group| format!(", group {group}")).unwrap_or_default();
        let worker = report.worker.map(|it| format!(", worker {it}")).unwrap_or_default();
        let leaving = if report.leaving { ", leaving" } else { "" };
        say!(
            stdout,
            "  {}",
            printable(
                format!("Endpoint {name} ({kind}, user {uid}{pid}{group}{worker}{leaving})")
                    .as_bytes()
            )
        );
        say!(stdout, "    addresses  {}", list(&report.addresses));
        say!(stdout, "    rules      {}", list(&report.rules));
        if !report.grants.is_empty() {
            say!(stdout, "    granted    {} at {}", list(&report.grants), network.alias);
        }
        say!(
            stdout,
            "    traffic    {} flows, {} frames from it, {} to it",
            report.flows,
            report.frames_from,
            report.frames_to
        );
    }
}

//! What `pinnace.toml` puts in front of a site: routes, the proxy, the log and metrics.
//!
//! These tests need a real peer or a real process. The rest are in `unikernels/web/tests/simulation`.

#![cfg(test)]

mod files;
mod local;
mod logs;
mod monitoring;
mod nginx;
mod proxy;
mod routing;
mod settings;
mod upstreams;
mod websocket;

use pinnace_e2e::{Process, TAP_FLAGS, Testbed};

/// Serves the bed's site on the TAP with these settings.
#[track_caller]
fn serve(bed: &Testbed, settings: &str, flags: &str) -> Process {
    bed.write("site/pinnace.toml", settings);
    bed.serve(&format!("site {TAP_FLAGS} {flags}"))
}

//! The `acme` suite: certificates from Pebble, with names from dnsmasq.

#![cfg(test)]

mod failures;
mod issuing;
mod no_tender;
mod systemd;

use std::{fs, path::PathBuf};

use pinnace_e2e::{
    Process, Testbed,
    acme::{Authority, SETTINGS},
};

/// A machine whose guest is on the TAP, and which is the authority too.
fn on_tap(bed: &Testbed) -> Authority<'_> {
    bed.write("site/pinnace.toml", SETTINGS);
    Authority::new(bed, "10.0.0.1", "10.0.0.2", bed)
}

fn serve_on_tap(bed: &Testbed, flags: &str) -> Process {
    bed.serve(&format!("site {} --dns 10.0.0.1 --state state {flags}", pinnace_e2e::TAP_FLAGS))
}

/// The blobs in the folder of `--state state`.
fn blobs(bed: &Testbed) -> Vec<PathBuf> {
    let paths = fs::read_dir(bed.path("state/v1")).unwrap().map(|it| it.unwrap().path());
    paths.filter(|it| !it.file_name().unwrap().as_encoded_bytes().starts_with(b".")).collect()
}

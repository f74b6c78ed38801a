//! The limits that the manual states, each at the limit and one past it, under a cap on memory.

#![cfg(test)]

mod boot;
mod flags;
mod guests;
mod http;
mod keys;
mod settings;
mod sites;
mod sockets;
mod switch;

use std::fmt::Display;

use pinnace_e2e::{Process, TAP_FLAGS, Testbed, target_path};

/// The MiB of writable memory that each of a command's processes may map, where a test names no other.
const CAP: u64 = 32;

/// The command line that runs `pinnace` under a cap of so many MiB. Its child processes inherit the cap.
fn within(mib: u64, arguments: impl Display) -> String {
    format!("prlimit --data={} {} {arguments}", mib << 20, target_path("release/pinnace").display())
}

/// The command line that runs `pinnace` under the default cap.
fn capped(arguments: impl Display) -> String {
    within(CAP, arguments)
}

/// Starts a command line, and waits until it serves.
#[track_caller]
fn serving(bed: &Testbed, line: &str) -> Process {
    let server = bed.start(line);
    server.wait_for("Serving on ");
    server
}

/// Serves `site` on the TAP with these settings, in the least memory that settings can name.
#[track_caller]
fn serve(bed: &Testbed, settings: &str, flags: &str) -> Process {
    bed.write("site/pinnace.toml", settings);
    serving(bed, &capped(format!("run site {TAP_FLAGS} --mem 8 {flags}")))
}

/// `text`, with its `~` replaced by as many letters as make it `len` bytes long.
fn padded(text: &str, len: usize) -> String {
    text.replace('~', &"a".repeat(len + 1 - text.len()))
}

fn raise_descriptor_limit(count: usize) {
    let limit = pinnace_e2e::raise_descriptor_limit();
    assert!(limit >= count, "this test cannot run: it needs {count} files");
}

#[test]
fn the_memory_cap_applies_to_a_guest_and_the_builder() {
    let bed = Testbed::new();
    serving(&bed, &capped("run site --mem 24")).stop().assert(0, &[]);
    bed.assert_fails(&capped("run site --mem 33"), 1, &["Cannot allocate memory", "smaller --mem"]);
    // A file of up to 32 MiB is held whole.
    bed.run_ok("truncate -s 32M site/large");
    bed.assert_fails(&capped("build site -o site.img"), 1, &["large", "out of memory"]);
    bed.run_ok(&within(48, "build site -o site.img"));
}

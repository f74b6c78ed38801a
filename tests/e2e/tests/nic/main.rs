//! The 82599 model under other people's drivers, and our images on that model.

#![cfg(test)]

mod bare_metal;
mod no_panic;
mod passthrough;
mod third_party_drivers;

use std::fs;

use pinnace_e2e::{Client, GUEST, Testbed, random_bytes};

/// Enough for every ring to wrap several times.
const LARGE_LEN: usize = 4 << 20;

/// Checks that each violation that the model printed contains one of `allowed`.
#[track_caller]
fn assert_only_violations(printed: &str, allowed: &[&str]) {
    let violations = printed.lines().filter(|line| line.starts_with("violation "));
    let unexpected: Vec<_> =
        violations.filter(|line| !allowed.iter().any(|words| line.contains(words))).collect();
    assert!(unexpected.is_empty(), "{unexpected:#?}");
}

/// Packs `site.img`, with a large file.
fn pack_site(bed: &Testbed) {
    bed.write("site/large.bin", random_bytes(LARGE_LEN));
    bed.run_ok("pinnace build site -o site.img");
}

/// Fetches that file with Linux's TCP, which checks each checksum that the NIC made.
#[track_caller]
fn download(bed: &Testbed, host: &str) {
    assert!(bed.curl(&format!("http://{host}/large.bin")).body == random_bytes(LARGE_LEN));
}

/// Pulls the cable in the middle of a download, and puts it back. `wait_for` waits for
/// the guest to print something.
fn flap_link(bed: &Testbed, wait_for: impl Fn(&str)) {
    let mut client = Client::connect((GUEST, 80));
    client.send("GET /large.bin HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n");
    client.read_head();
    bed.write("unplugged", "");
    wait_for("The link is down; check the cable");
    // The guest retransmits meanwhile, which stalls the NIC's queue.
    assert_ne!(bed.run(&format!("ping -c 1 -W 1.5 {GUEST}")).status, Some(0));
    fs::remove_file(bed.path("unplugged")).unwrap();
    assert!(client.read_to_end().unwrap() == random_bytes(LARGE_LEN));
}

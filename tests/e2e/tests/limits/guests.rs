//! What a guest of the user's own, and a Solo5 guest, can have.

use pinnace_e2e::{
    Output, Testbed,
    solo5::{self, BLOCK},
};

use crate::capped;

/// Runs a guest that allocates until it fails, and returns the last amount that it reported.
fn fill(name: &str) -> (Output, u32) {
    let bed = Testbed::new();
    bed.build_guest(name);
    let output = bed.run(&capped(format!("run {name}.img --mem 16")));
    let last = output.text.rsplit("took ").next().unwrap().split(' ').next().unwrap().parse();
    let last = last.unwrap_or_else(|_| panic!("{}", output.text));
    (output, last)
}

#[test]
fn a_guest_has_256_listeners_64_udp_sockets_and_no_more_memory_than_it_is_given() {
    let (output, mib) = fill("fill-heap");
    output.assert(101, &["after 256 listeners: too many", "after 64 UDP sockets: too many"]);
    output.assert(101, &["memory allocation of 1048576 bytes failed", "as with --mem"]);
    assert!(!output.text.contains("RUST_BACKTRACE"), "{}", output.text);
    assert!((12..16).contains(&mib), "{mib}");
}

#[test]
fn a_guests_stack_has_512_kib() {
    let (output, kib) = fill("fill-stack");
    output.assert(1, &["overflowed its stack"]);
    // The runtime's own frames lie above the task's.
    assert!((448..512).contains(&kib), "{kib}");
}

#[test]
fn a_solo5_guest_runs_at_each_limit_and_is_refused_past_it() {
    let bed = Testbed::new();
    solo5::write(&bed, "app.spt", &[("disk", BLOCK)]);
    bed.write("disk", vec![0; 65_536]);
    let run = |flags: &str| bed.run(&capped(format!("run app.spt --block:disk=disk {flags}")));
    let sectors = |size| format!("--mem=8 --block-sector-size:disk={size}");
    let words = |len: usize| format!("--mem=8 {}z", "a".repeat(len - 1));
    for (at, shown, past, status, why) in [
        ("--mem=2".into(), "memory 2 MiB", "--mem=1".into(), 1, "at least 2"),
        (sectors(512), "00, 02]", sectors(256), 1, "from 512 to 32768"),
        (sectors(32_768), "00, 80]", sectors(65_536), 2, "from 512 to 32768"),
        (words(8191), "az]", words(8192), 1, "at most 8191"),
    ] {
        run(&at).assert(0, &[shown]);
        run(&past).assert(status, &[why]);
    }
}

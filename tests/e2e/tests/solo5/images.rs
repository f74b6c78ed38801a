//! Images and flags that are wrong, and `pinnace inspect`.

use pinnace_e2e::solo5::{self, BLOCK, NET, note, set};
use serde_json::{Value, json};

use crate::bed;

#[test]
fn inspect_shows_the_manifest() {
    let bed = bed();
    solo5::write(&bed, "app.hvt", &[("service", NET), ("storage", BLOCK)]);
    bed.run("pinnace inspect app.hvt").assert(0, &["Solo5 hvt, ABI 2", "net device", "storage"]);
    let report: Value =
        serde_json::from_str(&bed.run_ok("pinnace inspect app.hvt --json")).unwrap();
    let devices = json!([{ "handle": 1, "name": "service", "type": "net" }, { "handle": 2, "name": "storage", "type": "block" }]);
    assert_eq!(report["solo5"], json!({ "target": "hvt", "abi": 2, "devices": devices }));
}

#[test]
fn what_is_wrong_with_an_image_is_named() {
    let bed = bed();
    solo5::write(&bed, "app.spt", &[("a", NET), ("b", NET)]);
    let good = bed.read("app.spt");
    let (abi, manifest) = (note(&good, "ABI1"), note(&good, "MFT1") + 4);
    let (entry, segment) =
        (|index: usize| manifest + 8 + 104 * index, |index: usize| 64 + 56 * index);
    for (at, word, why) in [
        (abi, 6, "Solo5 image for xen; build it for spt or hvt"),
        (abi, 99, "an unknown target"),
        (abi + 4, 1, "needs version 1 of Solo5's ABI"),
        (abi - 16, 4, "ABI note is cut short"),
        (manifest - 16, 0, "no Solo5 manifest"),
        (manifest - 20, u32::MAX, "no Solo5 manifest"),
        (manifest, 2, "not of version 1"),
        (manifest + 4, u32::MAX, "number of entries"),
        (entry(0) + 68, NET, "placeholder"),
        (entry(1) + 68, 3, "unknown type"),
        (entry(1), 0x1b, "letters and digits"),
        (entry(2), b'a'.into(), "a device twice"),
        (24, 0, "entry point"),
        (segment(0) + 4, 7, "writable and executable"),
        (segment(0) + 16, 0x11000, "below 1 MiB"),
        (segment(1) + 16, 0x10_0000, "overlaps"),
        (segment(1) + 32, 1 << 30, "cut short"),
        (segment(2) + 44, u32::MAX, "over 510 MiB"),
    ] {
        let mut image = good.clone();
        set(&mut image, at, word);
        bed.write("bad.spt", image);
        bed.assert_fails("pinnace run bad.spt", 1, &[why]);
    }
    bed.write("bad.spt", &good[..abi]);
    bed.assert_fails("pinnace inspect bad.spt", 1, &["cut short"]);
    bed.assert_fails("pinnace run app.spt --mode kvm", 1, &["Solo5 image for spt"]);
    bed.assert_fails(
        &format!("{} app.spt", bed.path("solo5-hvt").display()),
        1,
        &["run it with solo5-spt"],
    );
}

#[test]
fn what_is_wrong_with_the_flags_is_named() {
    let bed = bed();
    solo5::write(&bed, "app.spt", &[("service", NET), ("storage", BLOCK)]);
    solo5::write(&bed, "bare.hvt", &[]);
    bed.write("disk", [0; 1536]);
    let (net, disk) = ("--net:service=tap0", "--block:storage=disk");
    for (flags, status, why) in [
        (net.to_owned(), 1, "block device storage is not attached; add --block:storage=FILE"),
        (disk.to_owned(), 1, "net device service is not attached; add --net:service=IFACE"),
        (format!("{net} {disk} --net:storage=tap0"), 1, "declares no net device \"storage\""),
        (format!("{net} {net} {disk}"), 1, "service is given twice"),
        (format!("{net} {disk} --publish 8080:80"), 1, "but the image has 0;"),
        (format!("{disk} --net:service=tap9"), 1, "no network interface \"tap9\""),
        (format!("{disk} --net:service=@3"), 1, "descriptor 3"),
        (format!("{disk} --net vfio:0000:01:00.0"), 1, "--net switch"),
        (format!("{disk} --publish 8080:80 --ip 10.0.0.2/32"), 1, "room for two"),
        (format!("{disk} --net tap:tap0 --ip 10.0.0.2/24"), 2, "--ipv4="),
        (format!("{net} --block:storage=none"), 1, "cannot open \"none\""),
        (format!("{net} {disk} --block-sector-size:storage=1024"), 1, "1536 bytes"),
        (format!("{net} {disk} --block-sector-size:storage=768"), 1, "power of two"),
        (format!("{net} {disk} --mem=1"), 1, "at least 2"),
        (format!("{net} {disk} {}", "x".repeat(8192)), 1, "at most 8191"),
    ] {
        bed.assert_fails(&format!("pinnace run app.spt {flags}"), status, &[why]);
    }
    bed.run("pinnace run app.spt --net:service").assert(2, &["--net:service=tap0"]);
    bed.assert_fails("pinnace run bare.hvt --mem 4098", 1, &["at most 4096 MiB"]);
    bed.assert_fails(&format!("pinnace run site {net}"), 2, &["for a Solo5 image"]);
    bed.assert_fails("pinnace run site extra", 2, &["\"extra\""]);
}

//! What a site and an image may hold. The `deploy` suite tests the limit of 16 GiB.

use std::{fs, os::unix::fs::symlink};

use pinnace_e2e::{GUEST, TAP_FLAGS, Testbed};

use crate::{capped, serving, within};

/// A command line that is killed if it writes over 4 KiB to a file, so that a refusal which
/// comes after the work fails the test, however fast the machine is.
fn without_writing(line: &str) -> String {
    format!("prlimit --fsize=4096 {line}")
}

#[test]
fn a_site_has_a_million_files_and_folders() {
    let bed = Testbed::new();
    // Links are packed as copies, and are far quicker to make: 999 folders with 1,000 files each.
    (0..1000).for_each(|number| bed.write(format!("site/0/{number}"), ""));
    (1..999).for_each(|number| symlink("0", bed.path(format!("site/{number}"))).unwrap());
    let built = bed.run_ok(&within(512, "build site -o site.img"));
    assert!(built.contains("with 999001 files"), "{built}");
    let _server = serving(&bed, &capped(format!("run site.img {TAP_FLAGS} --mem 6")));
    assert_eq!(bed.curl(&format!("{GUEST}/998/999")).status, 200);
    bed.write("site/one-more", "");
    let line = without_writing(&within(512, "build site -o site.img"));
    bed.assert_fails(&line, 1, &["more than 1000000 files and folders", "split the site"]);
}

#[test]
fn text_is_compressed_up_to_32_mib_where_that_saves_64_bytes() {
    let bed = Testbed::new();
    bed.run_ok(&format!("truncate -s {} site/at.txt", 32 << 20));
    bed.run_ok(&format!("truncate -s {} site/past.txt", (32 << 20) + 1));
    let lengths = 64..100;
    lengths.clone().for_each(|len| bed.write(format!("site/{len}.txt"), "a".repeat(len)));
    bed.run_ok(&within(128, "build site -o site.img"));
    let _server = serving(&bed, &capped(format!("run site.img {TAP_FLAGS} --mem 6")));
    let compressed_len = |name: &str| {
        let response = bed.curl(&format!("-I -H Accept-Encoding:gzip {GUEST}/{name}.txt"));
        let len = response.header("content-length").parse::<usize>().unwrap();
        (response.header("content-encoding") == "gzip").then_some(len)
    };
    assert_eq!(["at", "past"].map(|it| compressed_len(it).is_some()), [true, false]);
    let savings = lengths.filter_map(|len| Some(len - compressed_len(&len.to_string())?));
    assert_eq!(savings.min(), Some(64));
}

#[test]
fn the_image_in_an_iso_has_1_gib_and_boots_with_40_mib_more() {
    let bed = Testbed::new();
    bed.write("site/large", "");
    bed.run_ok("pinnace build site -o site.img");
    let room = (1 << 30) - fs::metadata(bed.path("site.img")).unwrap().len();
    let line = capped("build site --format iso -o site.iso");
    for len in [room + 1, 15 << 30] {
        bed.run_ok(&format!("truncate -s {len} site/large"));
        bed.assert_fails(&without_writing(&line), 1, &["may have 1 GiB", "split the site"]);
    }
    bed.run_ok(&format!("truncate -s {room} site/large"));
    bed.run_ok(&line);
    bed.run_ok("xorriso -osirrox on -indev site.iso -extract /boot/pinnace.img largest.img");
    assert_eq!(fs::metadata(bed.path("largest.img")).unwrap().len(), 1 << 30);
    // By PVH, since GRUB would take minutes.
    let boot = |mib: u32| {
        let machine = format!("-M q35 -m {mib} -cpu max -kernel largest.img");
        bed.qemu(&machine, "virtio-net-pci", Some("ip=10.0.0.2/24"))
    };
    boot(1056).wait_for("give it at least 1064 MiB");
    let machine = boot(1064);
    machine.wait_for("Listening on TCP port 80");
    assert_eq!(bed.curl(&format!("-r -1 {GUEST}/large")).status_and_text(), (206, "\0"));
}

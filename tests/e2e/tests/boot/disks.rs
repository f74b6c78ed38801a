//! `--format raw` and `--format qcow2`.

use pinnace_e2e::OVMF;

use crate::harness::{assert_serves, bed};

const FLAGS: &str = "--ip 10.0.0.2/24 --append mtu=1400 --append on_fault=reboot";

#[test]
fn a_disk_passes_other_peoples_checks_is_reproducible_and_boots_on_bios_and_uefi() {
    let bed = bed();
    for (format, name) in [("raw", "site.raw"), ("raw", "again@@.raw"), ("qcow2", "site.qcow2")] {
        bed.run_ok(&format!("pinnace build site --format {format} -o {name} {FLAGS}"));
    }
    bed.run_ok("cmp site.raw again@@.raw");
    bed.run("qemu-img check site.qcow2").assert(0, &["No errors"]);
    bed.run("qemu-img compare site.raw site.qcow2").assert(0, &["identical"]);
    assert!(bed.read("site.qcow2").len() < 8 << 20);
    bed.run("sfdisk --verify site.raw").assert(0, &["No errors"]);
    bed.run("sfdisk --dump site.raw").assert(
        0,
        &[
            "type=21686148-6449-6E6F-744E-656564454649",
            "type=C12A7328-F81F-11D2-BA4B-00A0C93EC93B",
            "32768, type=8F3C1E52-7A0B-4D69-9B41-50696E6E6163",
        ],
    );
    bed.run_ok("mcopy -i site.raw@@2M ::boot/pinnace.img inside.img");
    bed.run_ok("cmp site.img inside.img");

    // An importer may make the disk larger.
    bed.run_ok("qemu-img resize site.qcow2 8G");
    for machine in [
        "-M pc -drive format=raw,file=site.raw".into(),
        format!("-M q35 {OVMF} -device VGA -drive if=virtio,file=site.qcow2"),
    ] {
        let guest =
            bed.qemu(&format!("{machine} -cpu max -m 256"), "virtio-net-pci,romfile=", None);
        assert_serves(&bed, &guest);
        assert!(!guest.text().contains("error"), "{}", guest.text());
    }
}

#[test]
fn words_that_grub_would_interpret_are_refused() {
    let bed = bed();
    for word in ["a';halt", "$root", "\"x\""] {
        bed.run(&format!("pinnace build site --format raw -o site.raw --append {word}"))
            .assert(2, &["--append"]);
    }
    bed.assert_fails("pinnace build site -o other.img --append mtu=1400", 2, &["raw and qcow2"]);
}

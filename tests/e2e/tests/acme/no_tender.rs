//! An image that boots by itself, in QEMU.

use pinnace_e2e::{Testbed, acme::SETTINGS};
use serde_json::json;

use crate::on_tap;

/// The size of the state partition, and of what follows it on the disk.
const STATE_LEN: usize = 16 << 20;
const AFTER_STATE: usize = 1 << 20;

#[test]
fn the_state_partition_of_a_virtio_disk_keeps_the_certificate_and_any_other_boot_warns() {
    let bed = Testbed::new();
    let mut authority = on_tap(&bed);
    authority.start(json!({}), &[]);
    bed.write("site/pinnace.toml", format!("[https]\ndomains = ['www.site.test']\n{SETTINGS}"));
    bed.run_ok(
        "pinnace build site --format raw -o site.raw --ip 10.0.0.2/24 --append dns=10.0.0.1",
    );
    bed.run_ok("pinnace build site -o site.img");
    let before = bed.read("site.raw");
    let (disk, arguments) =
        ("-drive if=none,id=disk,format=raw,file=site.raw", Some("ip=10.0.0.2/24 dns=10.0.0.1"));
    for (machine, nic, command_line, is_kept, orders) in [
        (
            format!("-M q35 {disk} -device virtio-blk-pci,drive=disk"),
            "virtio-net-pci",
            None,
            true,
            1,
        ),
        (
            format!(
                "-M pc -kernel site.img {disk} -device virtio-blk-pci,drive=disk,disable-modern=on"
            ),
            "e1000",
            arguments,
            true,
            1,
        ),
        (
            format!(
                "-M microvm,rtc=on -kernel site.img {disk} -device virtio-blk-device,drive=disk"
            ),
            "virtio-net-device",
            arguments,
            true,
            1,
        ),
        ("-M q35 -kernel site.img".into(), "virtio-net-pci", arguments, false, 2),
    ] {
        let (guest, orders_before) =
            (bed.qemu(&format!("-cpu max {machine}"), nic, command_line), authority.orders());
        authority.wait_for_https("www.site.test", "10.0.0.2:443");
        if orders > orders_before {
            guest.wait_for("Got a certificate");
        }
        assert_eq!(authority.orders(), orders);
        assert_eq!(
            guest.text().contains("every boot makes a new order"),
            !is_kept,
            "{}",
            guest.text()
        );
    }
    let (after, end) = (bed.read("site.raw"), before.len() - AFTER_STATE);
    let start = end - STATE_LEN;
    assert!(after[..start] == before[..start] && after[end..] == before[end..]);
}

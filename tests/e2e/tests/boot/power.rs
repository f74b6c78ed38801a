//! The power button.

use pinnace_e2e::{Client, GUEST};

use crate::harness::{MONITOR, STATIC_IP, assert_serves, bed, query_qemu_monitor, wait_until_off};

#[test]
fn the_power_button_lets_a_download_finish_and_then_switches_the_machine_off() {
    let bed = bed();
    for (machine, nic) in
        [("pc", "e1000"), ("q35", "virtio-net-pci"), ("microvm", "virtio-net-device")]
    {
        let guest = bed.qemu(
            &format!("-M {machine} -cpu max -kernel site.img {MONITOR} -no-shutdown"),
            nic,
            STATIC_IP,
        );
        assert_serves(&bed, &guest);
        let mut client = Client::connect((GUEST, 80));
        client.send("GET /large HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n");
        client.read_head();
        query_qemu_monitor(&bed, "system_powerdown");
        guest.wait_for("The power button was pressed");
        assert!(client.read_to_end().unwrap() == bed.read("site/large"));
        guest.wait_for("status 0, and the machine is switching off");
        wait_until_off(&bed);
    }
}

#[test]
fn the_power_button_also_switches_off_a_machine_that_has_halted() {
    let bed = bed();
    let guest =
        bed.qemu(&format!("-M q35 -kernel site.img {MONITOR} -no-shutdown"), "e1000", STATIC_IP);
    guest.wait_for("the machine is halted");
    query_qemu_monitor(&bed, "system_powerdown");
    wait_until_off(&bed);
}

#[test]
fn without_acpi_ctrl_alt_del_drains_and_resets_as_firecracker_expects() {
    let bed = bed();
    let machine =
        format!("-M pc,acpi=off -cpu max -kernel site.img {MONITOR} -no-reboot -no-shutdown");
    let guest = bed.qemu(&machine, "e1000", STATIC_IP);
    assert_serves(&bed, &guest);
    query_qemu_monitor(&bed, "sendkey ctrl-alt-delete");
    guest.wait_for("status 0, and the machine is switching off");
    wait_until_off(&bed);
}

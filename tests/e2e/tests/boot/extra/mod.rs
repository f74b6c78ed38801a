//! The `machines` suite: what needs the newer QEMU, a Linux VM or a long wait.

mod clocks;
mod vfio;

use pinnace_e2e::OVMF;

use crate::harness::{
    BOTH_VERSIONS, MONITOR, STATIC_IP, assert_nic_works, bed, query_qemu_monitor, wait_until_off,
};

#[test]
fn every_nic_works_in_x2apic_mode_on_the_newer_qemu() {
    let bed = bed();
    for nic in
        ["igb", "e1000e", "e1000", "virtio-net-pci", "virtio-net-pci,disable-modern=on,vectors=0"]
    {
        let guest = bed.new_qemu(
            &format!("-M q35 -cpu max -kernel site.img {MONITOR}"),
            nic,
            BOTH_VERSIONS,
        );
        assert_nic_works(&bed, &guest);
        assert!(guest.text().contains("x2APIC"), "{}", guest.text());
    }
}

#[test]
fn a_disk_works_with_each_firmware_chipset_and_default_nic() {
    let bed = bed();
    bed.run_ok("pinnace build site --format qcow2 -o site.qcow2 --ip 10.0.0.2/24 --ip fd00::2/64");
    // The last is how Proxmox attaches a disk.
    let disks = [
        "-drive file=site.qcow2",
        "-device virtio-scsi-pci -device scsi-hd,drive=d -drive if=none,id=d,file=site.qcow2",
    ];
    for firmware in ["", OVMF] {
        for (machine, nic, disk) in [
            ("pc", "e1000", disks[0]),
            ("q35", "e1000e", disks[0]),
            ("q35", "e1000", disks[1]),
            ("pc", "virtio-net-pci,vectors=0", disks[1]),
        ] {
            let flags = format!(
                "-M {machine} -cpu max -m 256 -vga std -usb {firmware} {disk} {MONITOR} -no-shutdown"
            );
            let guest = bed.qemu(&flags, &format!("{nic},romfile="), None);
            assert_nic_works(&bed, &guest);
            query_qemu_monitor(&bed, "system_powerdown");
            wait_until_off(&bed);
        }
    }
}

#[test]
fn after_a_fault_the_machine_reboots_only_if_the_command_line_says_so() {
    std::thread::scope(|scope| {
        for (machine, nic) in [
            ("pc", "e1000"),
            ("q35", "e1000e"),
            ("microvm", "virtio-net-device"),
            ("microvm,acpi=off", "virtio-net-device"),
        ] {
            scope.spawn(move || {
                let bed = bed();
                bed.build_guest("fill-stack");
                let flags = format!("-M {machine} -cpu max -kernel fill-stack.img");
                bed.qemu(&flags, nic, STATIC_IP).wait_for("the machine is halted");
                let guest = bed.qemu(&flags, nic, Some("ip=10.0.0.2/24 on_fault=reboot"));
                guest.wait_for("will reboot in 30 seconds");
                let start = std::time::Instant::now();
                // With -no-reboot, a reset ends QEMU.
                guest.wait().assert(0, &[]);
                assert!(start.elapsed().as_secs() >= 25);
            });
        }
    });
}

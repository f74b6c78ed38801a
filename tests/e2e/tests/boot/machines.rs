//! Machines that are unusual or lack something.

use std::os::unix::fs::PermissionsExt;

use pinnace_e2e::{GUEST, GUEST_MAC, Process};

use crate::harness::{MONITOR, STATIC_IP, assert_refuses, assert_serves, bed, query_qemu_monitor};

#[test]
fn dhcp_is_the_default_and_the_command_line_names_a_router() {
    let bed = bed();
    bed.run_ok("ip address add 192.0.2.9 dev lo");
    bed.write("dnsmasq.conf", "");
    let _dhcp = bed.start(&format!(
        "dnsmasq --no-daemon --conf-file=dnsmasq.conf --port=0 --no-ping --leasefile-ro --interface=tap0 \
         --dhcp-range=10.0.0.77,10.0.0.77 --dhcp-host={GUEST_MAC},10.0.0.77"
    ));
    for (line, address) in
        [(None, "10.0.0.77"), (Some("quiet ip=10.0.0.2/24 gateway=10.0.0.1"), GUEST)]
    {
        let guest = bed.qemu("-M q35 -cpu max -kernel site.img", "virtio-net-pci", line);
        guest.wait_for(&format!("Address {address}"));
        assert_eq!(
            bed.curl(&format!("--interface 192.0.2.9 {address}")).status_and_text(),
            (200, "home\n")
        );
    }
}

#[test]
fn a_nic_behind_bridges_and_memory_above_4_gib_are_found() {
    let bed = bed();
    let bridges = "-device pcie-root-port,id=rp,chassis=1 -device pcie-pci-bridge,id=bridge,bus=rp";
    // A BAR too large for the low hole makes the firmware put every 64-bit one above 4 GiB.
    let large_bar =
        "-object memory-backend-ram,id=big,size=8G,reserve=off -device ivshmem-plain,memdev=big";
    let ram = "-object memory-backend-ram,id=ram,size=5G,reserve=off";
    for nic in ["virtio-net-pci,bus=bridge,addr=3", "virtio-net-pci"] {
        let guest = bed.qemu(&format!("-M q35,memory-backend=ram -m 5G {ram} -cpu max -kernel site.img {bridges} {large_bar} {MONITOR}"), nic, STATIC_IP);
        assert_serves(&bed, &guest);
        let mebibytes: u32 = guest
            .text()
            .split(" MiB of memory")
            .next()
            .unwrap()
            .lines()
            .last()
            .unwrap()
            .parse()
            .unwrap();
        assert!(mebibytes > 5000);
        let listing = query_qemu_monitor(&bed, "info pci");
        let bar = listing
            .split("1af4:1000")
            .nth(1)
            .unwrap()
            .split("BAR4: 64 bit prefetchable memory at 0x")
            .nth(1)
            .unwrap();
        assert!(
            u64::from_str_radix(bar.split(' ').next().unwrap(), 16).unwrap() >= 1 << 32,
            "{listing}"
        );
    }
}

#[test]
fn without_entropy_it_refuses_and_virtio_rng_is_a_remedy() {
    let bed = bed();
    assert_refuses(
        &bed.qemu("-M q35 -kernel site.img", "virtio-net-pci", STATIC_IP),
        &["no source of entropy", "-cpu max", "virtio-rng-pci"],
    );
    for (machine, nic) in [
        ("-M q35 -device virtio-rng-pci", "virtio-net-pci"),
        ("-M pc -device virtio-rng-pci,disable-modern=on", "virtio-net-pci"),
        ("-M microvm -device virtio-rng-device", "virtio-net-device"),
    ] {
        assert_serves(&bed, &bed.qemu(&format!("{machine} -kernel site.img"), nic, STATIC_IP));
    }
}

#[test]
fn what_a_machine_lacks_is_named_with_its_remedy() {
    let bed = bed();
    for (machine, nic, line, words) in [
        (
            "-M q35",
            "rtl8139",
            STATIC_IP,
            &["no supported NIC", "10ec:8139 class 0200, a NIC", "00:00.0 8086:29c0"][..],
        ),
        ("-M q35", "virtio-net-pci", Some("nic=00:1f.7"), &["not there", GUEST_MAC, "at 00:01.0"]),
        ("-M q35 -m 34", "virtio-net-pci", STATIC_IP, &["does not fit", "at least 45 MiB"]),
        ("-M q35", "virtio-net-pci", Some("ip=10.0.0.2"), &["ip=10.0.0.2", "ADDRESS/PREFIX"]),
        (
            "-M microvm,acpi=off,auto-kernel-cmdline=off",
            "virtio-net-device",
            Some("virtio_mmio.device=512@0xfeb00e00:100"),
            &["interrupt line 100"],
        ),
        ("-M microvm,pit=off", "virtio-net-device", STATIC_IP, &["pit=on"]),
    ] {
        assert_refuses(
            &bed.qemu(&format!("{machine} -cpu max -kernel site.img"), nic, line),
            words,
        );
    }
    let guest = bed.qemu(
        "-M microvm,rtc=off -m 45 -cpu max -kernel site.img",
        "virtio-net-device",
        STATIC_IP,
    );
    assert_serves(&bed, &guest);
    assert!(guest.text().contains("rtc=on"));
}

#[test]
fn an_unsupported_processor_and_too_little_memory_for_grub_are_explained() {
    let bed = bed();
    for cpu in ["qemu32", "max,-nx", "max,-apic"] {
        let guest =
            bed.qemu(&format!("-M q35 -cpu {cpu} -kernel site.img"), "virtio-net-pci", STATIC_IP);
        assert!(guest.wait_for("error: the processor lacks").contains("-cpu max"));
    }
    bed.run_ok("pinnace build site --format iso -o site.iso");
    let guest = bed.qemu("-M pc -cpu max -m 32 -cdrom site.iso", "virtio-net-pci", None);
    guest.wait_for("the image could not be loaded");
}

#[test]
fn a_guest_needs_no_pit_beside_acpi_and_survives_a_non_maskable_interrupt() {
    let bed = bed();
    let guest = bed.qemu(
        &format!("-M q35,pit=off -cpu max -kernel site.img {MONITOR}"),
        "virtio-net-pci",
        STATIC_IP,
    );
    assert_serves(&bed, &guest);
    query_qemu_monitor(&bed, "nmi");
    assert_serves(&bed, &guest);
}

#[test]
fn an_iso_that_cannot_be_made_says_what_to_install_and_leaves_the_old_one() {
    let bed = bed();
    bed.write("site.iso", "old");
    bed.write("broken/grub-mkrescue", "#!/bin/sh\necho 'no mformat' >&2; exit 1\n");
    std::fs::set_permissions(bed.path("broken/grub-mkrescue"), PermissionsExt::from_mode(0o755))
        .unwrap();
    for (path, cause) in [("nowhere", "cannot run grub-mkrescue"), ("broken", "no mformat")] {
        let mut command = bed.command("pinnace build site --format iso -o site.iso");
        Process::start(command.env("PATH", bed.path(path)))
            .wait()
            .assert(1, &[cause, "grub-efi-amd64-bin"]);
    }
    assert_eq!(bed.read("site.iso"), b"old");
    bed.assert_fails(
        "pinnace build site -o site.img --ip 10.0.0.2/24",
        2,
        &["--format iso", "pinnace run"],
    );
}

#[test]
fn without_a_usable_dev_kvm_the_message_names_the_cause_and_process_mode() {
    let bed = bed();
    for (script, cause) in [("true", "No such file"), ("touch /dev/kvm", "not KVM's device")] {
        let mut command = bed.command("unshare --mount sh -c");
        command.arg(format!(
            "mount -t tmpfs none /dev && {script} && exec \"$0\" run site.img --mode kvm"
        ));
        let output =
            Process::start(command.arg(pinnace_e2e::target_path("release/pinnace"))).wait();
        output.assert(1, &["/dev/kvm", cause, "--mode process"]);
    }
}

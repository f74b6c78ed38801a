//! QEMU's NICs, and machines with several.

use pinnace_e2e::{GUEST_MAC, Process, eventually};

use crate::harness::{BOTH_VERSIONS, MONITOR, STATIC_IP, assert_nic_works, assert_serves, bed};

#[test]
fn qemus_default_machines_serve_with_no_flag_but_the_processor() {
    let bed = bed();
    for (flags, nic) in [("-M pc", "e1000 "), ("-M q35", "e1000e "), ("-M pc -nic", "virtio-net ")]
    {
        let forward = "user,restrict=on,hostfwd=tcp:127.0.0.1:8080-:80";
        let network = if flags.ends_with("-nic") {
            format!("{forward},model=virtio-net-pci")
        } else {
            format!("-nic {forward}")
        };
        let guest = bed.start(&format!("qemu-system-x86_64 -cpu max -kernel site.img -display none -serial stdio {flags} {network}"));
        guest.wait_for("Address 10.0.2.15");
        assert!(bed.curl("127.0.0.1:8080/large").body == bed.read("site/large"));
        assert!(guest.wait_for("NIC 0 is the").contains(nic), "{}", guest.text());
    }
}

#[test]
fn e1000_and_e1000e_carry_traffic_interrupt_and_follow_their_links() {
    let bed = bed();
    for (machine, nic) in [("pc", "e1000"), ("q35", "e1000-82545em"), ("q35", "e1000e")] {
        let guest = bed.qemu(
            &format!("-M {machine} -cpu max -kernel site.img {MONITOR}"),
            nic,
            BOTH_VERSIONS,
        );
        assert_nic_works(&bed, &guest);
    }
}

#[test]
fn virtio_works_with_either_pci_transport_and_either_kind_of_interrupt() {
    let bed = bed();
    for options in [
        "vectors=0",
        "disable-modern=on",
        "disable-modern=on,vectors=0,any_layout=off,rx_queue_size=1024",
    ] {
        let nic = format!("virtio-net-pci,{options}");
        assert_nic_works(
            &bed,
            &bed.qemu(&format!("-M pc -cpu max -kernel site.img {MONITOR}"), &nic, BOTH_VERSIONS),
        );
    }
}

#[test]
fn virtio_works_with_any_offloads_and_on_mmio() {
    let bed = bed();
    for (machine, nic, offloads) in [
        ("-M pc", "virtio-net-pci,disable-legacy=on", "checksum offload on, TSO on"),
        (
            "-M q35",
            "virtio-net-pci,csum=off,guest_csum=off,host_tso4=off",
            "checksum offload off, TSO off",
        ),
        ("-M q35", "virtio-net-pci,host_tso6=off,host_mtu=1300", "checksum offload on, TSO off"),
        ("-M microvm,acpi=off", "virtio-net-device", "checksum offload on, TSO on"),
        (
            "-M microvm -global virtio-mmio.force-legacy=false",
            "virtio-net-device",
            "checksum offload on, TSO on",
        ),
    ] {
        let guest = bed.qemu(&format!("{machine} -cpu max -kernel site.img"), nic, STATIC_IP);
        assert_serves(&bed, &guest);
        assert!(guest.text().contains(offloads), "{}", guest.text());
    }
}

#[test]
fn of_two_nics_the_one_with_a_default_route_is_taken_unless_the_command_line_names_one() {
    let bed = bed();
    bed.write("dnsmasq.conf", "");
    let _dhcp = bed.start(
        "dnsmasq --no-daemon --conf-file=dnsmasq.conf --port=0 --no-ping --leasefile-ro --interface=tap0 \
         --dhcp-range=10.0.0.2,10.0.0.2",
    );
    // This network leases an address, and has no router.
    let private =
        "-netdev user,id=private,restrict=on,ipv6=off -device virtio-net-pci,netdev=private,addr=3";
    let boot = |nic: &str, line| -> Process {
        bed.qemu(
            &format!("-M q35 -cpu max -kernel site.img {private}"),
            &format!("{nic},addr=4"),
            line,
        )
    };
    let by_mac = format!("ip=10.0.0.2/24 nic={GUEST_MAC}");
    for (nic, line) in [
        ("virtio-net-pci", None),
        ("e1000", Some("ip=10.0.0.2/24 gateway=10.0.0.1")),
        ("virtio-net-pci", Some(&*by_mac)),
        ("e1000e", Some("ip=10.0.0.2/24 nic=0000:00:04.0")),
        ("virtio-net-pci", Some("ip=10.0.0.2:::255.255.255.0::eth1:off")),
    ] {
        let guest = boot(nic, line);
        assert!(guest.wait_for("NIC 1 is the").contains(GUEST_MAC));
        assert_serves(&bed, &guest);
    }
    let guest = boot("virtio-net-pci", Some("nic=00:03.0"));
    eventually("the private lease", || guest.text().contains("Address 10.0.2.15").then_some(()));
}

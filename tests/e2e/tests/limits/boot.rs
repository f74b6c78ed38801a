//! Booting with no tender. The cap is the machine's memory.

use pinnace_e2e::{Client, GUEST, Testbed};

use crate::padded;

#[test]
fn the_command_line_has_4095_bytes_and_three_addresses_and_the_mtu_is_1500() {
    let bed = Testbed::new();
    bed.run_ok("pinnace build site -o site.img");
    bed.run_ok("ip link set tap0 mtu 1501");
    let boot = |line: &str| {
        let machine = "-M q35 -m 41 -cpu max -kernel site.img";
        bed.qemu(machine, "virtio-net-pci,host_mtu=1501", Some(line))
    };
    let three = "~ ip=10.0.0.4/24 ip=10.0.0.3/24 ip=10.0.0.2/24";
    for (line, words) in [
        (padded(three, 4096), "at most 4095 bytes"),
        (format!("{three} ip=10.0.0.5/24"), "ip=10.0.0.5/24"),
    ] {
        let machine = boot(&line);
        machine.wait_for("ended with status 1");
        assert!(machine.text().contains(words), "{}", machine.text());
    }
    let machine = boot(&padded(three, 4095));
    machine.wait_for("Listening on TCP port 80");
    let mut client = Client::connect((GUEST, 80));
    assert_eq!(client.get("/").status, 200);
    // What is left of a packet after IP's header, TCP's and the timestamps.
    let connection = bed.run_ok("ss -tiH");
    assert!(connection.contains(" mss:1448 "), "{connection}");
}

//! Leases from dnsmasq and from BusyBox's udhcpd.

use pinnace_e2e::{Process, Testbed};

use crate::{assert_routed, bridge, guest, join, mss, router};

fn dnsmasq(bed: &Testbed, flags: &str) -> Process {
    bed.write("dnsmasq.conf", "");
    let server = bed.start(&format!(
        "dnsmasq --no-daemon --conf-file=dnsmasq.conf --port=0 --no-ping --leasefile-ro {flags}"
    ));
    server.wait_for("IP range");
    server
}

fn udhcpd(bed: &Testbed, lines: &str) -> Process {
    bed.write("leases", "");
    bed.write("udhcpd.conf", format!("interface tap0\nstart 10.0.0.77\nend 10.0.0.77\nlease_file leases\npidfile pid\n{lines}"));
    let server = bed.start("udhcpd -f -a 10 udhcpd.conf");
    server.wait_for("started");
    server
}

#[test]
fn dnsmasqs_lone_addresses_classless_routes_and_mtu_are_used() {
    for (options, expected_mss) in [
        ("1,255.255.255.255", 1460),
        ("3 121,0.0.0.0/0,10.0.0.1 26,1400", 1360),
        ("1,255.255.255.255 3,10.0.0.99 121,10.0.0.1/32,0.0.0.0,0.0.0.0/0,10.0.0.1", 1460),
        ("3,10.0.0.99,10.0.0.1", 1460),
    ] {
        let bed = router();
        let options =
            String::from_iter(options.split(' ').map(|it| format!(" --dhcp-option={it}")));
        let _server =
            dnsmasq(&bed, &format!("--interface=tap0 --dhcp-range=10.0.0.77,10.0.0.77{options}"));
        let guest = guest(&bed, "");
        guest.wait_for("Serving on http://10.0.0.77");
        assert_routed(&bed, "10.0.0.77");
        assert_eq!(mss(&bed, "10.0.0.77"), expected_mss, "{options}");
    }
}

#[test]
fn udhcpds_lease_is_used_and_keeps_its_router_through_renewals_that_do_not_name_it() {
    let (bed, common) = (router(), "min_lease 6\nopt lease 6\nopt subnet 255.255.255.255\n");
    let server =
        udhcpd(&bed, &format!("{common}opt staticroutes 0.0.0.0/0 10.0.0.1\nopt mtu 1400\n"));
    let guest = guest(&bed, "");
    guest.wait_for("Serving on http://10.0.0.77");
    server.wait_for_count("sending ACK", 2);
    assert_routed(&bed, "10.0.0.77");
    drop(server);
    let server = dnsmasq(
        &bed,
        "--interface=tap0 --dhcp-range=10.0.0.77,10.0.0.77 --dhcp-authoritative --dhcp-option=3",
    );
    server.wait_for("DHCPACK");
    assert_routed(&bed, "10.0.0.77");
    assert_eq!(
        (mss(&bed, "10.0.0.77"), guest.text().contains("warning")),
        (1360, false),
        "{}",
        guest.text()
    );
}

#[test]
fn an_address_that_linux_has_is_declined_and_the_next_is_served() {
    let bed = router();
    bridge(&bed, "");
    let _owner = join(&bed, "owner", &["10.0.0.77/24"]);
    let server =
        dnsmasq(&bed, "--interface=br0 --dhcp-range=10.0.0.77,10.0.0.78 --dhcp-sequential-ip");
    let guest = guest(&bed, "");
    server.wait_for("DHCPDECLINE(br0) 10.0.0.77");
    guest.wait_for("10.0.0.77 is already in use by");
    guest.wait_for("Serving on http://10.0.0.78");
    assert_routed(&bed, "10.0.0.78");
}

//! IPv6 with radvd, a snooping bridge, and Linux's own checks.

use std::{net::TcpStream, thread, time::Duration};

use pinnace_e2e::{Process, Testbed};

use crate::{FAR, assert_routed, bridge, guest, join, mss, router, wait_until};

/// Starts radvd with the prefix 2001:db8::/64 and these further settings.
pub fn radvd(bed: &Testbed, interface: &str, settings: &str) -> Process {
    bed.write("radvd.conf", format!("interface {interface} {{ AdvSendAdvert on; MinRtrAdvInterval 3; MaxRtrAdvInterval 4; AdvDefaultLifetime 1800; {settings} prefix 2001:db8::/64 {{}}; }};"));
    let [config, pid] =
        ["radvd.conf", "radvd.pid"].map(|name| bed.path(name).display().to_string());
    let daemon = bed.start(&format!("radvd --nodaemon -m stderr -C {config} -p {pid}"));
    daemon.wait_for("started");
    daemon
}

#[test]
fn radvds_prefix_router_and_mtu_are_used() {
    let bed = router();
    bridge(&bed, "");
    bed.run_ok("ip address add 2001:db8::1/64 dev br0");
    let (_radvd, host) = (radvd(&bed, "br0", "AdvLinkMTU 1400;"), "[2001:db8::ff:fe00:2]");
    let guest = guest(&bed, "");
    guest.wait_for(&format!("Serving on http://{host}"));
    assert_routed(&bed, host);
    assert_eq!(mss(&bed, host), 1340);
}

#[test]
fn a_snooping_bridge_keeps_forwarding_solicitations_whichever_version_its_querier_speaks() {
    thread::scope(|scope| {
        for version in [1, 2] {
            scope.spawn(move || {
                let bed = router();
                // The times are in hundredths of a second.
                bridge(&bed, &format!(
                    "mcast_querier 1 mcast_mld_version {version} mcast_query_interval 100 mcast_query_response_interval 50 \
                     mcast_startup_query_interval 100 mcast_membership_interval 300"
                ));
                let client = join(&bed, "client", &["fd00::9/64"]);
                bed.run_ok("bridge link set dev tap0 mcast_flood off");
                let guest = guest(&bed, "--ip fd00::2/64");
                guest.wait_for("Serving on");
                // The group would time out twice meanwhile.
                thread::sleep(Duration::from_secs(8));
                wait_until(&bed, "bridge mdb show", "port tap0 grp ff02::1:ff00:2");
                assert_eq!(client.curl("[fd00::2]").status, 200);
            });
        }
    });
}

#[test]
fn linux_finds_our_address_taken_and_we_find_its() {
    let bed = router();
    let guest = guest(&bed, "--ip fd00::2/64 --ip fd00::1/64");
    guest.wait_for("fd00::1 is already in use by");
    bed.run_ok("ip address add fd00::2/64 dev tap0");
    wait_until(&bed, "ip address", "fd00::2/64 scope global dadfailed");
}

#[test]
fn long_pings_and_linuxs_extension_headers_are_answered() {
    let bed = router();
    let guest = guest(&bed, "--ip fd00::2/64 --ip 10.0.0.2/24");
    guest.wait_for_count("Serving on", 2);
    for (len, host) in
        [(1453, "fd00::2"), (65_000, "fd00::2"), (1473, "10.0.0.2"), (65_000, "10.0.0.2")]
    {
        bed.run_ok(&format!("ping -c 1 -w 20 -s {len} {host}"));
    }
    for option in [libc::IPV6_HOPOPTS, libc::IPV6_DSTOPTS] {
        let stream = TcpStream::connect("[fd00::2]:80").unwrap();
        pinnace_e2e::traffic::add_ipv6_padding(&stream, option);
        assert_eq!(pinnace_e2e::Client(std::io::BufReader::new(stream)).get("/").status, 200);
    }
}

#[test]
fn a_redirect_from_linux_is_followed() {
    let bed = router();
    bridge(&bed, "");
    let other = join(&bed, "other", &["fd00::9/64", "fe80::9/64"]);
    for line in [
        format!("ip address delete {} dev lo", FAR[1]),
        format!("ip route add {} via fe80::9 dev br0", FAR[1]),
    ] {
        bed.run_ok(&line);
    }
    let guest = guest(&bed, "--ip fd00::2/64 --gateway fe80::ff:fe00:1");
    guest.wait_for("Serving on");
    pinnace_e2e::eventually("a page that the first router has no part in", || {
        let before = bed.kernel_counter("Ip6OutForwDatagrams");
        assert_routed(&other, "[fd00::2]");
        (bed.kernel_counter("Ip6OutForwDatagrams") == before).then_some(())
    });
    assert!(bed.kernel_counter("Icmp6OutRedirects") > 0);
}

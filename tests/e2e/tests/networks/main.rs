//! A guest among other people's servers and routers: dnsmasq, udhcpd, radvd, keepalived, and Linux as a
//! router and a bridge.

#![cfg(test)]

mod dhcp;
mod failover;
mod ipv6;

use pinnace_e2e::{GUEST_MAC, Process, Testbed, eventually};

/// Clients beyond the router, whose addresses are on its loopback.
const FAR: [&str; 2] = ["192.0.2.9", "2001:db9::9"];

/// A testbed that is a router, with the clients [`FAR`] behind it.
fn router() -> Testbed {
    let bed = Testbed::new();
    FAR.iter().for_each(|client| drop(bed.run_ok(&format!("ip address add {client} dev lo"))));
    // Otherwise Linux answers ARP for its clients too, and asks from their addresses.
    bed.run_ok("sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 net.ipv6.conf.all.forwarding=1");
    bed
}

/// Starts a guest on the TAP.
fn guest(bed: &Testbed, flags: &str) -> Process {
    bed.start(&format!("pinnace run site --net tap:tap0 --mac {GUEST_MAC} {flags}"))
}

/// Checks that a client beyond the router gets a page from `host`.
#[track_caller]
fn assert_routed(bed: &Testbed, host: &str) {
    let client = FAR[usize::from(host.contains(':'))];
    assert_eq!(
        bed.curl(&format!("--interface {client} {host}")).status_and_text(),
        (200, "home\n")
    );
}

/// The MSS that the guest at `host` offers, as Linux reports it. Timestamps take 12 bytes of it.
fn mss(bed: &Testbed, host: &str) -> u32 {
    bed.enter();
    let _stream = std::net::TcpStream::connect(format!("{host}:80")).unwrap();
    let listed = bed.run_ok("ss -tinH state established");
    listed.split(" mss:").nth(1).unwrap().split(' ').next().unwrap().parse::<u32>().unwrap() + 12
}

/// Puts the TAP into a bridge, which takes over its addresses.
fn bridge(bed: &Testbed, options: &str) {
    bed.run_ok("ip address flush dev tap0");
    bed.run_ok(&format!("ip link add br0 address 02:00:00:00:00:01 type bridge {options}"));
    for line in [
        "ip link set tap0 master br0",
        "sysctl -w net.ipv6.conf.br0.accept_dad=0",
        "ip address add 10.0.0.1/24 dev br0",
        "ip address add fd00::1/64 dev br0",
        "ip link set br0 up",
    ] {
        bed.run_ok(line);
    }
}

/// Connects another machine to the bridge of `bed`, by its interface `eth0`.
fn join(bed: &Testbed, port: &str, addresses: &[&str]) -> Testbed {
    let other = router();
    other.run_ok("ip link delete tap0");
    bed.connect_veth((port, &[]), &other, ("eth0", addresses));
    bed.run_ok(&format!("ip link set {port} master br0"));
    other
}

/// Waits until `line` prints `words`.
#[track_caller]
fn wait_until(bed: &Testbed, line: &str, words: &str) {
    eventually(words, || bed.run(line).text.contains(words).then_some(()));
}

#[test]
fn a_fixed_lone_address_is_served_through_a_router_outside_its_prefix() {
    let bed = router();
    bed.run_ok("ip route add 203.0.113.9 dev tap0");
    bed.run_ok("ip route add 2001:db8::9 dev tap0");
    let guest = guest(
        &bed,
        "--ip 203.0.113.9/32 --gateway 10.0.0.1 --ip 2001:db8::9/128 --gateway fd00::1",
    );
    guest.wait_for_count("Serving on", 2);
    ["203.0.113.9", "[2001:db8::9]"].into_iter().for_each(|host| assert_routed(&bed, host));
    assert!(!guest.text().contains("warning"), "{}", guest.text());
}

#[test]
fn a_router_that_is_not_there_is_named_until_it_comes() {
    let bed = router();
    let guest = guest(&bed, "--ip 10.0.0.2/24 --gateway 10.0.0.254");
    guest.wait_for("cannot reach the router 10.0.0.254");
    bed.run_ok("ip address add 10.0.0.254/24 dev tap0");
    assert_routed(&bed, "10.0.0.2");
    guest.wait_for("The router 10.0.0.254 answers");
}

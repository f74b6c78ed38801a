//! Routers: where they are, which one is used, and what their advertisements change.

use pinnace_stack::{Config, Event};

use crate::{
    bed::mac,
    link::{
        ICMPV6, Link, OWN_LINK_LOCAL, TCP, address, arp, neighbour_advert, octets, packet, syn,
    },
};

const SLAAC: &str = "2001:db8::ff:fe00:1";
const CLIENT: &str = "2001:db9::9";
const ROUTERS: [(&str, u8); 2] = [("fe80::a", 10), ("fe80::b", 11)];

fn fixed(net: &str, gateway: &str) -> impl FnOnce(&mut Config) {
    move |config| {
        (config.addresses, config.gateways) = (vec![net.parse().unwrap()], vec![address(gateway)])
    }
}

fn prefix(text: &str, flags: u8, [valid, preferred]: [u32; 2]) -> Vec<u8> {
    [&[3, 4, 64, flags][..], &valid.to_be_bytes(), &preferred.to_be_bytes(), &[0; 4], &octets(text)]
        .concat()
}

fn advert((router, host): (&str, u8), flags: u8, lifetime: u16, options: &[u8]) -> Vec<u8> {
    let fixed =
        [&[134, 0, 0, 0, 64, flags][..], &lifetime.to_be_bytes(), &[0; 8], &[1, 1], &mac(host).0]
            .concat();
    packet(host, [router, "ff02::1"], ICMPV6, &[&fixed, options].concat())
}

/// A stack that has heard both routers advertise one prefix.
fn with_two_routers() -> Link {
    let mut link = Link::new(|config| config.addresses.clear(), &ROUTERS);
    for router in ROUTERS {
        link.send(advert(router, 0, 1800, &prefix("2001:db8::", 0xc0, [86_400; 2])));
    }
    link.run(3000);
    link
}

#[test]
fn a_router_outside_the_prefix_is_on_the_link() {
    for (net, router, client) in
        [("203.0.113.9/32", "10.0.0.254", "192.0.2.9"), ("2001:db8::9/128", "fd00::fe", CLIENT)]
    {
        let mut link = Link::new(fixed(net, router), &[(router, 254)]);
        assert_eq!(link.ping([client, net.split('/').next().unwrap()]), Some(254));
    }
}

#[test]
fn a_router_that_does_not_answer_is_reported_once_and_so_is_its_return() {
    let (mut link, router) =
        (Link::new(fixed("10.0.0.1/24", "10.0.0.254"), &[]), address("10.0.0.254"));
    link.run(100_000);
    assert_eq!(
        (link.events(), link.node.stack.has_default_route()),
        (vec![Event::RouterUnreachable(router)], false)
    );
    link.alive.push(("10.0.0.254", 254));
    link.run(35_000);
    assert_eq!(
        (link.events(), link.node.stack.has_default_route()),
        (vec![Event::RouterReachable(router)], true)
    );
}

#[test]
fn a_router_that_announces_a_new_mac_address_is_followed_at_once() {
    let (v4, v6) = (["192.0.2.9", "10.0.0.1"], [CLIENT, "fd00::1"]);
    for (net, router, announcement, ends) in [
        ("10.0.0.1/24", "10.0.0.254", arp(7, 1, ["10.0.0.254"; 2]), v4),
        ("10.0.0.1/32", "10.0.0.254", arp(7, 2, ["10.0.0.254"; 2]), v4),
        ("fd00::1/64", "fe80::a", neighbour_advert(7, ["fe80::a", "ff02::1"], 0xa0), v6),
    ] {
        let mut link = Link::new(fixed(net, router), &[(router, 254)]);
        assert_eq!(link.ping(ends), Some(254));
        link.send(announcement);
        assert_eq!(link.ping(ends), Some(7));
    }
}

#[test]
fn a_router_that_takes_a_new_mac_address_in_silence_is_found_without_a_warning() {
    let mut link = Link::new(fixed("10.0.0.1/24", "10.0.0.254"), &[("10.0.0.254", 254)]);
    link.run(10_000);
    link.alive[0].1 = 7;
    let seconds =
        (0..60).find(|_| (link.run(1000), link.ping(["192.0.2.9", "10.0.0.1"])).1 == Some(7));
    assert!(seconds.is_some() && link.events().is_empty());
}

#[test]
fn the_second_router_takes_over_within_seconds_of_a_client_that_gets_no_answer() {
    let mut link = with_two_routers();
    assert_eq!(link.ping([CLIENT, SLAAC]), Some(10));
    link.alive.remove(0);
    link.node.stack.tcp().listen(80, 1).unwrap();
    link.send(packet(11, [CLIENT, SLAAC], TCP, &syn()));
    link.run(7000);
    assert_eq!(link.ping([CLIENT, SLAAC]), Some(11));
}

#[test]
fn a_router_is_left_when_it_says_so_and_the_preferred_one_comes_first() {
    let no_router = neighbour_advert(10, ["fe80::a", "ff02::1"], 0x20);
    for message in [advert(ROUTERS[0], 0, 0, &[]), advert(ROUTERS[1], 0x08, 1800, &[]), no_router] {
        let mut link = with_two_routers();
        link.send(message);
        assert_eq!(link.ping([CLIENT, SLAAC]), Some(11));
    }
    let mut link = with_two_routers();
    link.run(1_800_000);
    assert_eq!(link.ping([CLIENT, SLAAC]), None);
}

#[test]
fn the_mtu_routes_and_name_servers_of_an_advertisement_are_used_while_they_last() {
    let mut link = with_two_routers();
    let route = [&[24, 2, 32, 0, 0, 0, 0, 60][..], &octets(CLIENT)[..8]].concat();
    let servers = [&[25, 3, 0, 0, 0, 0, 0, 60][..], &octets("2001:db8::53")].concat();
    link.send(advert(
        ROUTERS[1],
        0,
        1800,
        &[&[5, 1, 0, 0, 0, 0, 5, 0x78][..], &route, &servers].concat(),
    ));
    assert_eq!((link.mss([CLIENT, SLAAC]), link.ping([CLIENT, SLAAC])), (1340, Some(11)));
    assert_eq!(link.node.stack.name_servers(), [address("2001:db8::53")]);
    link.run(60_000);
    assert_eq!((link.ping([CLIENT, SLAAC]), link.node.stack.name_servers()), (Some(10), vec![]));
}

#[test]
fn a_deprecated_address_still_answers_and_starts_no_connection() {
    let mut link = with_two_routers();
    let options =
        [prefix("2001:db8::", 0xc0, [0; 2]), prefix("fd07::", 0x40, [86_400; 2])].concat();
    link.send(advert(ROUTERS[0], 0, 9000, &options));
    let source = link.node.stack.source_for((address(CLIENT), 80).into());
    assert_eq!((source, link.ping([CLIENT, SLAAC])), (Ok(address("fd07::ff:fe00:1")), Some(10)));
    // Neither prefix is on the link: one has ended, and the other never had the flag.
    assert_eq!([link.ping(["2001:db8::9", SLAAC]), link.ping(["fd07::9", SLAAC])], [Some(10); 2]);
    link.run(7_200_000);
    assert!(!link.has(SLAAC));
}

#[test]
fn only_the_router_in_use_may_redirect() {
    let mut link = with_two_routers();
    for ((router, host), expected) in [(ROUTERS[1], 10), (ROUTERS[0], 12)] {
        let message = [
            &[137, 0, 0, 0, 0, 0, 0, 0][..],
            &octets("fe80::c"),
            &octets(CLIENT),
            &[2, 1],
            &mac(12).0,
        ]
        .concat();
        link.send(packet(host, [router, SLAAC], ICMPV6, &message));
        assert_eq!(link.ping([CLIENT, SLAAC]), Some(expected));
    }
    // Nobody is there, so the redirect is forgotten.
    link.run(10_000);
    assert_eq!(link.ping([CLIENT, SLAAC]), Some(10));
}

#[test]
fn an_advertisement_from_beyond_the_link_or_with_an_empty_option_changes_nothing() {
    let options = prefix("2001:db8::", 0xc0, [86_400; 2]);
    let mut routed = advert(ROUTERS[0], 0, 1800, &options);
    routed[21] = 254;
    let empty = advert(ROUTERS[0], 0, 1800, &[&options[..], &[0; 8]].concat());
    for frame in [routed, empty, advert(("fd00::a", 10), 0, 1800, &options)] {
        let mut link = Link::new(|config| config.addresses.clear(), &ROUTERS);
        link.send(frame);
        assert!(!link.has(SLAAC) && link.has(OWN_LINK_LOCAL));
    }
}

#[test]
fn a_dead_routers_specific_route_yields_to_the_default_route() {
    let mut link = with_two_routers();
    let route = [&[24, 2, 32, 0, 0, 0, 9, 0][..], &octets(CLIENT)[..8]].concat();
    link.send(advert(ROUTERS[1], 0, 1800, &route));
    assert_eq!(link.ping([CLIENT, SLAAC]), Some(11));
    link.alive.remove(1);
    assert!((0..60).any(|_| (link.run(1000), link.ping([CLIENT, SLAAC])).1 == Some(10)));
}

#[test]
fn a_new_prefix_replaces_the_oldest_one_that_is_no_longer_advertised() {
    let mut link = Link::new(|config| config.addresses.clear(), &ROUTERS);
    for day in 1..=5 {
        link.send(advert(ROUTERS[0], 0, 1800, &prefix(&format!("fd0{day}::"), 0xc0, [600_000; 2])));
        link.run(2_000_000);
    }
    assert_eq!([1, 2, 5].map(|day| link.has(&format!("fd0{day}::ff:fe00:1"))), [false, true, true]);
}

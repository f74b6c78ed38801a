//! The address rules, at the edge of each range.

#![cfg(test)]

use std::net::IpAddr;

use ipnet::IpNet;
use pinnace_dma::Mac;
use pinnace_wire::address::*;

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

#[test]
fn unicast_includes_the_reserved_ipv4_range_and_no_special_address() {
    let unicast = "1.0.0.0 126.255.255.255 128.0.0.0 223.255.255.255 240.0.0.1 255.255.255.254 \
        ::2 fe80::1 feff::1 64:ff9b::ffff:1.2.3.4";
    unicast.split(' ').for_each(|text| assert!(is_unicast(ip(text)), "{text}"));
    let special = "0.0.0.0 0.255.255.255 127.0.0.1 224.0.0.0 239.255.255.255 255.255.255.255 \
        :: ::1 ff02::1 ::ffff:10.0.0.1";
    special.split(' ').for_each(|text| assert!(!is_unicast(ip(text)), "{text}"));
}

#[test]
fn an_interface_takes_any_unicast_address_but_its_subnets_broadcast() {
    for text in ["10.0.0.2/24", "10.0.0.0/24", "10.0.0.255/23", "10.0.0.255/31", "fd00::ff/120"] {
        assert_eq!(check_address(net(text)), Ok(()), "{text}");
    }
    for text in ["10.0.0.255/24", "10.0.0.3/30", "224.0.0.1/24", "127.0.0.1/8", "::/0"] {
        assert_eq!(check_address(net(text)), Err(AddressError), "{text}");
    }
    let subnets = ["10.0.0.0/24", "10.0.0.0/31", "10.0.0.1/24", "fd00::/64"];
    assert_eq!(subnets.map(net).map(is_subnet_address), [true, false, false, false]);
}

#[test]
fn a_gateway_is_another_host_and_the_only_one_of_its_version() {
    let addresses = ["10.0.0.2/24", "fe80::2/64"].map(net);
    for (gateway, earlier, expected) in [
        ("10.0.0.1", "fe80::1", Ok(())),
        ("fe80:1::1", "10.0.0.1", Ok(())),
        ("10.0.0.3", "10.0.0.1", Err(GatewayError::Duplicate)),
        ("224.0.0.1", "fe80::1", Err(GatewayError::NotUnicast)),
        ("fe80::2", "10.0.0.1", Err(GatewayError::OwnAddress)),
        ("10.0.1.1", "fe80::1", Ok(())),
    ] {
        assert_eq!(
            check_next_gateway(ip(gateway), &[ip(earlier)], &addresses),
            expected,
            "{gateway}"
        );
    }
    let lone = [net("203.0.113.9/32")];
    assert_eq!(check_next_gateway(ip("2001:db8::1"), &[], &lone), Err(GatewayError::NoAddress));
}

#[test]
fn only_a_lone_address_gets_a_stand_in_router() {
    assert_eq!(stand_in_router(net("10.0.0.4/32")), Some((net("10.0.0.4/31"), ip("10.0.0.5"))));
    assert_eq!(stand_in_router(net("fd00::5/128")), Some((net("fd00::5/127"), ip("fd00::4"))));
    assert_eq!(stand_in_router(net("10.0.0.4/31")), None);
}

#[test]
fn mac_and_ip_addresses_map_to_each_other() {
    assert_eq!(link_local(Mac([2, 1, 2, 3, 4, 5])), net("fe80::1:2ff:fe03:405/64"));
    assert_eq!(multicast_mac(ip("239.129.2.3")), Mac([1, 0, 0x5e, 1, 2, 3]));
    assert_eq!(multicast_mac(ip("ff02::1:ff02:304")), Mac([0x33, 0x33, 0xff, 2, 3, 4]));
}

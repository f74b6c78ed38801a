//! Address rules: which addresses are unicast, and what an interface may be configured with.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use pinnace_dma::Mac;

/// The most static addresses that an interface may have.
pub const MAX_STATIC_ADDRESSES: usize = 3;

/// The prefix of IPv6 link-local addresses.
pub const LINK_LOCAL_PREFIX: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0);

/// The IPv6 group of all nodes on a link.
pub const ALL_NODES: IpAddr = IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1));

/// The IPv4 group of all hosts on a link.
pub const ALL_HOSTS: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 1));

/// Why an interface cannot have an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("that cannot be one machine's address; choose a free one on the network")]
pub struct AddressError;

/// Why an address cannot be an interface's default gateway. Each message continues a sentence
/// that starts with the gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GatewayError {
    /// An earlier gateway has the same IP version.
    #[error("is a second router for its IP version; give one")]
    Duplicate,
    /// The gateway is not a unicast address.
    #[error("cannot be one machine's address; name the router")]
    NotUnicast,
    /// The gateway is one of the interface's addresses.
    #[error("is the interface's own address; name the router")]
    OwnAddress,
    /// The gateway is neither link-local nor in one of the interface's subnets.
    #[error("is not on the network of any address; give an address and prefix that include it")]
    OffLink,
    /// The interface has no address of the gateway's IP version.
    #[error("needs an address of the same IP version; give one")]
    NoAddress,
}

/// Whether `address` can belong to a single host on a network.
///
/// That excludes multicast, the limited broadcast, loopback, `0.0.0.0/8`, `::` and IPv4-mapped
/// IPv6 addresses. The reserved range `240.0.0.0/4` counts as unicast, because private and cloud
/// networks assign it.
#[inline(always)]
pub fn is_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => !matches!(v4.octets()[0], 0 | 127 | 224..240) && !v4.is_broadcast(),
        IpAddr::V6(v6) => {
            let bits = v6.to_bits();
            bits > 1 && bits >> 120 != 0xff && bits >> 32 != 0xffff
        }
    }
}

/// Whether `address` is an IPv6 link-local address, which is on-link whatever the subnets are.
pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
}

/// Whether `address` is the broadcast address of the IPv4 subnet `net`. A /31 or a /32 has
/// none (RFC 3021).
#[inline]
pub fn is_subnet_broadcast(address: IpAddr, net: &IpNet) -> bool {
    matches!(net, IpNet::V4(net) if net.prefix_len() < 31 && net.broadcast() == address)
}

/// Whether `net` names a whole IPv4 subnet and no host in it, as `10.0.0.0/24` does. Such an
/// address works, and a host may have one, but on a command line it is nearly always a mistake.
pub fn is_subnet_address(net: IpNet) -> bool {
    matches!(net, IpNet::V4(net) if net.prefix_len() < 31 && net.network() == net.addr())
}

/// Checks that an interface can have the address and prefix `net`.
pub fn check_address(net: IpNet) -> Result<(), AddressError> {
    let is_usable = is_unicast(net.addr()) && !is_subnet_broadcast(net.addr(), &net);
    if is_usable { Ok(()) } else { Err(AddressError) }
}

/// Checks that an interface with `addresses` can use `gateway`. [`GatewayError::OffLink`] is
/// returned only when nothing else is wrong, so a caller that can reach such a gateway may allow it.
pub fn check_gateway(gateway: IpAddr, addresses: &[IpNet]) -> Result<(), GatewayError> {
    if !is_unicast(gateway) {
        Err(GatewayError::NotUnicast)
    } else if addresses.iter().any(|net| net.addr() == gateway) {
        Err(GatewayError::OwnAddress)
    } else if is_link_local(gateway) || addresses.iter().any(|net| net.contains(&gateway)) {
        Ok(())
    } else {
        Err(GatewayError::OffLink)
    }
}

/// Checks that `gateway` can be added to an interface that has `addresses` and the gateways
/// `earlier`. An interface has at most one gateway for each IP version, and takes it to be on the
/// link whatever the prefixes are.
pub fn check_next_gateway(
    gateway: IpAddr,
    earlier: &[IpAddr],
    addresses: &[IpNet],
) -> Result<(), GatewayError> {
    if earlier.iter().any(|other| other.is_ipv4() == gateway.is_ipv4()) {
        return Err(GatewayError::Duplicate);
    }
    let has_address = addresses.iter().any(|net| net.addr().is_ipv4() == gateway.is_ipv4());
    match check_gateway(gateway, addresses) {
        Err(GatewayError::OffLink) if has_address => Ok(()),
        Err(GatewayError::OffLink) => Err(GatewayError::NoAddress),
        outcome => outcome,
    }
}

/// A two-address subnet and a gateway in it for `lone`, if that is a /32 or a /128.
///
/// A stack that accepts only an on-link gateway can have none for such an address. Behind the
/// switch it may use the returned subnet, with the other address as its gateway. The switch
/// resolves that address to the real router's MAC address.
pub fn stand_in_router(lone: IpNet) -> Option<(IpNet, IpAddr)> {
    let pair = IpNet::new(lone.addr(), lone.max_prefix_len() - 1)
        .ok()
        .filter(|_| lone.prefix_len() == lone.max_prefix_len())?;
    Some((pair, if pair.network() == lone.addr() { pair.broadcast() } else { pair.network() }))
}

/// An address on the subnet of `net` that a stack can use in place of a gateway outside it, and the
/// subnet to configure. It is the subnet's own address, or for a lone address the
/// [other of its pair](stand_in_router).
pub fn stand_in_gateway(net: IpNet) -> Option<(IpNet, IpAddr)> {
    let is_unused = net.prefix_len() + 1 < net.max_prefix_len() && net.network() != net.addr();
    stand_in_router(net).or(is_unused.then(|| (net, net.network())))
}

/// The IPv6 link-local address of the interface with this MAC address.
pub fn link_local(mac: Mac) -> IpNet {
    Ipv6Net::new_assert(with_eui64(LINK_LOCAL_PREFIX, mac), 64).into()
}

/// The first 64 bits of `prefix`, followed by the modified EUI-64 of a MAC address (RFC 4291).
pub fn with_eui64(prefix: Ipv6Addr, Mac([a, b, c, d, e, f]): Mac) -> Ipv6Addr {
    let mut octets = prefix.octets();
    octets[8..].copy_from_slice(&[a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
    octets.into()
}

/// The multicast group that gets the neighbour solicitations for `address` (RFC 4291, 2.7.1).
pub fn solicited_node(address: Ipv6Addr) -> IpAddr {
    Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff).into()
}

/// The unspecified address of the IP version that `address` has.
pub fn unspecified_like(address: IpAddr) -> IpAddr {
    if address.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}

/// The MAC address of a multicast group (RFC 1112 and 2464).
pub fn multicast_mac(group: IpAddr) -> Mac {
    let [.., a, b, c, d] = to_bits(group).to_be_bytes();
    Mac(if group.is_ipv6() { [0x33, 0x33, a, b, c, d] } else { [1, 0, 0x5e, b & 0x7f, c, d] })
}

/// An address of either version as one number. An IPv4 address gives its IPv4-mapped form.
#[inline(always)]
pub const fn to_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => 0xffff << 32 | v4.to_bits() as u128,
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

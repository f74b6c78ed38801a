//! The switch's view of a packet: addresses, 5-tuples, validation and rewriting.

pub mod ip;
pub mod rewrite;
pub mod transport;

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pinnace_dma::Mac;
use pinnace_wire::address;
use serde::{Deserialize, Serialize};

use crate::Protocol;

/// The offset of the IP header in a frame without a VLAN tag.
pub const IP_OFFSET: usize = 14;
pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const VLAN: u16 = 0x8100;
pub const IPV6: u16 = 0x86dd;

/// An IPv4 or IPv6 address as one number, which is quick to compare. IPv4 is in its mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "IpAddr", into = "IpAddr")]
pub struct PackedIp(pub u128);

impl PackedIp {
    #[inline]
    pub const fn v4(ip: Ipv4Addr) -> Self {
        Self(address::to_bits(IpAddr::V4(ip)))
    }

    #[inline]
    pub fn is_v4(self) -> bool {
        self.0 >> 32 == 0xffff
    }

    #[inline]
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from_bits(self.0).to_canonical()
    }

    /// Whether this is a multicast address or the limited broadcast.
    #[inline]
    pub fn is_multi_destination(self) -> bool {
        self.0 >> 120 == 0xff || self.0 >> 28 == 0xf_fffe || self == Self::v4(Ipv4Addr::BROADCAST)
    }

    /// Whether this is a unicast address, by [`address::is_unicast`].
    #[inline]
    pub fn is_unicast(self) -> bool {
        match u32::try_from(self.0 & 0xffff_ffff) {
            Ok(bits) if self.is_v4() => address::is_unicast(Ipv4Addr::from_bits(bits).into()),
            _ => address::is_unicast(Ipv6Addr::from_bits(self.0).into()),
        }
    }

    /// The destination MAC address for a multicast or broadcast address.
    pub fn multicast_mac(self) -> Mac {
        match self.ip() {
            group if group.is_ipv6() || group.is_multicast() => address::multicast_mac(group),
            _ => Mac::BROADCAST,
        }
    }
}

impl From<IpAddr> for PackedIp {
    #[inline(always)]
    fn from(ip: IpAddr) -> Self {
        Self(address::to_bits(ip))
    }
}

impl From<PackedIp> for IpAddr {
    fn from(address: PackedIp) -> Self {
        address.ip()
    }
}

/// A packet's addresses, ports and protocol. For an ICMP echo, the identifier is the requester's
/// port, and the other port is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FiveTuple {
    pub source: PackedIp,
    pub destination: PackedIp,
    pub source_port: u16,
    pub destination_port: u16,
    pub protocol: Protocol,
}

impl FiveTuple {
    /// The 5-tuple of a packet in the opposite direction.
    #[inline]
    pub fn reversed(&self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            source_port: self.destination_port,
            destination_port: self.source_port,
            protocol: self.protocol,
        }
    }
}

/// The index of a service, which is a protocol and a port, in a table of all services.
#[inline]
pub fn service(protocol: Protocol, port: u16) -> usize {
    match protocol {
        Protocol::TCP => port.into(),
        Protocol::UDP => 1 << 16 | usize::from(port),
        Protocol(number) => 2 << 16 | usize::from(number),
    }
}

/// The number of indices that [`service`] can return.
pub const SERVICE_COUNT: usize = 2 << 16 | 256;

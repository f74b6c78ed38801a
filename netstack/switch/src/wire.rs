//! What the switch reads in a frame, and how it changes one.

pub mod build;
pub mod ip;
pub mod rewrite;
pub mod transport;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pinnace_dma::Mac;

use crate::Protocol;

/// The Ethernet header without a tag, which is where IP starts.
pub const ETHERNET: usize = 14;
pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const VLAN: u16 = 0x8100;
pub const IPV6: u16 = 0x86dd;

/// An address of either version, as one number. IPv4 is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u128);

impl Address {
    #[inline]
    pub const fn v4(address: Ipv4Addr) -> Self {
        Self(0xffff << 32 | address.to_bits() as u128)
    }

    #[inline]
    pub fn is_v4(self) -> bool {
        self.0 >> 32 == 0xffff
    }

    #[inline]
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from_bits(self.0).to_canonical()
    }

    /// Whether it names many machines, by its form alone.
    #[inline]
    pub fn is_group(self) -> bool {
        self.0 >> 120 == 0xff || self.0 >> 28 == 0xf_fffe || self == Self::v4(Ipv4Addr::BROADCAST)
    }

    /// Whether it can be one machine's on a network.
    #[inline]
    pub fn is_unicast(self) -> bool {
        if self.is_v4() {
            !matches!(self.0 >> 24 & 0xff, 0 | 127 | 224..)
        } else {
            self.0 > 1 && !self.is_group()
        }
    }

    /// The Ethernet address of a group, or of everybody.
    pub fn group_mac(self) -> Mac {
        let [.., a, b, c, d] = self.0.to_be_bytes();
        match self.ip() {
            IpAddr::V6(_) => Mac([0x33, 0x33, a, b, c, d]),
            IpAddr::V4(v4) if v4.is_multicast() => Mac([1, 0, 0x5e, b & 0x7f, c, d]),
            IpAddr::V4(_) => Mac::BROADCAST,
        }
    }
}

impl From<IpAddr> for Address {
    #[inline]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self::v4(v4),
            IpAddr::V6(v6) => Self(v6.to_bits()),
        }
    }
}

/// A packet's two ends. An echo's identifier is the port of whoever asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tuple {
    pub source: Address,
    pub destination: Address,
    pub source_port: u16,
    pub destination_port: u16,
    pub protocol: Protocol,
}

impl Tuple {
    /// That of an answer.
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

/// The place of a protocol's port in a table of all of them.
#[inline]
pub fn service(protocol: Protocol, port: u16) -> usize {
    match protocol {
        Protocol::TCP => port.into(),
        Protocol::UDP => 1 << 16 | usize::from(port),
        Protocol(number) => 2 << 16 | usize::from(number),
    }
}

/// The length of such a table.
pub const SERVICES: usize = 2 << 16 | 256;

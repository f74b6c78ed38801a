//! The switch's policy on IP headers: no options but a router alert, and no IPv6 extension
//! headers but that and the fragment header.

use core::net::IpAddr;

use pinnace_dma::checksum;
pub use pinnace_wire::Fragment;
use pinnace_wire::{IpHeader, IpOptions};

use super::{IP_OFFSET, PackedIp};
use crate::{DropReason, Protocol};

/// The IPv6 extension headers: hop-by-hop, routing, fragment, "no next header", destination
/// options and mobility.
const EXTENSION_HEADERS: [u8; 6] = [0, 43, 44, 59, 60, 135];
/// The flag for more fragments, and the fragment offset, in the second word of an IPv4 header.
const FRAGMENT_BITS: u32 = 0x3fff;

/// An IP header that has passed the switch's checks. Offsets count from its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpInfo {
    pub source: PackedIp,
    pub destination: PackedIp,
    /// The transport protocol. ICMPv6 is given as ICMP.
    pub protocol: Protocol,
    pub hop_limit: u8,
    /// Whether the header has a router alert, which the switch allows only on IGMP and MLD.
    pub router_alert: bool,
    pub payload_start: usize,
    pub total_len: usize,
    pub fragment: Option<Fragment>,
}

impl IpInfo {
    /// Parses and checks a header. `total_len` may exceed `bytes`, as in an ICMP error's quote.
    #[inline(always)]
    pub fn parse(bytes: &[u8], v6: bool) -> Result<Self, DropReason> {
        if v6 { Self::v6(bytes) } else { Self::v4(bytes) }
    }

    /// A fast path for a whole IPv4 packet with no options. It gives `None` for any other
    /// header, right or wrong. Most of what it returns is constant, and the compiler makes use of that.
    #[inline(always)]
    pub fn ordinary(bytes: &[u8]) -> Option<Self> {
        let words: &[[u8; 4]; 5] = bytes.as_chunks().0.first_chunk()?;
        let [first, second, third, source, destination] = words.map(u32::from_be_bytes);
        let total_len = first as usize & 0xffff;
        let is_ordinary = first >> 24 == 0x45
            && total_len >= size_of_val(words)
            && second & FRAGMENT_BITS == 0
            && checksum::words(&words.map(u32::from_ne_bytes)) == u16::MAX;
        is_ordinary.then_some(Self {
            source: PackedIp::v4(source.into()),
            destination: PackedIp::v4(destination.into()),
            protocol: Protocol(third.to_be_bytes()[1]),
            hop_limit: third.to_be_bytes()[0],
            router_alert: false,
            payload_start: size_of_val(words),
            total_len,
            fragment: None,
        })
    }

    #[inline(always)]
    fn v4(bytes: &[u8]) -> Result<Self, DropReason> {
        let header = IpHeader::parse_v4(bytes)?;
        if header.options == IpOptions::Other || header.protocol == Protocol::ICMPV6 {
            return Err(DropReason::Unsupported);
        }
        Ok(Self::new(&header))
    }

    #[inline(always)]
    fn v6(bytes: &[u8]) -> Result<Self, DropReason> {
        let ip = Self::new(&IpHeader::parse_v6(bytes)?);
        // An IPv4-mapped address would pass for the IPv4 address in every table.
        if ip.source.is_v4() || ip.destination.is_v4() {
            return Err(DropReason::Malformed);
        }
        match ip.protocol {
            Protocol::ICMPV6 => Ok(Self { protocol: Protocol::ICMP, ..ip }),
            Protocol::ICMP | Protocol::IGMP => Err(DropReason::Unsupported),
            Protocol(number) if EXTENSION_HEADERS.contains(&number) => Err(DropReason::Unsupported),
            _ => Ok(ip),
        }
    }

    #[inline(always)]
    fn new(header: &IpHeader) -> Self {
        Self {
            source: header.source.into(),
            destination: header.destination.into(),
            protocol: header.protocol,
            hop_limit: header.hop_limit,
            router_alert: header.options == IpOptions::RouterAlert,
            payload_start: header.payload_start,
            total_len: header.total_len,
            fragment: header.fragment,
        }
    }

    /// The source and the destination.
    pub fn addresses(&self) -> [IpAddr; 2] {
        [self.source.ip(), self.destination.ip()]
    }

    /// The header and the payload of `frame`, in the form that the discovery parsers take.
    pub fn split<'a>(&self, frame: &'a [u8]) -> Result<(IpHeader, &'a [u8]), DropReason> {
        let packet = &frame[IP_OFFSET..];
        let parse = if self.is_v6() { IpHeader::parse_v6 } else { IpHeader::parse_v4 };
        Ok((parse(packet)?, &packet[self.payload_start..]))
    }

    #[inline]
    pub fn is_v6(&self) -> bool {
        !self.source.is_v4()
    }
}

#[cfg(test)]
mod tests {
    use smoltcp::wire::Ipv4Packet;

    use super::*;

    #[test]
    fn the_fast_path_takes_exactly_the_ordinary_headers_and_reads_them_alike() {
        for (at, byte, mends) in
            (0..20).flat_map(|at| (0..=255).flat_map(move |it| [(at, it, true), (at, it, false)]))
        {
            let mut bytes = [0; 64];
            bytes[..20].copy_from_slice(&[
                0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17, 0xf6, 0xa5, 192, 0, 2, 10, 192, 0, 2, 11,
            ]);
            bytes[at] = byte;
            if mends {
                Ipv4Packet::new_unchecked(&mut bytes).fill_checksum();
            }
            let is_ordinary = |it: &IpInfo| it.payload_start == 20 && it.fragment.is_none();
            assert_eq!(
                IpInfo::ordinary(&bytes).filter(|it| it.protocol != Protocol::ICMPV6),
                IpInfo::parse(&bytes, false).ok().filter(is_ordinary),
                "{at} {byte}"
            );
        }
    }
}

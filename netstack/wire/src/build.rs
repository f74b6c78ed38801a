//! Builds the control frames that the stack and the switch send. The caller fills in their MAC
//! addresses.

use core::net::IpAddr;

use pinnace_dma::{Packet, Pool, checksum};
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{ETHERNET_HEADER_LEN, IPV4_HEADER_LEN, IpProtocol, IpRepr, Ipv4Packet},
};

use crate::{Protocol, ip::V4_ROUTER_ALERT};

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
/// A hop-by-hop header with only a router alert, in front of an ICMPv6 message.
const V6_ROUTER_ALERT: [u8; 8] = [58, 0, 5, 2, 0, 0, 1, 0];

/// The header fields of an IP packet to build. Both addresses have the same IP version.
#[derive(Clone, Copy, Debug)]
pub struct IpBuilder {
    /// The source address.
    pub source: IpAddr,
    /// The destination address.
    pub destination: IpAddr,
    /// TCP, UDP, IGMP or ICMP, which stands for ICMPv6 too.
    pub protocol: Protocol,
    /// The time to live, or the hop limit. A packet with a limit of 1 is taken to be IGMP or MLD,
    /// and gets a router alert.
    pub hop_limit: u8,
}

/// Builds a frame whose payload is `parts`, concatenated. `None` if `pool` has no buffer for it.
pub fn build_frame(pool: &Pool, ethertype: u16, parts: &[&[u8]]) -> Option<Packet> {
    let len = ETHERNET_HEADER_LEN + parts.iter().map(|part| part.len()).sum::<usize>();
    let mut frame = pool.take(len)?;
    frame[12..ETHERNET_HEADER_LEN].copy_from_slice(&ethertype.to_be_bytes());
    let mut rest = &mut frame[ETHERNET_HEADER_LEN..];
    for part in parts {
        rest.split_off_mut(..part.len())?.copy_from_slice(part);
    }
    Some(frame)
}

impl IpBuilder {
    /// Builds a frame from a transport header and a body, and fills in the transport checksum.
    /// `None` if `pool` has no buffer for it.
    pub fn build(self, pool: &Pool, head: &[u8], body: &[u8]) -> Option<Packet> {
        let (v4, len) = (self.source.is_ipv4(), head.len() + body.len());
        let (next, alert) = match (v4, self.hop_limit, self.protocol) {
            (true, 1, Protocol(number)) => (number.into(), &V4_ROUTER_ALERT[..]),
            (false, 1, _) => (IpProtocol::HopByHop, &V6_ROUTER_ALERT[..]),
            (false, _, Protocol::ICMP) => (IpProtocol::Icmpv6, &[][..]),
            (.., Protocol(number)) => (number.into(), &[][..]),
        };
        let (source, destination) = (self.source.into(), self.destination.into());
        let header = IpRepr::new(source, destination, next, alert.len() + len, self.hop_limit);
        let mut bytes = [0; 40];
        header.emit(&mut bytes[..], &ChecksumCapabilities::ignored());
        let parts = [&bytes[..header.header_len()], alert, head, body];
        let mut frame = build_frame(pool, if v4 { IPV4 } else { IPV6 }, &parts)?;
        if v4 {
            let mut header = Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
            header.set_header_len(u8::try_from(IPV4_HEADER_LEN + alert.len()).ok()?);
            header.fill_checksum();
        }
        let start = frame.len() - len;
        fill_checksum(&mut frame[start..], [self.source, self.destination], self.protocol);
        Some(frame)
    }
}

/// The sum of a transport message and its pseudo-header, which is all ones if the message's checksum
/// is right. ICMP and IGMP over IPv4 have no pseudo-header.
pub fn transport_sum(message: &[u8], addresses: [IpAddr; 2], protocol: Protocol) -> u16 {
    let Protocol(number) = match protocol {
        Protocol::ICMP | Protocol::IGMP if addresses[0].is_ipv4() => {
            return checksum::data(message);
        }
        Protocol::ICMP => Protocol::ICMPV6,
        other => other,
    };
    let pseudo = checksum::pseudo_header(addresses, number, message.len());
    checksum::combine(&[pseudo, checksum::data(message)])
}

/// Computes the checksum of a TCP, UDP, ICMP or IGMP message from scratch, and stores it.
pub fn fill_checksum(message: &mut [u8], addresses: [IpAddr; 2], protocol: Protocol) {
    let field = match protocol {
        Protocol::TCP => 16..18,
        Protocol::UDP => 6..8,
        _ => 2..4,
    };
    message[field.clone()].fill(0);
    let sum = match !transport_sum(message, addresses, protocol) {
        // In UDP, zero would mean that there is no checksum.
        0 if protocol == Protocol::UDP => u16::MAX,
        sum => sum,
    };
    message[field].copy_from_slice(&sum.to_be_bytes());
}

//! Classifies a received frame by the part of the stack that handles it.

use core::{
    net::{IpAddr, Ipv4Addr},
    ops::Range,
};

use pinnace_dma::Mac;
use pinnace_wire::{IpHeader, IpOptions, Protocol};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol,
    Icmpv6Message, IpProtocol,
};

use crate::{DropReason, egress::AddressPair};

/// A frame's destination MAC address and its classification.
pub struct ParsedFrame {
    pub destination: Mac,
    pub kind: FrameKind,
}

/// What a received frame holds.
pub enum FrameKind {
    /// An unfragmented TCP segment, and its byte range in the frame.
    Tcp(AddressPair, Range<usize>),
    /// An ARP or neighbour discovery message, with its sender's address.
    Neighbour(IpAddr),
    /// An ARP probe (RFC 5227), with its sender and the address in question. smoltcp ignores these.
    Probe(Mac, Ipv4Addr),
    RouterAdvert,
    /// Any other IP packet. The protocol is `None` for a fragment or after IPv6 options.
    Other(AddressPair, Option<IpProtocol>),
}

/// Checks a frame's Ethernet and IP headers, and classifies it.
#[inline]
pub fn parse(frame: &[u8]) -> Result<ParsedFrame, DropReason> {
    let frame = EthernetFrame::new_checked(frame)?;
    let kind = match frame.ethertype() {
        EthernetProtocol::Ipv4 => ipv4(frame.payload(), ETHERNET_HEADER_LEN)?,
        EthernetProtocol::Ipv6 => ipv6(frame.payload(), ETHERNET_HEADER_LEN)?,
        EthernetProtocol::Arp => match ArpRepr::parse(&ArpPacket::new_checked(frame.payload())?)? {
            ArpRepr::EthernetIpv4 {
                operation: ArpOperation::Request,
                source_hardware_addr,
                source_protocol_addr: Ipv4Addr::UNSPECIFIED,
                target_protocol_addr,
                ..
            } => FrameKind::Probe(Mac(source_hardware_addr.0), target_protocol_addr),
            ArpRepr::EthernetIpv4 { source_protocol_addr, .. } => {
                FrameKind::Neighbour(source_protocol_addr.into())
            }
            _ => return Err(DropReason::UnknownProtocol),
        },
        EthernetProtocol::Unknown(_) => return Err(DropReason::UnknownProtocol),
    };
    Ok(ParsedFrame { destination: Mac(frame.dst_addr().0), kind })
}

/// Room for Ethernet, IPv6 and the longest TCP header.
pub const MAX_TCP_HEADERS_LEN: usize = 128;

/// Splits a TCP segment to `mac` into its header, taken from `head`, and its payload, taken from
/// `frame`. `head` is a copy of the start of `frame`, and nothing else is parsed.
///
/// `None` for any other frame, including a malformed one, a fragment and one with IP options.
#[inline]
pub fn split_tcp<'a>(
    head: &'a [u8],
    frame: &'a [u8],
    mac: Mac,
) -> Option<(AddressPair, &'a [u8], &'a [u8])> {
    let ethernet = EthernetFrame::new_checked(head).ok().filter(|it| it.dst_addr().0 == mac.0)?;
    let packet = ethernet.payload();
    let ip = match ethernet.ethertype() {
        EthernetProtocol::Ipv4 => IpHeader::parse_v4(packet).ok()?,
        EthernetProtocol::Ipv6 => IpHeader::parse_v6(packet).ok()?,
        _ => return None,
    };
    if ip.protocol != Protocol::TCP || ip.fragment.is_some() || ip.options != IpOptions::None {
        return None;
    }
    let segment = packet.get(ip.payload_start..)?;
    // The data offset, in words, is the upper half of this byte.
    let header_len = usize::from(segment.get(12)? >> 4) * 4;
    let payload = ip.payload_start + header_len..ip.total_len;
    let payload = frame.get(ETHERNET_HEADER_LEN..)?.get(payload)?;
    Some((AddressPair::of(&ip), segment.get(..header_len)?, payload))
}

/// Classifies an IPv4 packet that starts `offset` bytes into its buffer.
#[inline]
pub fn ipv4(packet: &[u8], offset: usize) -> Result<FrameKind, DropReason> {
    let header = IpHeader::parse_v4(packet)?;
    header.payload(packet)?;
    Ok(by_protocol(&header, offset))
}

#[inline]
fn ipv6(packet: &[u8], offset: usize) -> Result<FrameKind, DropReason> {
    let header = IpHeader::parse_v6(packet)?;
    let payload = header.payload(packet)?;
    let message = payload.first().filter(|_| header.protocol == Protocol::ICMPV6);
    let has_options = header.options != IpOptions::None;
    let message = message.copied().map(Icmpv6Message::from);
    // Hosts put hop-by-hop options only on MLD messages, which go to multicast groups. smoltcp
    // would take a unicast one for a query about a group, and panic.
    if (has_options || message == Some(Icmpv6Message::MldQuery))
        && !header.destination.is_multicast()
    {
        return Err(DropReason::UnknownProtocol);
    }
    Ok(match message {
        _ if has_options || header.fragment.is_some() => {
            FrameKind::Other(AddressPair::of(&header), None)
        }
        Some(Icmpv6Message::RouterAdvert) => FrameKind::RouterAdvert,
        Some(Icmpv6Message::NeighborSolicit | Icmpv6Message::NeighborAdvert) => {
            FrameKind::Neighbour(header.source)
        }
        _ => by_protocol(&header, offset),
    })
}

#[inline(always)]
fn by_protocol(header: &IpHeader, offset: usize) -> FrameKind {
    let ips = AddressPair::of(header);
    match header.protocol {
        _ if header.fragment.is_some() => FrameKind::Other(ips, None),
        Protocol::TCP => {
            FrameKind::Tcp(ips, offset + header.payload_start..offset + header.total_len)
        }
        Protocol(number) => FrameKind::Other(ips, Some(number.into())),
    }
}

//! Parses the Ethernet and IP headers of a received frame.

use pinnace_dma::Mac;
use pinnace_wire::{IpHeader, IpOptions, Protocol};
use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol};

use crate::{DropReason, egress::AddressPair};

/// What a received frame holds.
pub enum FrameKind<'a> {
    /// An unfragmented TCP segment to our MAC address.
    Tcp(AddressPair, &'a [u8]),
    /// An ARP message.
    Arp(&'a [u8]),
    /// Any other IP packet.
    Ip(&'a [u8]),
}

/// Checks that a frame is for `mac` or for a group, and classifies it.
#[inline]
pub fn parse(frame: &[u8], mac: Mac) -> Result<FrameKind<'_>, DropReason> {
    let frame = EthernetFrame::new_checked(frame)?;
    let (destination, packet) = (Mac(frame.dst_addr().0), frame.payload());
    let header = match frame.ethertype() {
        _ if destination != mac && !destination.is_multicast() => return Err(DropReason::NotForUs),
        EthernetProtocol::Ipv4 => IpHeader::parse_v4(packet)?,
        EthernetProtocol::Ipv6 => IpHeader::parse_v6(packet)?,
        EthernetProtocol::Arp => return Ok(FrameKind::Arp(packet)),
        EthernetProtocol::Unknown(_) => return Err(DropReason::UnknownProtocol),
    };
    let payload = header.payload(packet)?;
    Ok(match header.protocol {
        Protocol::TCP if header.fragment.is_none() && destination == mac => {
            FrameKind::Tcp(AddressPair::of(&header), payload)
        }
        _ => FrameKind::Ip(packet),
    })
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

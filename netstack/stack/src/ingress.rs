//! Sorts a received frame by which part of the stack wants it.

use core::{
    net::{IpAddr, Ipv4Addr},
    ops::Range,
};

use pinnace_dma::{Mac, checksum};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol,
    Icmpv6Message, IpProtocol, Ipv4Packet, Ipv6Packet,
};

use crate::{DropReason, egress::Path};

pub struct Parsed {
    pub destination: Mac,
    pub kind: Kind,
}

pub enum Kind {
    /// A whole TCP segment, and where it is in the frame.
    Tcp(Path, Range<usize>),
    /// ARP or neighbour discovery, from this address.
    Neighbour(IpAddr),
    /// This station asks whether an address is taken (RFC 5227). smoltcp ignores that.
    Probe(Mac, Ipv4Addr),
    RouterAdvert,
    /// Anything else in IP, with its protocol unless it is a fragment.
    Other(Path, Option<IpProtocol>),
}

impl From<smoltcp::wire::Error> for DropReason {
    fn from(_: smoltcp::wire::Error) -> Self {
        Self::Malformed
    }
}

#[inline]
pub fn parse(frame: &[u8]) -> Result<Parsed, DropReason> {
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
            } => Kind::Probe(Mac(source_hardware_addr.0), target_protocol_addr),
            ArpRepr::EthernetIpv4 { source_protocol_addr, .. } => {
                Kind::Neighbour(source_protocol_addr.into())
            }
            _ => return Err(DropReason::UnknownProtocol),
        },
        EthernetProtocol::Unknown(_) => return Err(DropReason::UnknownProtocol),
    };
    Ok(Parsed { destination: Mac(frame.dst_addr().0), kind })
}

/// Sorts an IPv4 packet that is `offset` bytes into its buffer.
#[inline]
pub fn ipv4(bytes: &[u8], offset: usize) -> Result<Kind, DropReason> {
    let packet = Ipv4Packet::new_checked(bytes)?;
    if packet.version() != 4 || packet.header_len() < 20 {
        return Err(DropReason::Malformed);
    }
    if checksum::data(&bytes[..packet.header_len().into()]) != u16::MAX {
        return Err(DropReason::BadChecksum);
    }
    let path = Path { source: packet.src_addr().into(), destination: packet.dst_addr().into() };
    Ok(match packet.next_header() {
        _ if packet.more_frags() || packet.frag_offset() != 0 => Kind::Other(path, None),
        IpProtocol::Tcp => Kind::Tcp(
            path,
            offset + usize::from(packet.header_len())..offset + usize::from(packet.total_len()),
        ),
        protocol => Kind::Other(path, Some(protocol)),
    })
}

#[inline]
fn ipv6(bytes: &[u8], offset: usize) -> Result<Kind, DropReason> {
    let packet = Ipv6Packet::new_checked(bytes)?;
    if packet.version() != 6 {
        return Err(DropReason::Malformed);
    }
    let path = Path { source: packet.src_addr().into(), destination: packet.dst_addr().into() };
    let message = packet.payload().first().copied().map(Icmpv6Message::from);
    Ok(match (packet.next_header(), message) {
        (IpProtocol::Tcp, _) => {
            Kind::Tcp(path, offset + packet.header_len()..offset + packet.total_len())
        }
        (IpProtocol::Icmpv6, Some(Icmpv6Message::RouterAdvert)) => Kind::RouterAdvert,
        (
            IpProtocol::Icmpv6,
            Some(Icmpv6Message::NeighborSolicit | Icmpv6Message::NeighborAdvert),
        ) => Kind::Neighbour(path.source),
        // Hosts put hop-by-hop options only on multicast listener messages, which go to groups.
        // smoltcp would take one that is sent to an address for a query about a group, and panic.
        (IpProtocol::HopByHop, _) | (IpProtocol::Icmpv6, Some(Icmpv6Message::MldQuery))
            if !path.destination.is_multicast() =>
        {
            return Err(DropReason::UnknownProtocol);
        }
        (protocol, _) => Kind::Other(path, Some(protocol)),
    })
}

//! Reads the ICMP errors that concern a socket (RFC 792, 1191 and 4443).

use core::net::{IpAddr, SocketAddr};

use pinnace_wire::{IpHeader, Protocol};
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, Icmpv4Message, Icmpv4Packet, Icmpv6Message, Icmpv6Packet,
};

const ICMP_HEADER_LEN: usize = 8;
const PORT_UNREACHABLE: u8 = 3;
const FRAGMENTATION_NEEDED: u8 = 4;
const PORT_UNREACHABLE_V6: u8 = 4;

/// An ICMP error about a segment or datagram that this stack sent.
pub struct IcmpError {
    pub protocol: Protocol,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// The quoted sequence number, if the protocol is TCP.
    pub seq: u32,
    /// The path MTU, if the error is "fragmentation needed" or "packet too big".
    pub mtu: Option<u16>,
    /// Whether the error is "port unreachable".
    pub is_port_unreachable: bool,
}

impl IcmpError {
    /// Parses a frame that holds a whole ICMP message. Returns `None` for any other kind of
    /// message.
    pub fn parse(frame: &[u8], ipv6: bool) -> Option<Self> {
        let packet = frame.get(ETHERNET_HEADER_LEN..)?;
        if ipv6 { Self::ipv6(packet) } else { Self::ipv4(packet) }
    }

    fn ipv4(packet: &[u8]) -> Option<Self> {
        let bytes = IpHeader::parse_v4(packet).ok()?.payload(packet).ok()?;
        let (&[.., high, low], quoted) = bytes.split_first_chunk::<ICMP_HEADER_LEN>()?;
        let message = Icmpv4Packet::new_unchecked(bytes);
        if message.msg_type() != Icmpv4Message::DstUnreachable || !message.verify_checksum() {
            return None;
        }
        let mtu =
            (message.msg_code() == FRAGMENTATION_NEEDED).then_some(u16::from_be_bytes([high, low]));
        let error = Self::from_quote(&IpHeader::parse_quoted_v4(quoted).ok()?, quoted)?;
        Some(Self { mtu, is_port_unreachable: message.msg_code() == PORT_UNREACHABLE, ..error })
    }

    fn ipv6(packet: &[u8]) -> Option<Self> {
        let header = IpHeader::parse_v6(packet).ok()?;
        let (IpAddr::V6(source), IpAddr::V6(destination)) = (header.source, header.destination)
        else {
            return None;
        };
        let bytes = header.payload(packet).ok()?;
        let (quoted, message) = (bytes.get(ICMP_HEADER_LEN..)?, Icmpv6Packet::new_unchecked(bytes));
        let mtu = match message.msg_type() {
            Icmpv6Message::PktTooBig => {
                Some(u16::try_from(message.pkt_too_big_mtu()).unwrap_or(u16::MAX))
            }
            Icmpv6Message::DstUnreachable => None,
            _ => return None,
        };
        if !message.verify_checksum(&source, &destination) {
            return None;
        }
        let error = Self::from_quote(&IpHeader::parse_v6(quoted).ok()?, quoted)?;
        let is_port_unreachable = mtu.is_none() && message.msg_code() == PORT_UNREACHABLE_V6;
        Some(Self { mtu, is_port_unreachable, ..error })
    }

    /// Reads the ports and the sequence number of the quoted packet, which is usually truncated.
    fn from_quote(header: &IpHeader, quoted: &[u8]) -> Option<Self> {
        if header.fragment.is_some_and(|fragment| fragment.offset != 0) {
            return None;
        }
        let &[a, b, c, d, seq @ ..] = quoted.get(header.payload_start..)?.first_chunk::<8>()?;
        Some(Self {
            protocol: header.protocol,
            local: SocketAddr::new(header.source, u16::from_be_bytes([a, b])),
            remote: SocketAddr::new(header.destination, u16::from_be_bytes([c, d])),
            seq: u32::from_be_bytes(seq),
            mtu: None,
            is_port_unreachable: false,
        })
    }
}

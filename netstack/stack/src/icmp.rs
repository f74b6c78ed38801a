//! Reads the ICMP errors that concern a socket (RFC 792, 1191 and 4443).

use core::net::{IpAddr, SocketAddr};

use smoltcp::wire::{
    ETHERNET_HEADER_LEN, IPV4_HEADER_LEN, IPV6_HEADER_LEN, Icmpv4Message, Icmpv4Packet,
    Icmpv6Message, Icmpv6Packet, IpProtocol, Ipv4Packet, Ipv6Packet,
};

const PORT_UNREACHABLE: u8 = 3;
const FRAGMENTATION_NEEDED: u8 = 4;
const PORT_UNREACHABLE_V6: u8 = 4;

/// Word of a segment or a datagram that could not be delivered.
pub struct IcmpError {
    pub protocol: IpProtocol,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// A segment's sequence number.
    pub seq: u32,
    /// What the path carries, if it was too long.
    pub mtu: Option<u16>,
    /// Whether its port is closed.
    pub is_refusal: bool,
}

impl IcmpError {
    /// From a frame that holds a whole ICMP message. `None` if that is about anything else.
    pub fn parse(frame: &[u8], ipv6: bool) -> Option<Self> {
        let packet = frame.get(ETHERNET_HEADER_LEN..)?;
        if ipv6 { Self::ipv6(packet) } else { Self::ipv4(packet) }
    }

    fn ipv4(packet: &[u8]) -> Option<Self> {
        let bytes = Ipv4Packet::new_checked(packet).ok()?.payload();
        let (&[.., high, low], quoted) = bytes.split_first_chunk::<8>()?;
        let message = Icmpv4Packet::new_unchecked(bytes);
        // The quotation is cut short, so its length cannot be checked.
        let ip = Ipv4Packet::new_unchecked(quoted.get(..IPV4_HEADER_LEN)?);
        if message.msg_type() != Icmpv4Message::DstUnreachable
            || !message.verify_checksum()
            || ip.frag_offset() != 0
        {
            return None;
        }
        let mtu =
            (message.msg_code() == FRAGMENTATION_NEEDED).then_some(u16::from_be_bytes([high, low]));
        let (source, destination) = (ip.src_addr().into(), ip.dst_addr().into());
        let it = Self::new(
            ip.next_header(),
            source,
            destination,
            quoted.get(ip.header_len().into()..)?,
        )?;
        Some(Self { mtu, is_refusal: message.msg_code() == PORT_UNREACHABLE, ..it })
    }

    fn ipv6(packet: &[u8]) -> Option<Self> {
        let packet = Ipv6Packet::new_checked(packet).ok()?;
        let (ip, segment) = packet.payload().get(8..)?.split_at_checked(IPV6_HEADER_LEN)?;
        let (message, ip) =
            (Icmpv6Packet::new_unchecked(packet.payload()), Ipv6Packet::new_unchecked(ip));
        let mtu = match message.msg_type() {
            Icmpv6Message::PktTooBig => {
                Some(u16::try_from(message.pkt_too_big_mtu()).unwrap_or(u16::MAX))
            }
            Icmpv6Message::DstUnreachable => None,
            _ => return None,
        };
        if !message.verify_checksum(&packet.src_addr(), &packet.dst_addr()) {
            return None;
        }
        let it = Self::new(ip.next_header(), ip.src_addr().into(), ip.dst_addr().into(), segment)?;
        Some(Self {
            mtu,
            is_refusal: mtu.is_none() && message.msg_code() == PORT_UNREACHABLE_V6,
            ..it
        })
    }

    fn new(
        protocol: IpProtocol,
        source: IpAddr,
        destination: IpAddr,
        quoted: &[u8],
    ) -> Option<Self> {
        let &[a, b, c, d, seq @ ..] = quoted.first_chunk::<8>()?;
        let local = SocketAddr::new(source, u16::from_be_bytes([a, b]));
        let remote = SocketAddr::new(destination, u16::from_be_bytes([c, d]));
        Some(Self {
            protocol,
            local,
            remote,
            seq: u32::from_be_bytes(seq),
            mtu: None,
            is_refusal: false,
        })
    }
}

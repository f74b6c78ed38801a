//! Classifies and validates the TCP, UDP, ICMP or IGMP header that follows an IP header.

use pinnace_dma::{Checksum, Offload, Packet, checksum};
use smoltcp::wire::TcpOption;

use super::{FiveTuple, IP_OFFSET, ip::IpInfo};
use crate::{DropReason, Protocol};

pub const FIN: u8 = 1;
pub const SYN: u8 = 1 << 1;
pub const RST: u8 = 1 << 2;
pub const ACK: u8 = 1 << 4;
/// The smallest segment size for offload, as in Linux. Less would only multiply the switch's work.
const MIN_SEGMENT: u16 = 48;

/// The kind of a packet, as far as it affects forwarding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketKind {
    Tcp {
        flags: u8,
        sequence: u32,
        acknowledged: u32,
    },
    Udp,
    EchoRequest,
    EchoReply,
    /// An ICMP message that quotes a packet.
    IcmpError,
    /// A neighbour solicitation or advertisement.
    NeighbourDiscovery,
    RouterSolicitation,
    RouterAdvertisement,
    /// An IGMP or MLD query.
    GroupQuery,
    GroupReport,
    /// A protocol that the switch does not know.
    Other,
}

impl PacketKind {
    /// Whether the packet is a TCP SYN without ACK.
    #[inline]
    pub fn is_syn(self) -> bool {
        matches!(self, Self::Tcp { flags, .. } if flags & (SYN | ACK) == SYN)
    }

    /// Whether the packet can be the first of an exchange.
    #[inline]
    pub fn opens_flow(self) -> bool {
        self.is_syn() || matches!(self, Self::Udp | Self::EchoRequest)
    }

    /// Whether the packet is ordinary traffic, and not an ICMP or IGMP control message.
    #[inline]
    pub fn is_ordinary(self) -> bool {
        matches!(
            self,
            Self::Tcp { .. } | Self::Udp | Self::EchoRequest | Self::EchoReply | Self::Other
        )
    }
}

/// Reads a packet's 5-tuple and kind. It needs only the first eight bytes of the payload, which is
/// all that an ICMP error must quote.
#[inline(always)]
pub fn identify(ip: &IpInfo, payload: &[u8]) -> Result<(FiveTuple, PacketKind), DropReason> {
    let tuple = |source_port, destination_port| FiveTuple {
        source: ip.source,
        destination: ip.destination,
        source_port,
        destination_port,
        protocol: ip.protocol,
    };
    if !matches!(ip.protocol, Protocol::TCP | Protocol::UDP | Protocol::ICMP | Protocol::IGMP) {
        return Ok((tuple(0, 0), PacketKind::Other));
    }
    let &[a, b, c, d, e, f, g, h] = payload.first_chunk().ok_or(DropReason::Malformed)?;
    let (ports, identifier) =
        (tuple(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])), u16::from_be_bytes([e, f]));
    Ok(match (ip.protocol, ip.is_v6(), a) {
        (Protocol::TCP, ..) => {
            let flags = payload.get(13).copied().unwrap_or(0);
            let acknowledged = payload[8..].first_chunk().copied().map_or(0, u32::from_be_bytes);
            let sequence = u32::from_be_bytes([e, f, g, h]);
            (ports, PacketKind::Tcp { flags, sequence, acknowledged })
        }
        (Protocol::UDP, ..) => (ports, PacketKind::Udp),
        (Protocol::IGMP, _, 0x11) | (Protocol::ICMP, true, 130) => {
            (tuple(0, 0), PacketKind::GroupQuery)
        }
        (Protocol::IGMP, ..) | (_, true, 131 | 132 | 143) => (tuple(0, 0), PacketKind::GroupReport),
        (_, false, 8) | (_, true, 128) => (tuple(identifier, 0), PacketKind::EchoRequest),
        (_, false, 0) | (_, true, 129) => (tuple(0, identifier), PacketKind::EchoReply),
        (_, false, 3 | 11 | 12) | (_, true, 1..=4) => (tuple(0, 0), PacketKind::IcmpError),
        (_, true, 133) => (tuple(0, 0), PacketKind::RouterSolicitation),
        (_, true, 134) => (tuple(0, 0), PacketKind::RouterAdvertisement),
        (_, true, 135 | 136) => (tuple(0, 0), PacketKind::NeighbourDiscovery),
        _ => return Err(DropReason::Unsupported),
    })
}

/// Like [`identify`], but for a whole packet or a first fragment, whose transport header must be
/// complete and valid.
#[inline(always)]
pub fn parse(ip: &IpInfo, payload: &[u8]) -> Result<(FiveTuple, PacketKind), DropReason> {
    let (tuple, kind) = identify(ip, payload)?;
    let is_valid = match kind {
        PacketKind::Tcp { flags, .. } => {
            let header_len = payload.get(12).map_or(0, |byte| usize::from(byte >> 4) * 4);
            let possible = match flags & (SYN | RST | ACK) {
                0 => false,
                _ if flags & SYN != 0 => flags & (FIN | RST) == 0,
                _ => true,
            };
            (20..=payload.len()).contains(&header_len)
                && possible
                && tuple.source_port != 0
                && tuple.destination_port != 0
        }
        PacketKind::Udp => {
            let len = usize::from(u16::from_be_bytes([payload[4], payload[5]]));
            (len == payload.len() || ip.fragment.is_some() && len > payload.len())
                && tuple.destination_port != 0
        }
        _ if ip.fragment.is_none() && matches!(ip.protocol, Protocol::ICMP | Protocol::IGMP) => {
            return verify(ip, payload).map(|()| (tuple, kind));
        }
        _ => true,
    };
    if is_valid { Ok((tuple, kind)) } else { Err(DropReason::Malformed) }
}

/// Checks the checksum of a whole TCP, UDP or ICMP payload.
pub fn verify(ip: &IpInfo, payload: &[u8]) -> Result<(), DropReason> {
    let right = match payload.get(6..8) {
        Some([0, 0]) if ip.protocol == Protocol::UDP => !ip.is_v6(),
        _ => pinnace_wire::transport_sum(payload, ip.addresses(), ip.protocol) == u16::MAX,
    };
    if right { Ok(()) } else { Err(DropReason::BadChecksum) }
}

/// The offload request of a TCP or UDP packet whose sender has left its checksum to a NIC. Such a
/// checksum holds only the pseudo-header's sum. Finishing one that is right changes nothing.
pub fn unfinished_checksum(ip: &IpInfo, payload: &[u8]) -> Option<Checksum> {
    let offset = match ip.protocol {
        _ if ip.fragment.is_some() => return None,
        Protocol::TCP => 16,
        Protocol::UDP => 6,
        _ => return None,
    };
    let stored = u16::from_be_bytes(*payload.get(usize::from(offset)..)?.first_chunk()?);
    let start = u16::try_from(IP_OFFSET + ip.payload_start).ok()?;
    (stored == checksum::pseudo_header(ip.addresses(), ip.protocol.0, payload.len()))
        .then_some(Checksum::Partial { start, offset })
}

/// Checks the options of a TCP header that [`parse`] has passed.
pub fn check_options(segment: &[u8]) -> Result<(), DropReason> {
    let mut options = &segment[20..usize::from(segment[12] >> 4) * 4];
    while !options.is_empty() {
        match TcpOption::parse(options)? {
            (_, TcpOption::EndOfList) => break,
            (rest, _) => options = rest,
        }
    }
    Ok(())
}

/// Checks that an offload request touches only the packet's own checksum. One that pointed
/// elsewhere could change an address or a port after the switch has checked it.
#[inline(always)]
pub fn check_offload(ip: &IpInfo, payload: &[u8], offload: &mut Offload) -> Result<(), DropReason> {
    let Checksum::Partial { start, offset } = offload.checksum else {
        return offload.segmentation.map_or(Ok(()), |_| Err(DropReason::BadOffload));
    };
    let own = matches!((ip.protocol, offset), (Protocol::TCP, 16) | (Protocol::UDP, 6));
    if !own || usize::from(start) != IP_OFFSET + ip.payload_start || ip.fragment.is_some() {
        return Err(DropReason::BadOffload);
    }
    if let Some(segmentation) = &mut offload.segmentation {
        let header_len = payload
            .get(12)
            .filter(|_| ip.protocol == Protocol::TCP && segmentation.size.get() >= MIN_SEGMENT);
        let header_len = u16::from(header_len.ok_or(DropReason::BadOffload)? >> 4) * 4;
        (segmentation.header_len, segmentation.ipv6) = (start + header_len, ip.is_v6());
        if payload.len() <= usize::from(header_len) + usize::from(segmentation.size.get()) {
            offload.segmentation = None;
        }
    }
    Ok(())
}

/// Checks the TCP options and the checksum of a packet for the host's kernel. Other endpoints make
/// these checks themselves, in memory-safe code.
pub fn validate_for_host(frame: &mut Packet, ip: &IpInfo) -> Result<(), DropReason> {
    let payload = &frame[IP_OFFSET + ip.payload_start..];
    if ip.protocol == Protocol::TCP && ip.fragment.is_none_or(|it| it.offset == 0) {
        check_options(payload)?;
    }
    if ip.protocol.has_ports()
        && ip.fragment.is_none()
        && frame.offload().checksum == Checksum::Unverified
    {
        verify(ip, payload)?;
        frame.offload_mut().checksum = Checksum::Verified;
    }
    Ok(())
}

//! The IPv4 and IPv6 header parser.

use core::net::IpAddr;

use smoltcp::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, Ipv4Packet, Ipv6Packet};

use crate::Protocol;

const HOP_BY_HOP: u8 = 0;
const FRAGMENT: u8 = 44;
/// The length of a fragment header, and of a hop-by-hop header with only a router alert.
const EXTENSION_LEN: usize = 8;
/// The IPv4 router alert option (RFC 2113).
pub const V4_ROUTER_ALERT: [u8; 4] = [0x94, 4, 0, 0];
/// The IPv6 router alert option with the value for MLD (RFC 2711).
const V6_ROUTER_ALERT: [u8; 4] = [5, 2, 0, 0];

/// Why an IP header was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// The packet is truncated, has the wrong version, or has lengths that contradict each other.
    #[error("the IP header is malformed")]
    Malformed,
    /// The IPv4 header checksum is wrong.
    #[error("the IPv4 header checksum is wrong")]
    BadChecksum,
}

/// The fields of a valid IP header. Offsets count from the header's first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The source address.
    pub source: IpAddr,
    /// The destination address.
    pub destination: IpAddr,
    /// The protocol at `payload_start`. For IPv6 the parser steps over one fragment header or one
    /// router alert, so this may be the number of another extension header.
    pub protocol: Protocol,
    /// The time to live, or the hop limit.
    pub hop_limit: u8,
    /// The IPv4 options, or the IPv6 hop-by-hop options.
    pub options: IpOptions,
    /// The offset of the payload.
    pub payload_start: usize,
    /// The length that the header claims for the packet. It is at least `payload_start`, and may
    /// exceed the bytes that were parsed; [`payload`](Self::payload) checks that.
    pub total_len: usize,
    /// The fragmentation fields, if the packet is a fragment.
    pub fragment: Option<Fragment>,
}

/// The options in an IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpOptions {
    /// There are no options.
    None,
    /// There is only a router alert, as IGMP and MLD send it.
    RouterAlert,
    /// There are other options.
    Other,
}

/// The fields that locate a fragment in its packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// The identification that all fragments of one packet share.
    pub id: u32,
    /// The offset of the fragment's data, in bytes.
    pub offset: u16,
    /// Whether more fragments follow.
    pub more: bool,
}

impl IpHeader {
    /// Parses the IPv4 header at the start of `bytes`, and verifies its checksum.
    #[inline(always)]
    pub fn parse_v4(bytes: &[u8]) -> Result<Self, ParseError> {
        let header = Self::parse_quoted_v4(bytes)?;
        let sum = |bytes: &[u8]| {
            bytes.as_chunks().0.iter().map(|&word| u64::from(u32::from_ne_bytes(word))).sum::<u64>()
        };
        // Summing the fixed part on its own lets the compiler unroll it.
        let (fixed, options) = bytes[..header.payload_start].split_at(IPV4_HEADER_LEN);
        // In ones' complement arithmetic, a correct sum is a multiple of 0xffff.
        if (sum(fixed) + sum(options)) % 0xffff != 0 {
            return Err(ParseError::BadChecksum);
        }
        Ok(header)
    }

    /// Parses an IPv4 header without verifying its checksum. This is for the header that an ICMP
    /// error quotes, which a NAT may have rewritten.
    #[inline(always)]
    pub fn parse_quoted_v4(bytes: &[u8]) -> Result<Self, ParseError> {
        let fixed = bytes.first_chunk::<IPV4_HEADER_LEN>().ok_or(ParseError::Malformed)?;
        let header = Ipv4Packet::new_unchecked(fixed);
        let (payload_start, total_len) =
            (usize::from(header.header_len()), usize::from(header.total_len()));
        if header.version() != 4 || total_len < payload_start {
            return Err(ParseError::Malformed);
        }
        let options = match bytes.get(IPV4_HEADER_LEN..payload_start) {
            None => return Err(ParseError::Malformed),
            Some([]) => IpOptions::None,
            Some(options) if options == V4_ROUTER_ALERT => IpOptions::RouterAlert,
            Some(_) => IpOptions::Other,
        };
        let (offset, more) = (header.frag_offset(), header.more_frags());
        Ok(Self {
            source: header.src_addr().into(),
            destination: header.dst_addr().into(),
            protocol: Protocol(header.next_header().into()),
            hop_limit: header.hop_limit(),
            options,
            payload_start,
            total_len,
            fragment: (more || offset != 0).then(|| Fragment {
                id: header.ident().into(),
                offset,
                more,
            }),
        })
    }

    /// Parses the IPv6 header at the start of `bytes`.
    #[inline(always)]
    pub fn parse_v6(bytes: &[u8]) -> Result<Self, ParseError> {
        const EXTENDED: usize = IPV6_HEADER_LEN + EXTENSION_LEN;
        let (fixed, rest) =
            bytes.split_first_chunk::<IPV6_HEADER_LEN>().ok_or(ParseError::Malformed)?;
        let header = Ipv6Packet::new_unchecked(fixed);
        let (protocol, options, payload_start, fragment) =
            match (u8::from(header.next_header()), rest.first_chunk::<EXTENSION_LEN>()) {
                (HOP_BY_HOP, Some(&[next, 0, a, b, c, d, 0 | 1, 0]))
                    if [a, b, c, d] == V6_ROUTER_ALERT =>
                {
                    (next, IpOptions::RouterAlert, EXTENDED, None)
                }
                (HOP_BY_HOP, _) => (HOP_BY_HOP, IpOptions::Other, IPV6_HEADER_LEN, None),
                (FRAGMENT, Some(&[next, _, high, low, a, b, c, d])) => {
                    let fragment = Fragment {
                        id: u32::from_be_bytes([a, b, c, d]),
                        offset: u16::from_be_bytes([high, low & !7]),
                        more: low & 1 != 0,
                    };
                    (next, IpOptions::None, EXTENDED, Some(fragment))
                }
                (next, _) => (next, IpOptions::None, IPV6_HEADER_LEN, None),
            };
        if header.version() != 6 || header.total_len() < payload_start {
            return Err(ParseError::Malformed);
        }
        Ok(Self {
            source: header.src_addr().into(),
            destination: header.dst_addr().into(),
            protocol: Protocol(protocol),
            hop_limit: header.hop_limit(),
            options,
            payload_start,
            total_len: header.total_len(),
            fragment,
        })
    }

    /// The payload of the packet that this header was parsed from, without any Ethernet padding.
    /// Fails if `packet` is shorter than the header claims.
    #[inline(always)]
    pub fn payload<'a>(&self, packet: &'a [u8]) -> Result<&'a [u8], ParseError> {
        packet.get(self.payload_start..self.total_len).ok_or(ParseError::Malformed)
    }
}

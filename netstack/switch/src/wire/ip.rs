//! Checks an IP header.

use smoltcp::wire::{Ipv4Packet, Ipv6Packet};

use super::Address;
use crate::{DropReason, Protocol};

const HOP_BY_HOP: u8 = 0;
const FRAGMENT: u8 = 44;
/// Routing, destination options, mobility, and "no next header".
const OTHER_EXTENSIONS: [u8; 4] = [43, 60, 135, 59];
const V4_ROUTER_ALERT: [u8; 4] = [0x94, 4, 0, 0];
/// For multicast listeners, after the next header and the length.
const V6_ROUTER_ALERT: [u8; 4] = [5, 2, 0, 0];

impl From<smoltcp::wire::Error> for DropReason {
    fn from(_: smoltcp::wire::Error) -> Self {
        Self::Malformed
    }
}

/// An IP header that has been checked. Offsets are from its start.
#[derive(Clone, Copy, Debug)]
pub struct Ip {
    pub source: Address,
    pub destination: Address,
    /// ICMPv6 is given as ICMP.
    pub protocol: Protocol,
    pub hop_limit: u8,
    /// It has the one option that is allowed, which only group management uses.
    pub router_alert: bool,
    pub payload: usize,
    pub end: usize,
    pub fragment: Option<Fragment>,
}

#[derive(Clone, Copy, Debug)]
pub struct Fragment {
    pub id: u32,
    pub offset: u16,
    pub more: bool,
}

impl Ip {
    /// Its `end` may lie beyond `bytes`, as it does for a packet that is quoted.
    #[inline(always)]
    pub fn parse(bytes: &[u8], v6: bool) -> Result<Self, DropReason> {
        if v6 { Self::v6(bytes) } else { Self::v4(bytes) }
    }

    #[inline(always)]
    fn v4(bytes: &[u8]) -> Result<Self, DropReason> {
        let header =
            Ipv4Packet::new_unchecked(bytes.first_chunk::<20>().ok_or(DropReason::Malformed)?);
        let (payload, end) = (usize::from(header.header_len()), usize::from(header.total_len()));
        let options = bytes.get(20..payload).filter(|_| header.version() == 4 && payload <= end);
        let options = options.ok_or(DropReason::Malformed)?;
        let words = |bytes: &[u8]| {
            bytes.as_chunks().0.iter().map(|&word| u64::from(u32::from_ne_bytes(word))).sum::<u64>()
        };
        // In ones' complement, a right sum is a multiple of all ones.
        if (words(&bytes[..20]) + words(options)) % 0xffff != 0 {
            return Err(DropReason::BadChecksum);
        }
        let protocol = Protocol(header.next_header().into());
        if !options.is_empty() && options != V4_ROUTER_ALERT || protocol == Protocol::ICMPV6 {
            return Err(DropReason::Unsupported);
        }
        let (offset, more) = (header.frag_offset(), header.more_frags());
        Ok(Self {
            source: Address::v4(header.src_addr()),
            destination: Address::v4(header.dst_addr()),
            protocol,
            hop_limit: header.hop_limit(),
            router_alert: !options.is_empty(),
            payload,
            end,
            fragment: (more || offset != 0).then(|| Fragment {
                id: header.ident().into(),
                offset,
                more,
            }),
        })
    }

    #[inline(always)]
    fn v6(bytes: &[u8]) -> Result<Self, DropReason> {
        let (fixed, rest) = bytes.split_first_chunk::<40>().ok_or(DropReason::Malformed)?;
        let header = Ipv6Packet::new_unchecked(fixed);
        let [source, destination] =
            [header.src_addr(), header.dst_addr()].map(|it| Address(it.to_bits()));
        let (first, end) = (u8::from(header.next_header()), header.total_len());
        let (next, payload, fragment) = match (first, rest.first_chunk::<8>()) {
            (HOP_BY_HOP, Some(&[next, 0, a, b, c, d, 0 | 1, 0]))
                if [a, b, c, d] == V6_ROUTER_ALERT =>
            {
                (next, 48, None)
            }
            (FRAGMENT, Some(&[next, _, high, low, a, b, c, d])) => {
                let (offset, id) =
                    (u16::from_be_bytes([high, low & !7]), u32::from_be_bytes([a, b, c, d]));
                (next, 48, Some(Fragment { id, offset, more: low & 1 != 0 }))
            }
            _ => (first, 40, None),
        };
        if header.version() != 6 || source.is_v4() || destination.is_v4() || end < payload {
            return Err(DropReason::Malformed);
        }
        let protocol = match Protocol(next) {
            Protocol::ICMPV6 => Protocol::ICMP,
            Protocol::ICMP | Protocol::IGMP | Protocol(HOP_BY_HOP | FRAGMENT) => {
                return Err(DropReason::Unsupported);
            }
            _ if OTHER_EXTENSIONS.contains(&next) => return Err(DropReason::Unsupported),
            protocol => protocol,
        };
        let (hop_limit, router_alert) = (header.hop_limit(), first == HOP_BY_HOP);
        Ok(Self { source, destination, protocol, hop_limit, router_alert, payload, end, fragment })
    }

    #[inline]
    pub fn is_v6(&self) -> bool {
        !self.source.is_v4()
    }
}

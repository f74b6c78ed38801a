//! IPv6 extension headers (RFC 8200, section 4), within the limits that RFC 8504, 5.3 allows.

use pinnace_wire::{Fragment, IpHeader, Protocol};
use smoltcp::wire::IPV6_HEADER_LEN;

use crate::icmp::Problem;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const NO_NEXT_HEADER: u8 = 59;
const DESTINATION_OPTIONS: u8 = 60;
/// The offset of the next-header field in the fixed header.
const FIRST_PROTOCOL_AT: usize = 6;

const PAD_1: u8 = 0;
const PAD_N: u8 = 1;
const MAX_HEADERS: usize = 8;
/// The most options in one header, without padding.
const MAX_OPTIONS: usize = 8;

/// What a chain of extension headers holds, besides what [`walk`] puts into the [`IpHeader`].
pub struct Chain {
    /// The offset of the byte that names the transport protocol.
    pub protocol_at: usize,
    /// Whether there was a fragment header on a packet that is whole (RFC 6946).
    pub has_fragment: bool,
}

/// Steps over the extension headers of `packet`, and makes `header` describe what follows them. It
/// stops after the fragment header of a real fragment. The error is what to tell the sender, if anything.
pub fn walk(header: &mut IpHeader, packet: &[u8]) -> Result<Chain, Option<Problem>> {
    let mut chain = Chain { protocol_at: FIRST_PROTOCOL_AT, has_fragment: false };
    let (mut at, mut fragment) = (IPV6_HEADER_LEN, None);
    for _ in 0..=MAX_HEADERS {
        let (protocol, rest) = (packet[chain.protocol_at], &packet[at..]);
        // A first fragment is read on, to check that it holds every header.
        let truncated = fragment.map(|_| Problem::IncompleteChain);
        let len = match protocol {
            HOP_BY_HOP if at > IPV6_HEADER_LEN => {
                return Err(Some(Problem::UnknownProtocol(chain.protocol_at)));
            }
            HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS => {
                8 + 8 * usize::from(*rest.get(1).ok_or(truncated)?)
            }
            FRAGMENT if fragment.is_none() && !chain.has_fragment => 8,
            FRAGMENT | NO_NEXT_HEADER => return Err(None),
            _ if fragment.is_some() => {
                let least = if Protocol(protocol) == Protocol::TCP { 20 } else { 8 };
                return if rest.len() < least { Err(truncated) } else { Ok(chain) };
            }
            _ => {
                (header.protocol, header.payload_start, header.fragment) =
                    (Protocol(protocol), at, None);
                return Ok(chain);
            }
        };
        match (protocol, rest.get(..len).ok_or(truncated)?) {
            // What follows a fragment header is processed once the packet is whole.
            _ if fragment.is_some() => {}
            // This host is no waypoint for any type of routing header.
            (ROUTING, &[_, _, _, 1..=255, ..]) => return Err(Some(Problem::BadField(at + 2))),
            (ROUTING, _) => {}
            (FRAGMENT, &[next, _, high, low, a, b, c, d]) => {
                let (offset, more) = (u16::from_be_bytes([high, low & !7]), low & 1 != 0);
                chain.has_fragment = offset == 0 && !more;
                let id = u32::from_be_bytes([a, b, c, d]);
                fragment = (!chain.has_fragment).then_some(Fragment { id, offset, more });
                (header.protocol, header.payload_start, header.fragment) =
                    (Protocol(next), at + len, fragment);
                if offset > 0 {
                    return Ok(chain);
                }
            }
            (_, options) => check_options(&options[2..], at + 2)?,
        }
        (chain.protocol_at, at) = (at, at + len);
    }
    Err(None)
}

/// Checks the options that start at the offset `start`. None means anything to this stack, so the
/// top two bits of each one's type say what to do.
fn check_options(options: &[u8], start: usize) -> Result<(), Option<Problem>> {
    let (mut at, mut count) = (0, 0);
    while let Some(&kind) = options.get(at) {
        count += usize::from(kind > PAD_N);
        at += match kind >> 6 {
            0 if count > MAX_OPTIONS => return Err(None),
            0 if kind == PAD_1 => 1,
            0 => 2 + usize::from(*options.get(at + 1).ok_or(None)?),
            1 => return Err(None),
            action => return Err(Some(Problem::UnknownOption(start + at, action == 2))),
        };
    }
    if at == options.len() { Ok(()) } else { Err(None) }
}

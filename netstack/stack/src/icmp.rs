//! ICMP and ICMPv6 (RFC 792, 1191 and 4443): echo replies, the errors that the stack sends, and the
//! errors that concern a socket.

use core::{net::SocketAddr, time::Duration};

use pinnace_wire::{IpBuilder, IpHeader, Protocol};

use crate::{DropReason, egress::AddressPair, network::Network};

pub const ECHO_REQUEST: u8 = 8;
pub const ECHO_REQUEST_V6: u8 = 128;
const ECHO_REPLY: u8 = 0;
const ECHO_REPLY_V6: u8 = 129;
const UNREACHABLE: u8 = 3;
const TIME_EXCEEDED: u8 = 11;
const UNREACHABLE_V6: u8 = 1;
const PACKET_TOO_BIG: u8 = 2;
const TIME_EXCEEDED_V6: u8 = 3;
const PARAMETER_PROBLEM: u8 = 4;

const PROTOCOL_UNREACHABLE: u8 = 2;
const PORT_UNREACHABLE: u8 = 3;
const FRAGMENTATION_NEEDED: u8 = 4;
const PORT_UNREACHABLE_V6: u8 = 4;
const IN_REASSEMBLY: u8 = 1;

const HEADER_LEN: usize = 8;
/// The packet size that every path carries, for IPv4 and for IPv6.
const MIN_MTU: [usize; 2] = [576, 1280];
/// One error is sent in this time, after a burst of this many.
const ERROR_RATE: (Duration, u32) = (Duration::from_millis(10), 100);

/// What an ICMP error tells the sender of a packet. A number is the offset of the fault in the packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    ClosedPort,
    ReassemblyTimedOut,
    BadField(usize),
    UnknownProtocol(usize),
    /// An unknown IPv6 option, and whether its type asks for an error even after a multicast.
    UnknownOption(usize, bool),
    /// A first fragment ends before its transport header does (RFC 7112).
    IncompleteChain,
}

impl Problem {
    /// Whether a packet to a multicast group gets this error too.
    pub fn answers_groups(self) -> bool {
        matches!(self, Self::UnknownOption(_, true))
    }

    /// The error's type, code and pointer. `None` if IPv4 has no such error.
    fn fields(self, is_ipv6: bool) -> Option<(u8, u8, usize)> {
        Some(match (self, is_ipv6) {
            (Self::ClosedPort, false) => (UNREACHABLE, PORT_UNREACHABLE, 0),
            (Self::UnknownProtocol(_), false) => (UNREACHABLE, PROTOCOL_UNREACHABLE, 0),
            (Self::ReassemblyTimedOut, false) => (TIME_EXCEEDED, IN_REASSEMBLY, 0),
            (_, false) => return None,
            (Self::ClosedPort, _) => (UNREACHABLE_V6, PORT_UNREACHABLE_V6, 0),
            (Self::ReassemblyTimedOut, _) => (TIME_EXCEEDED_V6, IN_REASSEMBLY, 0),
            (Self::BadField(at), _) => (PARAMETER_PROBLEM, 0, at),
            (Self::UnknownProtocol(at), _) => (PARAMETER_PROBLEM, 1, at),
            (Self::UnknownOption(at, _), _) => (PARAMETER_PROBLEM, 2, at),
            (Self::IncompleteChain, _) => (PARAMETER_PROBLEM, 3, 0),
        })
    }
}

/// Sends an error that quotes `packet`, which came with `ips`, as far as the rate limit allows.
pub fn send_error(network: &mut Network, problem: Problem, ips: AddressPair, packet: &[u8]) {
    let is_ipv6 = ips.source.is_ipv6();
    if let Some((kind, code, pointer)) = problem.fields(is_ipv6)
        && let Some(builder) = reply_to(network, ips, problem.answers_groups())
        && network.icmp_errors.allows(network.now, ERROR_RATE.0, ERROR_RATE.1)
    {
        let [.., a, b, c, d] = pointer.to_be_bytes();
        let room = MIN_MTU[usize::from(is_ipv6)] - HEADER_LEN - if is_ipv6 { 40 } else { 20 };
        let quoted = &packet[..packet.len().min(room)];
        network.send_control(builder, &[kind, code, 0, 0, a, b, c, d], quoted, usize::MAX);
    }
}

/// Answers an echo request. If that came in fragments, the reply's fragments are no larger, since the path may
/// not carry more. As on Linux, an IPv4 broadcast gets no answer.
pub fn answer_echo(
    network: &mut Network,
    ips: AddressPair,
    request: &[u8],
    fragment_len: Option<usize>,
) -> Result<(), DropReason> {
    let is_ipv6 = ips.source.is_ipv6();
    let builder = reply_to(network, ips, is_ipv6).ok_or(DropReason::NotForUs)?;
    let head = [if is_ipv6 { ECHO_REPLY_V6 } else { ECHO_REPLY }, 0, 0, 0];
    let mtu = fragment_len.unwrap_or(usize::MAX).max(MIN_MTU[usize::from(is_ipv6)]);
    network.send_control(builder, &head, &request[head.len()..], mtu);
    Ok(())
}

/// The header of an answer to a packet that came with `ips`. `None` if it must get none.
fn reply_to(network: &Network, ips: AddressPair, answers_groups: bool) -> Option<IpBuilder> {
    let (addresses, destination) = (&network.addresses, ips.source);
    let source = match addresses.is_ours(ips.destination) {
        true => ips.destination,
        false => addresses.source(destination).filter(|_| answers_groups)?,
    };
    let is_one_peer = addresses.is_peer(destination) && addresses.group_mac(destination).is_none();
    let hop_limit = network.hop_limit(destination);
    is_one_peer.then_some(IpBuilder { source, destination, protocol: Protocol::ICMP, hop_limit })
}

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
    /// Parses an ICMP message whose checksum is right. Returns `None` for any other kind of message.
    pub fn parse(message: &[u8], is_ipv6: bool) -> Option<Self> {
        let (&[kind, code, _, _, a, b, c, d], quoted) =
            message.split_first_chunk::<HEADER_LEN>()?;
        let (mtu, is_port_unreachable) = match (is_ipv6, kind, code) {
            (false, UNREACHABLE, FRAGMENTATION_NEEDED) => (Some(u16::from_be_bytes([c, d])), false),
            (false, UNREACHABLE, _) => (None, code == PORT_UNREACHABLE),
            (true, PACKET_TOO_BIG, _) => {
                (Some(u32::from_be_bytes([a, b, c, d]).try_into().unwrap_or(u16::MAX)), false)
            }
            (true, UNREACHABLE_V6, _) => (None, code == PORT_UNREACHABLE_V6),
            _ => return None,
        };
        let parse = if is_ipv6 { IpHeader::parse_v6 } else { IpHeader::parse_quoted_v4 };
        let error = Self::from_quote(&parse(quoted).ok()?, quoted)?;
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

//! Builds the frames that the switch sends itself. The caller fills in their MAC addresses.

use pinnace_dma::{Packet, Pool, checksum};
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{IpProtocol, IpRepr},
};

use super::{IP_OFFSET, IPV4, IPV6, PackedIp, transport::pseudo_sum};
use crate::{DropReason, Protocol};

/// The hop-by-hop header with a router alert, which an MLD message must have.
const ROUTER_ALERT: [u8; 8] = [58, 0, 5, 2, 0, 0, 1, 0];

/// The header fields of an IP packet to build.
#[derive(Clone, Copy)]
pub struct IpBuilder {
    pub source: PackedIp,
    pub destination: PackedIp,
    pub protocol: Protocol,
    pub hop_limit: u8,
}

/// Builds a frame whose payload is `parts`, concatenated.
pub fn frame(pool: &Pool, ethertype: u16, parts: &[&[u8]]) -> Result<Packet, DropReason> {
    let len = IP_OFFSET + parts.iter().map(|part| part.len()).sum::<usize>();
    let mut frame = pool.take(len).ok_or(DropReason::NoBuffer)?;
    frame[12..IP_OFFSET].copy_from_slice(&ethertype.to_be_bytes());
    let mut rest = &mut frame[IP_OFFSET..];
    for part in parts {
        rest.split_off_mut(..part.len()).into_iter().for_each(|range| range.copy_from_slice(part));
    }
    Ok(frame)
}

impl IpBuilder {
    /// Builds a TCP, ICMP or IGMP packet from a header and a body, and fills in its checksum. An
    /// ICMPv6 packet with a hop limit of 1 is taken to be MLD, and gets a router alert.
    pub fn build(self, pool: &Pool, head: &[u8], body: &[u8]) -> Result<Packet, DropReason> {
        let (v4, len) = (self.source.is_v4(), head.len() + body.len());
        let (next, extension) = match self.protocol {
            Protocol::ICMP if !v4 && self.hop_limit == 1 => {
                (IpProtocol::HopByHop, &ROUTER_ALERT[..])
            }
            Protocol::ICMP if !v4 => (IpProtocol::Icmpv6, &[][..]),
            Protocol(number) => (number.into(), &[][..]),
        };
        let (source, destination) = (self.source.ip().into(), self.destination.ip().into());
        let header = IpRepr::new(source, destination, next, extension.len() + len, self.hop_limit);
        let mut bytes = [0; 40];
        header.emit(&mut bytes[..], &ChecksumCapabilities::default());
        let parts = [&bytes[..header.header_len()], extension, head, body];
        let mut frame = frame(pool, if v4 { IPV4 } else { IPV6 }, &parts)?;
        let start = frame.len() - len;
        fill_transport_checksum(&mut frame[start..], self.source, self.destination, self.protocol);
        Ok(frame)
    }
}

/// Computes the checksum of a TCP, ICMP or IGMP message from scratch, and stores it.
pub fn fill_transport_checksum(
    payload: &mut [u8],
    source: PackedIp,
    destination: PackedIp,
    protocol: Protocol,
) {
    let field = if protocol == Protocol::TCP { 16..18 } else { 2..4 };
    payload[field.clone()].fill(0);
    let sum = checksum::combine(&[
        pseudo_sum(source, destination, protocol, payload.len()),
        checksum::data(payload),
    ]);
    payload[field].copy_from_slice(&(!sum).to_be_bytes());
}

//! ICMP errors, which are routed by the packet that they quote.

use pinnace_dma::Packet;

use super::{Origin, PortId, Switch};
use crate::{
    DropReason, Protocol,
    packet::{
        FiveTuple, IP_OFFSET,
        ip::IpInfo,
        rewrite,
        transport::{self, PacketKind},
    },
};

const ICMP_HEADER: usize = 8;
/// How far a quoted TCP sequence number may be from the last one sent (RFC 5927).
const SEQUENCE_SLACK: u32 = 1 << 24;

impl Switch {
    pub(super) fn handle_icmp_error(
        &mut self,
        origin: Origin,
        mut frame: Packet,
        ip: &IpInfo,
    ) -> Result<(), DropReason> {
        let start = IP_OFFSET + ip.payload_start + ICMP_HEADER;
        let (quoted, tuple, kind) = read_quote(&frame, ip)?;
        if origin.port == PortId::UPLINK {
            self.check_inbound_addresses(origin, ip.source, ip.destination)?;
        } else {
            // An endpoint may send an error only about a packet that would have been routed to it.
            let receiver = self
                .sender_of(&tuple.reversed(), PacketKind::Other)
                .filter(|(_, inside)| inside.is_none());
            if !self.endpoints[origin.port].has(ip.source)
                || receiver.is_none_or(|(port, _)| port != origin.port)
            {
                return Err(DropReason::Spoofed);
            } else if self.local_vlan(ip.destination) != Some(origin.vlan) {
                return self.deliver(origin, PortId::UPLINK, frame, None);
            }
        }
        let (to, inside) = self.sender_of(&tuple, kind).ok_or(DropReason::BadQuote)?;
        if let Some(inside) = inside {
            rewrite::translate(&mut frame[start..], &quoted, &tuple, &inside, false);
            pinnace_wire::fill_checksum(
                &mut frame[IP_OFFSET + ip.payload_start..],
                ip.addresses(),
                Protocol::ICMP,
            );
        }
        self.deliver(origin, to, frame, None)
    }

    /// The endpoint that can have sent a packet, and its inside tuple if the flow is translated.
    fn sender_of(
        &mut self,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Option<(PortId, Option<FiveTuple>)> {
        let Some(handle) = self.flows.find(tuple, true, self.now) else {
            return self
                .listener(&tuple.reversed())
                .filter(|&it| Some(it) != self.host)
                .map(|port| (port, None));
        };
        let flow = self.flows.get(handle);
        match kind {
            PacketKind::Tcp { sequence, .. }
                if sequence.wrapping_sub(flow.sequence).wrapping_add(SEQUENCE_SLACK)
                    > 2 * SEQUENCE_SLACK =>
            {
                None
            }
            _ => Some((handle.port, flow.inside.as_deref().copied())),
        }
    }
}

/// Parses the packet that the ICMP error in `frame` quotes. It must be the start of an ordinary
/// packet that the error's destination sent.
pub fn read_quote(
    frame: &[u8],
    error: &IpInfo,
) -> Result<(IpInfo, FiveTuple, PacketKind), DropReason> {
    let quote = &frame[IP_OFFSET + error.payload_start + ICMP_HEADER..];
    let read = || {
        let ip = IpInfo::parse(quote, error.is_v6()).ok()?;
        let (tuple, kind) = transport::identify(&ip, quote.get(ip.payload_start..)?).ok()?;
        (kind.is_ordinary()
            && ip.source == error.destination
            && ip.fragment.is_none_or(|it| it.offset == 0))
        .then_some((ip, tuple, kind))
    };
    read().ok_or(DropReason::BadQuote)
}

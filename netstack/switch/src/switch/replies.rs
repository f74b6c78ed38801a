//! The switch's own replies to packets that match no flow and no rule.

use core::time::Duration;

use pinnace_dma::{Checksum, Packet};
use pinnace_wire::IpBuilder;

use super::{Origin, Switch};
use crate::{
    DropReason, Protocol,
    packet::{
        FiveTuple, IP_OFFSET,
        ip::IpInfo,
        transport::{self, ACK, FIN, PacketKind, RST, SYN},
    },
};

const HOP_LIMIT: u8 = 64;
/// How much of a packet an ICMP error quotes, so that it fits the minimum MTU of its IP version.
const QUOTED_V4: usize = 576 - 28;
const QUOTED_V6: usize = 1280 - 48;

impl Switch {
    /// Answers an echo request. If `reject_closed` is set, this also answers TCP with a reset and
    /// UDP with "port unreachable".
    pub(super) fn reply_to_unsolicited(
        &mut self,
        origin: Origin,
        frame: &Packet,
        ip: &IpInfo,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<(), DropReason> {
        let (packet, v6) = (&frame[IP_OFFSET..], ip.is_v6());
        let payload = &packet[ip.payload_start..];
        let builder = |protocol| IpBuilder {
            source: ip.destination.ip(),
            destination: ip.source.ip(),
            protocol,
            hop_limit: HOP_LIMIT,
        };
        if kind == PacketKind::EchoRequest {
            let reply = builder(Protocol::ICMP).build(
                &self.pool,
                &[if v6 { 129 } else { 0 }, 0, 0, 0],
                &payload[4..],
            );
            return self.emit(
                origin.port,
                origin.vlan,
                origin.mac,
                reply.ok_or(DropReason::NoBuffer)?,
            );
        }
        let answerable = matches!(kind, PacketKind::Udp)
            || matches!(kind, PacketKind::Tcp { flags, .. } if flags & RST == 0);
        if self.config.reject_closed
            && answerable
            && self.limits.rejections.allows(self.now, Duration::from_millis(10), 100)
            && (frame.offload().checksum != Checksum::Unverified
                || transport::verify(ip, payload).is_ok())
        {
            let answer = match kind {
                PacketKind::Tcp { flags, sequence } => builder(Protocol::TCP).build(
                    &self.pool,
                    &reset(tuple, payload, flags, sequence),
                    &[],
                ),
                _ => {
                    let (head, most) = if v6 { ([1, 4], QUOTED_V6) } else { ([3, 3], QUOTED_V4) };
                    builder(Protocol::ICMP).build(
                        &self.pool,
                        &[head[0], head[1], 0, 0, 0, 0, 0, 0],
                        &packet[..packet.len().min(most)],
                    )
                }
            };
            self.emit(origin.port, origin.vlan, origin.mac, answer.ok_or(DropReason::NoBuffer)?)?;
        }
        Err(DropReason::Unsolicited)
    }
}

/// Builds the header of the reset that answers a segment (RFC 9293, 3.10.7.1).
fn reset(tuple: &FiveTuple, segment: &[u8], flags: u8, sequence: u32) -> [u8; 20] {
    let mut header = [0; 20];
    header[..4].copy_from_slice(
        [tuple.destination_port, tuple.source_port].map(u16::to_be_bytes).as_flattened(),
    );
    (header[12], header[13]) = (5 << 4, RST);
    if flags & ACK != 0 {
        header[4..8].copy_from_slice(&segment[8..12]);
    } else {
        let data_len =
            u32::try_from(segment.len() - usize::from(segment[12] >> 4) * 4).unwrap_or(0);
        header[8..12].copy_from_slice(
            &sequence.wrapping_add(data_len + (flags & (SYN | FIN)).count_ones()).to_be_bytes(),
        );
        header[13] |= ACK;
    }
    header
}

//! The switch's own replies to packets that match no flow and no rule, and its own TCP segments.

use core::time::Duration;

use pinnace_dma::{Checksum, Mac, Packet};
use pinnace_wire::IpBuilder;

use super::{Origin, PortId, Switch};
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

/// The fields of a TCP segment that has no data.
#[derive(Clone, Copy)]
pub struct TcpControl {
    pub flags: u8,
    pub sequence: u32,
    pub acknowledged: u32,
}

impl Switch {
    /// Answers an echo request. If [the sender may be told](Self::may_reject), this also answers TCP
    /// with a reset and UDP with "port unreachable".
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
        if origin.is_bound {
            return Ok(());
        } else if kind == PacketKind::EchoRequest {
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
        if self.may_reject(origin, tuple, kind)
            && (frame.offload().checksum != Checksum::Unverified
                || transport::verify(ip, payload).is_ok())
        {
            if let Some(reset) = reset_for(payload, kind) {
                self.send_tcp(origin.port, origin.vlan, origin.mac, &tuple.reversed(), reset)?;
            } else {
                let (head, most) = if v6 { ([1, 4], QUOTED_V6) } else { ([3, 3], QUOTED_V4) };
                let error = builder(Protocol::ICMP).build(
                    &self.pool,
                    &[head[0], head[1], 0, 0, 0, 0, 0, 0],
                    &packet[..packet.len().min(most)],
                );
                self.emit(
                    origin.port,
                    origin.vlan,
                    origin.mac,
                    error.ok_or(DropReason::NoBuffer)?,
                )?;
            }
        }
        Err(DropReason::Unsolicited)
    }

    /// Whether to tell a packet's sender that its port is closed. TCP senders are always told if
    /// they are endpoints, or if their connection may have been to an endpoint that has ended.
    fn may_reject(&mut self, origin: Origin, tuple: &FiveTuple, kind: PacketKind) -> bool {
        let is_owed = match kind {
            PacketKind::Tcp { flags, .. } if flags & RST != 0 => return false,
            PacketKind::Tcp { .. } if self.is_restarting() && !kind.is_syn() => {
                return self.resets.has_ended(tuple.destination_port);
            }
            PacketKind::Tcp { .. } if origin.port != PortId::UPLINK => {
                !self.is_restarting() || self.resets.has_ended(tuple.destination_port)
            }
            PacketKind::Tcp { .. } => {
                !kind.is_syn() && self.resets.has_ended(tuple.destination_port)
            }
            PacketKind::Udp => false,
            _ => return false,
        };
        let workers = self.worker.count();
        let (interval, burst) = (Duration::from_millis(10) * workers.into(), 100 / workers);
        is_owed
            || self.config.reject_closed
                && self.limits.rejections.allows(self.now, interval, burst.into())
    }

    /// Builds and queues a TCP segment that has no data.
    pub(super) fn send_tcp(
        &mut self,
        to: PortId,
        vlan: u16,
        mac: Mac,
        tuple: &FiveTuple,
        TcpControl { flags, sequence, acknowledged }: TcpControl,
    ) -> Result<(), DropReason> {
        let mut header = [0; 20];
        let ports = [tuple.source_port, tuple.destination_port].map(u16::to_be_bytes);
        header[..4].copy_from_slice(ports.as_flattened());
        header[4..12]
            .copy_from_slice([sequence, acknowledged].map(u32::to_be_bytes).as_flattened());
        (header[12], header[13]) = (5 << 4, flags);
        let builder = IpBuilder {
            source: tuple.source.ip(),
            destination: tuple.destination.ip(),
            protocol: Protocol::TCP,
            hop_limit: HOP_LIMIT,
        };
        let frame = builder.build(&self.pool, &header, &[]).ok_or(DropReason::NoBuffer)?;
        self.emit(to, vlan, mac, frame)
    }
}

/// The reset that answers a TCP segment (RFC 9293, 3.10.7.1). `None` for any other kind of packet.
fn reset_for(segment: &[u8], kind: PacketKind) -> Option<TcpControl> {
    let PacketKind::Tcp { flags, sequence, acknowledged } = kind else { return None };
    if flags & ACK != 0 {
        return Some(TcpControl { flags: RST, sequence: acknowledged, acknowledged: 0 });
    }
    let data_len = u32::try_from(segment.len() - usize::from(segment[12] >> 4) * 4).unwrap_or(0);
    let acknowledged = sequence.wrapping_add(data_len + (flags & (SYN | FIN)).count_ones());
    Some(TcpControl { flags: RST | ACK, sequence: 0, acknowledged })
}

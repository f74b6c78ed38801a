//! Puts outgoing TCP segments into packets.

use core::num::NonZeroU16;

use pinnace_dma::{Packet, Segmentation};
use pinnace_tcp::{BufferPool, Header, Tcb};
use smoltcp::wire::IpProtocol;

use super::connection::SocketPair;
use crate::{egress::HOP_LIMIT, network::Network};

/// The most data in a frame with segmentation offload. With its headers it stays under 64 KiB.
const FRAME_LEN: usize = 65_535 - 128;

/// Sends a connection's pending segments. Returns false if the transmit queue filled up first.
#[inline]
pub fn drain(
    tcb: &mut Tcb,
    pair: &SocketPair,
    pool: &mut BufferPool,
    network: &mut Network,
) -> bool {
    let frame_len = if network.egress.link.segmentation_offload { FRAME_LEN } else { 0 };
    let hop_limit = tcb.options.hop_limit.map_or(HOP_LIMIT, |it| it.get());
    while network.egress.has_room() {
        let Some(it) = tcb.output(frame_len, pool, network.now) else { return true };
        let tail = if network.egress.gathers { it.tail() } else { &[] };
        let fill = |data: &mut [u8]| it.copy_to(data);
        let Some(mut packet) = build_segment(&it.header, it.len - tail.len(), fill, pair, network)
        else {
            continue;
        };
        network.egress.add_tail(&mut packet, tail);
        if it.len > it.segment_len {
            let size = u16::try_from(it.segment_len).ok().and_then(NonZeroU16::new);
            let header_len = it.header.wire_len().into();
            packet.offload_mut().segmentation =
                size.map(|size| Segmentation { size, header_len, ipv6: false });
        }
        network.send(packet, pair.ips(), IpProtocol::Tcp, hop_limit);
    }
    false
}

/// Sends a segment without data.
pub fn send_control(header: &Header, pair: &SocketPair, network: &mut Network) {
    if let Some(packet) = build_segment(header, 0, |_| {}, pair, network) {
        network.send(packet, pair.ips(), IpProtocol::Tcp, HOP_LIMIT);
    }
}

/// Builds a segment with `len` bytes of data, which `fill` writes.
#[inline]
fn build_segment(
    header: &Header,
    len: usize,
    fill: impl FnOnce(&mut [u8]),
    pair: &SocketPair,
    network: &mut Network,
) -> Option<Packet> {
    let header_len = header.wire_len();
    let mut packet = network.egress.take(usize::from(header_len) + len)?;
    let (front, data) = packet.split_at_mut(header_len.into());
    header.emit([pair.local.port(), pair.remote.port()], front);
    fill(data);
    Some(packet)
}

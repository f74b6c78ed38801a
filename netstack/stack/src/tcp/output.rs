//! Puts outgoing TCP segments into packets.

use core::num::NonZeroU16;

use pinnace_dma::{Link, Packet, Segmentation};
use pinnace_tcp::{BufferPool, Header, OutgoingSegment, Tcb};
use smoltcp::wire::IpProtocol;

use super::connection::SocketPair;
use crate::network::Network;

/// The most data in a frame with segmentation offload. With its headers it stays under 64 KiB.
const FRAME_LEN: usize = 65_535 - 128;

/// From this length on, a segment's data is worth handing to the link without a copy.
const MIN_PARTS_LEN: usize = 4 << 10;

/// Sends a connection's pending segments. Returns false if the transmit queue filled up first. With
/// a `link`, long segments may go straight to that.
#[inline]
pub fn drain(
    tcb: &mut Tcb,
    pair: &SocketPair,
    pool: &mut BufferPool,
    network: &mut Network,
    mut link: Option<&mut (dyn Link + '_)>,
) -> bool {
    let frame_len = if network.egress.link.segmentation_offload { FRAME_LEN } else { 0 };
    let hop_limit =
        tcb.options.hop_limit.map_or(network.hop_limit(pair.remote.ip()), |it| it.get());
    while network.egress.has_room() {
        let Some(it) = tcb.output(frame_len, pool, network.now) else { return true };
        if it.len >= MIN_PARTS_LEN
            && network.egress.gathers
            && let Some(link) = link.as_deref_mut()
            && send_parts(&it, pair, hop_limit, network, link)
        {
            continue;
        }
        let tail = if network.egress.gathers { it.tail() } else { &[] };
        let fill = |data: &mut [u8]| it.copy_to(data);
        let Some(mut packet) = build_segment(&it.header, it.len - tail.len(), fill, pair, network)
        else {
            continue;
        };
        network.egress.add_tail(&mut packet, tail);
        set_segmentation(&mut packet, &it);
        network.send(packet, pair.ips(), IpProtocol::Tcp, hop_limit);
        if !it.header.rst && tcb.has_sent_all() {
            debug_assert!(tcb.output(frame_len, pool, network.now).is_none());
            return true;
        }
    }
    false
}

/// Hands a segment's data to `link` from where it is in the send buffer, if the link can take it so.
#[inline(never)]
fn send_parts(
    segment: &OutgoingSegment<'_>,
    pair: &SocketPair,
    hop_limit: u8,
    network: &mut Network,
    link: &mut dyn Link,
) -> bool {
    let Some(data) = segment.parts() else { return false };
    build_segment(&segment.header, 0, |_| {}, pair, network).is_some_and(|mut header| {
        set_segmentation(&mut header, segment);
        network.send_parts(header, data, pair.ips(), hop_limit, link)
    })
}

/// Asks the link to cut a packet into segments, if it is longer than one.
#[inline]
fn set_segmentation(packet: &mut Packet, segment: &OutgoingSegment<'_>) {
    if segment.len > segment.segment_len {
        let size = u16::try_from(segment.segment_len).ok().and_then(NonZeroU16::new);
        let header_len = segment.header.wire_len().into();
        packet.offload_mut().segmentation =
            size.map(|size| Segmentation { size, header_len, ipv6: false });
    }
}

/// Sends a segment without data.
pub fn send_control(header: &Header, pair: &SocketPair, network: &mut Network) {
    if let Some(packet) = build_segment(header, 0, |_| {}, pair, network) {
        network.send(packet, pair.ips(), IpProtocol::Tcp, network.hop_limit(pair.remote.ip()));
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

//! Puts segments into packets.

use core::num::NonZeroU16;

use pinnace_dma::Segmentation;
use pinnace_tcp::{Header, Machine, Pool};
use smoltcp::wire::IpProtocol;

use super::connection::Ends;
use crate::network::Network;

/// The data in a frame that the link cuts up. With its headers it stays under 64 KiB.
const FRAME_LEN: usize = 65_535 - 128;

/// Sends what a machine owes. False if room ran out first.
#[inline]
pub fn drain(machine: &mut Machine, ends: &Ends, pool: &mut Pool, network: &mut Network) -> bool {
    let frame_len = if network.egress.link.segmentation_offload { FRAME_LEN } else { 0 };
    while network.egress.has_room() {
        let Some(it) = machine.output(frame_len, pool, network.now) else { return true };
        send(&it.header, it.len, it.segment_len, |data| it.copy_to(data), ends, network);
    }
    false
}

/// Sends a segment without data.
pub fn answer(header: &Header, ends: &Ends, network: &mut Network) {
    send(header, 0, 0, |_| {}, ends, network);
}

#[inline]
fn send(
    header: &Header,
    len: usize,
    segment_len: usize,
    fill: impl FnOnce(&mut [u8]),
    ends: &Ends,
    network: &mut Network,
) {
    let header_len = header.wire_len();
    let Some(mut packet) = network.egress.take(usize::from(header_len) + len) else { return };
    let (front, data) = packet.split_at_mut(header_len.into());
    header.emit([ends.local.port(), ends.remote.port()], front);
    fill(data);
    let size =
        u16::try_from(segment_len).ok().and_then(NonZeroU16::new).filter(|_| len > segment_len);
    packet.offload_mut().segmentation =
        size.map(|size| Segmentation { size, header_len: header_len.into(), ipv6: false });
    network.send(packet, ends.path(), IpProtocol::Tcp);
}

//! Rewrites a packet's addresses, ports or VLAN tag, and updates its checksums (RFC 1624).

use pinnace_dma::{Checksum, Packet, checksum};
use smoltcp::wire::Ipv4Packet;

use super::{FiveTuple, IP_OFFSET, VLAN, ip::IpInfo};
use crate::{DropReason, Protocol};

/// Changes the 5-tuple of the IP packet in `bytes` from `old` to `new`. Only IPv4 addresses are
/// ever changed. The packet may be a later fragment, or truncated in an ICMP error's quote. A
/// `partial` checksum covers only the pseudo-header, and is not yet inverted.
pub fn translate(bytes: &mut [u8], ip: &IpInfo, old: &FiveTuple, new: &FiveTuple, partial: bool) {
    let (header, payload) = bytes.split_at_mut(ip.payload_start);
    let addresses =
        |tuple: &FiveTuple| [tuple.source, tuple.destination].map(|it| it.0.to_be_bytes());
    if !ip.is_v6() {
        let [[.., a, b, c, d], [.., e, f, g, h]] = addresses(new);
        header[12..20].copy_from_slice(&[a, b, c, d, e, f, g, h]);
        Ipv4Packet::new_unchecked(header).fill_checksum();
    }
    let ports = |tuple: &FiveTuple| [tuple.source_port, tuple.destination_port];
    let (range, field) = match ip.protocol {
        _ if ip.fragment.is_some_and(|it| it.offset != 0) => return,
        Protocol::TCP => (0..4, 16),
        Protocol::UDP => (0..4, 6),
        Protocol::ICMP => (4..6, 2),
        _ => return,
    };
    match &mut payload[range] {
        // One of an echo's ports is its identifier, and the other is zero.
        identifier @ [_, _] => {
            identifier.copy_from_slice(&(new.source_port | new.destination_port).to_be_bytes())
        }
        both => both.copy_from_slice(ports(new).map(u16::to_be_bytes).as_flattened()),
    }
    let covered = |tuple: &FiveTuple| {
        let has_addresses = ip.protocol != Protocol::ICMP || ip.is_v6();
        let addresses =
            if has_addresses { checksum::data(addresses(tuple).as_flattened()) } else { 0 };
        let [source, destination] = if partial { [0; 2] } else { ports(tuple) };
        checksum::combine(&[addresses, source, destination])
    };
    let Some(field) = payload.get_mut(field..).and_then(<[u8]>::first_chunk_mut) else { return };
    let adjusted = |sum| checksum::combine(&[sum, !covered(old), covered(new)]);
    *field = match u16::from_be_bytes(*field) {
        sum if partial => adjusted(sum),
        0 if ip.protocol == Protocol::UDP => 0,
        sum if ip.protocol == Protocol::UDP && adjusted(!sum) == u16::MAX => u16::MAX,
        sum => !adjusted(!sum),
    }
    .to_be_bytes();
}

/// Removes a frame's VLAN tag, and returns the VLAN ID, or 0 if there was no tag.
#[inline]
pub fn untag(frame: &mut Packet) -> Result<u16, DropReason> {
    let Some(&[.., 0x81, 0x00, high, low, _, _]) = frame.first_chunk::<18>() else { return Ok(0) };
    frame.copy_within(..12, 4);
    frame.strip(4);
    move_offload(frame, -4).ok_or(DropReason::BadOffload)?;
    Ok(u16::from_be_bytes([high & 0xf, low]))
}

/// Adds a VLAN tag to an untagged frame.
pub fn tag(frame: &mut Packet, vlan: u16) {
    frame.prepend(4);
    frame.copy_within(4..4 + 12, 0);
    frame[12..IP_OFFSET + 2].copy_from_slice([VLAN, vlan].map(u16::to_be_bytes).as_flattened());
    move_offload(frame, 4);
}

/// Shifts the offsets in a frame's offload request, after a tag was added or removed.
fn move_offload(frame: &mut Packet, distance: i16) -> Option<()> {
    let offload = frame.offload_mut();
    if let Some(segmentation) = &mut offload.segmentation {
        segmentation.header_len = segmentation.header_len.saturating_add_signed(distance);
    }
    if let Checksum::Partial { start, .. } = &mut offload.checksum {
        *start = start.checked_add_signed(distance)?;
    }
    Some(())
}

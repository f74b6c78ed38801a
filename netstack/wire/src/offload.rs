//! Checksum offload in software, for links that lack it.

use pinnace_dma::{Checksum, Packet, checksum};

/// Finishes a frame's partial checksum, as a NIC would. Any other frame is left alone.
pub fn complete_checksum(frame: &mut Packet) {
    let Checksum::Partial { start, offset } = frame.offload().checksum else { return };
    frame.offload_mut().checksum = Checksum::Unverified;
    let Some(covered) = frame.get_mut(usize::from(start)..) else { return };
    let sum = match !checksum::data(covered) {
        // In UDP, whose field is at 6, zero would mean that there is no checksum.
        0 if offset == 6 => u16::MAX,
        sum => sum,
    };
    if let Some(field) = covered.get_mut(usize::from(offset)..usize::from(offset) + 2) {
        field.copy_from_slice(&sum.to_be_bytes());
    }
}

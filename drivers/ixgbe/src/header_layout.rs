//! Recognises a frame whose checksum the NIC's current context already describes.

use pinnace_dma::{Checksum, Offload};
use pinnace_intel::offload::{Headers, MAX_LEN, Work};

/// Where the headers of an untagged frame are. The default matches no frame.
#[derive(Clone, Copy, Default)]
pub struct HeaderLayout {
    ethertype: [u8; 2],
    checksum: u32,
    /// The number of frame lengths, counting down from the longest, that hold the headers.
    lengths: u16,
}

impl HeaderLayout {
    /// The layout of `frame`, if other frames can share its context.
    #[inline]
    pub fn of(frame: &[u8], offload: Offload, work: &Work) -> Option<Self> {
        let Headers { transport, is_tcp, .. } = work.headers.filter(|it| it.ip == 14)?;
        let (Checksum::Partial { start, offset }, None) = (offload.checksum, offload.segmentation)
        else {
            return None;
        };
        let shortest = transport.saturating_add(if is_tcp { 20 } else { 8 });
        Some(Self {
            ethertype: *frame.get(12..)?.first_chunk()?,
            checksum: Self::key(start, offset),
            lengths: (MAX_LEN + 1).saturating_sub(shortest).try_into().ok()?,
        })
    }

    /// A checksum's start and offset as one number, which takes one comparison.
    #[inline]
    fn key(start: u16, offset: u16) -> u32 {
        u32::from(start) | u32::from(offset) << 16
    }

    #[inline]
    pub fn matches_frame(self, frame: &[u8], checksum: &Checksum) -> bool {
        matches!(*checksum, Checksum::Partial { start, offset } if Self::key(start, offset) == self.checksum)
            && MAX_LEN.wrapping_sub(frame.len()) < self.lengths.into()
            && frame.get(12..14) == Some(&self.ethertype)
    }
}

//! The memory of a connection that is busy.

use alloc::{boxed::Box, vec, vec::Vec};
use core::ops::Range;

/// A record's type, version and length.
pub const HEADER_LEN: usize = 5;
/// The most data in a record.
pub const MAX_DATA: usize = 1 << 14;
/// The longest protected record, with its header (RFC 8446, 5.2).
pub const MAX_RECORD: usize = HEADER_LEN + MAX_DATA + 256;
/// A handshake message must lie in here whole, with the headers of its records.
const INPUT_LEN: usize = MAX_RECORD + 1024;

/// What has come from the wire and what is to go to it. Once it [is empty](Self::is_empty),
/// another connection can have it.
pub struct Buffers {
    pub(crate) input: Box<[u8]>,
    /// The part of `input` that has not been looked at.
    pub(crate) unread: Range<usize>,
    /// The part that is decrypted, and waits to be taken.
    pub(crate) data: Range<usize>,
    pub(crate) output: Vec<u8>,
    /// The part of `output` that is ready for the wire. A record may be growing after it.
    pub(crate) ready: Range<usize>,
}

impl Buffers {
    /// The memory that one takes.
    pub const FOOTPRINT: usize = INPUT_LEN + MAX_RECORD;

    /// Where the next bytes from the wire go. Ask only when no data waits to be taken.
    #[inline]
    pub fn room(&mut self) -> &mut [u8] {
        if self.unread.start > 0 {
            self.input.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        &mut self.input[self.unread.end..]
    }

    /// Says that so many bytes have been put in the [`room`](Self::room).
    #[inline]
    pub fn arrived(&mut self, len: usize) {
        self.unread.end += len;
    }

    /// Decrypted data.
    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.input[self.data.clone()]
    }

    /// Says that so much of the [`data`](Self::data) has been used.
    #[inline]
    pub fn taken(&mut self, len: usize) {
        self.data.start += len;
    }

    /// What is ready for the wire.
    #[inline]
    pub fn outgoing(&self) -> &[u8] {
        &self.output[self.ready.clone()]
    }

    /// Says that so much of the [`outgoing`](Self::outgoing) has gone.
    #[inline]
    pub fn sent(&mut self, len: usize) {
        self.ready.start += len;
        if self.ready.start == self.output.len() {
            self.output.clear();
            self.ready = 0..0;
        }
    }

    /// Whether it holds nothing in either direction.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unread.is_empty() && self.data.is_empty() && self.output.is_empty()
    }

    /// Forgets what it holds.
    #[inline]
    pub fn clear(&mut self) {
        (self.unread, self.data, self.ready) = (0..0, 0..0, 0..0);
        self.output.clear();
    }

    /// The length with its header of the record that starts `offset` bytes into what is unread.
    #[inline]
    pub(crate) fn record_len(&self, offset: usize) -> Option<usize> {
        let [_, _, _, high, low] = *self.input[self.unread.clone()].get(offset..)?.first_chunk()?;
        Some(HEADER_LEN + usize::from(u16::from_be_bytes([high, low])))
    }
}

impl Default for Buffers {
    fn default() -> Self {
        let (input, output) = (vec![0; INPUT_LEN].into(), Vec::with_capacity(MAX_RECORD));
        Self { input, unread: 0..0, data: 0..0, output, ready: 0..0 }
    }
}

//! The input and output buffers of a connection that is in use.

use alloc::{boxed::Box, vec, vec::Vec};
use core::ops::Range;

/// The length of a record's header: its type, version and length.
pub const HEADER_LEN: usize = 5;
/// The most plaintext in a record.
pub const MAX_PLAINTEXT: usize = 1 << 14;
/// The longest protected record, with its header (RFC 8446, 5.2).
pub const MAX_RECORD: usize = HEADER_LEN + MAX_PLAINTEXT + 256;
/// A handshake message must fit in the input buffer whole, with the headers of its records.
const INPUT_LEN: usize = MAX_RECORD + 1024;

/// The bytes received from a socket and those to be sent to it. Once the buffers
/// [are empty](Self::is_empty), another connection can use them.
pub struct Buffers {
    pub(crate) input: Box<[u8]>,
    /// The part of `input` that has been received and not processed.
    pub(crate) unread: Range<usize>,
    /// The part of `input` that has been decrypted and not consumed.
    pub(crate) plaintext: Range<usize>,
    pub(crate) output: Vec<u8>,
    /// The part of `output` that is encrypted and unsent. An unfinished record may follow it.
    pub(crate) ready: Range<usize>,
}

impl Buffers {
    /// The memory that a `Buffers` takes.
    pub const FOOTPRINT: usize = INPUT_LEN + MAX_RECORD;

    /// The space to read into from the socket. Call this only when there is no
    /// [`plaintext`](Self::plaintext), which it may overwrite.
    #[inline]
    pub fn input_space(&mut self) -> &mut [u8] {
        if self.unread.start > 0 {
            self.input.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        &mut self.input[self.unread.end..]
    }

    /// Records that `len` bytes were read into the [`input_space`](Self::input_space).
    #[inline]
    pub fn mark_received(&mut self, len: usize) {
        self.unread.end += len;
    }

    /// The decrypted bytes that have not been consumed.
    #[inline]
    pub fn plaintext(&self) -> &[u8] {
        &self.input[self.plaintext.clone()]
    }

    /// Discards the first `len` bytes of the [`plaintext`](Self::plaintext).
    #[inline]
    pub fn consume_plaintext(&mut self, len: usize) {
        self.plaintext.start += len;
    }

    /// The bytes to write to the socket.
    #[inline]
    pub fn outgoing(&self) -> &[u8] {
        &self.output[self.ready.clone()]
    }

    /// Records that `len` of the [`outgoing`](Self::outgoing) bytes were written.
    #[inline]
    pub fn mark_sent(&mut self, len: usize) {
        self.ready.start += len;
        if self.ready.start == self.output.len() {
            self.output.clear();
            self.ready = 0..0;
        }
    }

    /// Whether the buffers hold nothing in either direction.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unread.is_empty() && self.plaintext.is_empty() && self.output.is_empty()
    }

    /// Discards the contents, and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        (self.unread, self.plaintext, self.ready) = (0..0, 0..0, 0..0);
        self.output.clear();
    }

    /// The length, header included, of the record that starts `offset` bytes into the unread input.
    #[inline]
    pub(crate) fn record_len(&self, offset: usize) -> Option<usize> {
        let [_, _, _, high, low] = *self.input[self.unread.clone()].get(offset..)?.first_chunk()?;
        Some(HEADER_LEN + usize::from(u16::from_be_bytes([high, low])))
    }
}

impl Default for Buffers {
    fn default() -> Self {
        let (input, output) = (vec![0; INPUT_LEN].into(), Vec::with_capacity(MAX_RECORD));
        Self { input, unread: 0..0, plaintext: 0..0, output, ready: 0..0 }
    }
}

//! The input and output buffers of a connection that is in use.

use alloc::vec::Vec;
use core::ops::Range;

/// The length of a record's header: its type, version and length.
pub const HEADER_LEN: usize = 5;
/// The most plaintext in a record.
pub const MAX_PLAINTEXT: usize = 1 << 14;
/// The longest protected record, with its header (RFC 8446, 5.2).
pub const MAX_RECORD: usize = HEADER_LEN + MAX_PLAINTEXT + 256;
/// A handshake message must fit in the input buffer whole, with the headers of its records.
const MAX_INPUT_LEN: usize = MAX_RECORD + 1024;

/// The bytes received from a socket and those to be sent to it. Once the buffers
/// [are empty](Self::is_empty), another connection can use them.
#[derive(Default)]
pub struct Buffers {
    pub(crate) input: Vec<u8>,
    /// The part of `input` that has been received and not processed.
    pub(crate) unread: Range<usize>,
    /// The part of `input` that has been decrypted and not consumed.
    pub(crate) plaintext: Range<usize>,
    pub(crate) output: Vec<u8>,
    /// The part of `output` that is encrypted and unsent. An unfinished record may follow it.
    pub(crate) ready: Range<usize>,
}

impl Buffers {
    /// The most that a record adds to its plaintext.
    pub const RECORD_OVERHEAD: usize = HEADER_LEN + 8 + 16;

    /// The length of a record's header.
    pub const HEADER_LEN: usize = HEADER_LEN;

    /// The first size of the input buffer, which has room for a usual ClientHello or request.
    pub const MIN_INPUT_LEN: usize = 2560;

    /// How many bytes the next [`input_space`](Self::input_space) allocates. A full buffer grows to
    /// hold its whole record at once, so that a record which has its memory can always be finished.
    #[inline]
    pub fn input_growth(&self) -> usize {
        let len = self.input.len();
        if len < Self::MIN_INPUT_LEN {
            Self::MIN_INPUT_LEN
        } else if self.unread.len() < len {
            0
        } else {
            self.record_len(0).filter(|&record| record > len).unwrap_or(2 * len).min(MAX_INPUT_LEN)
        }
    }

    /// The space to read into from the socket. Call this only when there is no
    /// [`plaintext`](Self::plaintext), which it may overwrite.
    #[inline]
    pub fn input_space(&mut self) -> &mut [u8] {
        if self.unread.start > 0 {
            self.input.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if let len @ 1.. = self.input_growth() {
            self.grow_input(len);
        }
        &mut self.input[self.unread.end..]
    }

    /// Grows the input buffer to `len` bytes, or to its largest size if that is less.
    pub fn grow_input(&mut self, len: usize) {
        let len = len.min(MAX_INPUT_LEN).max(self.input.len());
        self.input.reserve_exact(len - self.input.len());
        self.input.resize(len, 0);
    }

    /// Whether some input has been received and not processed.
    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Whether the unread input is as long as it may be.
    pub(crate) fn is_input_full(&self) -> bool {
        self.unread.len() == MAX_INPUT_LEN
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

    /// The bytes that are yet to be written to the socket, with those of an unfinished record.
    #[inline]
    pub fn unsent_len(&self) -> usize {
        self.output.len() - self.ready.start
    }

    /// Frees most of the memory that the contents do not need, for a connection that must wait.
    pub fn shrink(&mut self) {
        let start =
            if self.plaintext.is_empty() { self.unread.start } else { self.plaintext.start };
        let len = self.unread.end - start;
        let needed = len.max(self.unread.start - start + self.record_len(0).unwrap_or(0));
        if self.input.len() > 2 * needed + Self::MIN_INPUT_LEN {
            let mut smaller = alloc::vec![0; needed];
            smaller[..len].copy_from_slice(&self.input[start..self.unread.end]);
            self.input = smaller;
            (self.plaintext, self.unread) =
                (0..self.plaintext.len(), self.unread.start - start..len);
        }
        if self.output.capacity() > 2 * self.output.len() + Self::MIN_INPUT_LEN {
            self.output.shrink_to_fit();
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
        Self::first_record_len(self.input[self.unread.clone()].get(offset..)?)
    }

    /// The length, header included, of the record that `bytes` start with, if they hold its header.
    #[inline]
    pub fn first_record_len(bytes: &[u8]) -> Option<usize> {
        let [_, _, _, high, low] = *bytes.first_chunk()?;
        Some(HEADER_LEN + usize::from(u16::from_be_bytes([high, low])))
    }
}

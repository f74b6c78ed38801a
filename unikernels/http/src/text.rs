//! Writing text into byte buffers without allocating a `String`.

use alloc::vec::Vec;
use core::fmt;

#[inline(always)]
pub fn append<const N: usize>(buffer: &mut Vec<u8>, parts: [&[u8]; N]) {
    for part in parts {
        buffer.extend_from_slice(part);
    }
}

/// Appends to a buffer, and fails rather than make it longer than `max_len`.
pub struct VecWriter<'a> {
    pub buffer: &'a mut Vec<u8>,
    pub max_len: usize,
}

impl fmt::Write for VecWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.buffer.len() + text.len() > self.max_len {
            return Err(fmt::Error);
        }
        self.buffer.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

/// Overwrites a slice from its start, and fails at its end. It holds the part not yet written.
pub struct SliceWriter<'a>(pub &'a mut [u8]);

impl fmt::Write for SliceWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.split_off_mut(..text.len()).ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        Ok(())
    }
}

/// `target` with each byte that is not UTF-8 percent-encoded, if it has any. Old links have such bytes.
#[cold]
pub fn escape_invalid(target: &[u8]) -> Option<Vec<u8>> {
    let mut escaped = Vec::new();
    for chunk in target.utf8_chunks() {
        escaped.extend_from_slice(chunk.valid().as_bytes());
        for &byte in chunk.invalid() {
            let [high, low] = [byte >> 4, byte & 15].map(|it| b"0123456789ABCDEF"[usize::from(it)]);
            escaped.extend_from_slice(&[b'%', high, low]);
        }
    }
    Some(escaped).filter(|it| it.len() > target.len())
}

//! A ring buffer for part of a byte stream. It borrows its memory from the pool only while it holds
//! data.

use alloc::vec::Vec;

use crate::pool::{MIN_BUFFER_LEN, Pool, Reusable};

/// A ring buffer whose offsets count from its front. Its owner tracks which bytes are valid.
#[derive(Default)]
pub struct RingBuffer {
    bytes: Vec<u8>,
    front: usize,
    /// The recent high-water mark. The next buffer that is taken starts at this size.
    pub peak: usize,
}

impl RingBuffer {
    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.len()
    }

    /// Grows towards `wanted` bytes, and keeps the first `filled`. `limit` is the most that the
    /// buffer can come to hold. Returns the new capacity.
    #[inline]
    pub fn reserve(
        &mut self,
        wanted: usize,
        limit: usize,
        filled: usize,
        pool: &mut Pool<impl Reusable>,
    ) -> usize {
        if wanted > self.capacity() {
            let len = match wanted.max(self.peak.min(limit)) {
                ..=MIN_BUFFER_LEN => MIN_BUFFER_LEN,
                len => len.next_power_of_two().min(pool.max_buffer_len()),
            };
            if len > self.capacity() {
                self.resize(len, filled, pool);
            }
        }
        self.capacity()
    }

    /// Moves to a smaller buffer if one holds `needed` bytes, and keeps the first `filled`.
    #[inline]
    pub fn shrink(&mut self, needed: usize, filled: usize, pool: &mut Pool<impl Reusable>) {
        let needed = needed.max(filled).max(MIN_BUFFER_LEN);
        if self.capacity() / 2 >= needed {
            self.resize(needed.next_power_of_two(), filled, pool);
        }
    }

    /// Moves the first `filled` bytes to a buffer of `len`, if the pool has one.
    #[inline]
    fn resize(&mut self, len: usize, filled: usize, pool: &mut Pool<impl Reusable>) {
        if let Some(mut other) = pool.take(len) {
            if self.capacity() > 0 {
                self.read(0, &mut other[..filled]);
                self.release(pool);
            }
            (self.bytes, self.peak) = (other, self.peak / 2);
        }
    }

    /// Returns the memory to the pool.
    #[inline]
    pub fn release(&mut self, pool: &mut Pool<impl Reusable>) {
        if self.capacity() > 0 {
            pool.put_back(core::mem::take(&mut self.bytes));
            self.front = 0;
        }
    }

    /// Moves the front on by `len` bytes.
    #[inline]
    pub fn advance(&mut self, len: usize) {
        self.front = self.index(len);
    }

    #[inline]
    fn index(&self, offset: usize) -> usize {
        (self.front + offset) & self.capacity().saturating_sub(1)
    }

    /// The `len` bytes from `offset` on, or fewer if the buffer wraps before their end.
    #[inline]
    pub fn contiguous(&self, offset: usize, len: usize) -> &[u8] {
        let rest = &self.bytes[self.index(offset)..];
        &rest[..len.min(rest.len())]
    }

    #[inline]
    pub fn contiguous_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        let index = self.index(offset);
        let len = len.min(self.capacity() - index);
        &mut self.bytes[index..][..len]
    }

    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        let first = self.contiguous(offset, into.len());
        let (front, back) = into.split_at_mut(first.len());
        front.copy_from_slice(first);
        if !back.is_empty() {
            back.copy_from_slice(&self.bytes[..back.len()]);
        }
    }

    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.peak = self.peak.max(offset + bytes.len());
        let first = self.contiguous_mut(offset, bytes.len());
        let (front, back) = bytes.split_at(first.len());
        first.copy_from_slice(front);
        if !back.is_empty() {
            self.bytes[..back.len()].copy_from_slice(back);
        }
    }
}

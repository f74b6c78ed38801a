//! The send queue: bytes that wait to be sent or acknowledged (RFC 9293, 3.9.1.2).
//!
//! Static data is queued by reference. All other data is copied into a ring buffer, which leaves no
//! gaps for the static data in between.

use alloc::collections::VecDeque;
use core::ops::Range;

use crate::{
    pool::{Pool, Reusable},
    ring::RingBuffer,
    sequence::Position,
};

const MAX_STATIC_SLICES: usize = 256;

/// Static data in the stream, starting at position `at`.
struct StaticSlice {
    at: Position,
    bytes: &'static [u8],
    /// The number of bytes that had been copied into the ring before this slice.
    after: usize,
}

/// One connection's unsent and unacknowledged bytes.
pub struct SendQueue {
    ring: RingBuffer,
    slices: VecDeque<StaticSlice>,
    end: Position,
    /// The number of bytes that have entered the ring, and the number that have left it.
    entered: usize,
    left: usize,
    /// The free space that [`reserve`](Self::reserve) has promised, until the next ACK.
    room: usize,
    /// The most that the pool let the ring hold at the last `reserve`.
    pub allowance: usize,
}

impl SendQueue {
    pub fn new() -> Self {
        let slices = VecDeque::with_capacity(4);
        let ring = RingBuffer::default();
        Self { ring, slices, end: 0, entered: 0, left: 0, room: 0, allowance: 0 }
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        self.slices.capacity() * size_of::<StaticSlice>()
    }

    /// Starts an empty queue at position `at`. `expected` is the size of the first buffer to ask
    /// for.
    #[inline]
    pub fn start(&mut self, at: Position, expected: usize) {
        (self.ring.peak, self.end, self.entered, self.left) = (expected, at, 0, 0);
        (self.room, self.allowance) = (0, usize::MAX);
    }

    #[inline]
    pub fn clear(&mut self, pool: &mut Pool<impl Reusable>) {
        self.ring.release(pool);
        self.slices.clear();
    }

    /// The number of bytes in the ring, which excludes static data.
    #[inline]
    pub fn copied(&self) -> usize {
        self.entered - self.left
    }

    /// The ring's recent high-water mark.
    #[inline]
    pub fn peak(&self) -> usize {
        self.ring.peak
    }

    /// Tries to make room for `wanted` more bytes in the ring, which may hold `limit`. Returns how
    /// many can then be written, which may be more or fewer.
    #[inline]
    pub fn reserve(
        &mut self,
        wanted: usize,
        limit: usize,
        pool: &mut Pool<impl Reusable>,
    ) -> usize {
        if self.room < wanted {
            let (copied, fair) = (self.copied(), pool.fair_len());
            let limit = limit.min(fair);
            let needed = limit.min(copied.saturating_add(wanted));
            let capacity = self.ring.reserve(needed, limit, copied, pool);
            self.allowance = if capacity < needed { capacity } else { fair };
            self.room = self.room.max(limit.min(capacity).saturating_sub(copied));
        }
        self.room
    }

    /// Calls `write` with free space in the ring, which may hold `limit` bytes. Returns the number
    /// of bytes written, or `None` if there is no space.
    #[inline]
    pub fn write(
        &mut self,
        limit: usize,
        write: impl FnOnce(&mut [u8]) -> usize,
        pool: &mut Pool<impl Reusable>,
    ) -> Option<usize> {
        let (copied, free) = (self.copied(), self.reserve(1, limit, pool));
        if free == 0 {
            return None;
        }
        let room = self.ring.contiguous_mut(copied, free);
        let len = write(room).min(room.len());
        (self.entered, self.end, self.room) = (self.entered + len, self.end + len, free - len);
        self.ring.peak = self.ring.peak.max(copied + len);
        Some(len)
    }

    /// Queues `bytes` by reference. Returns false if no more slices fit.
    #[inline]
    pub fn write_static(&mut self, bytes: &'static [u8], pool: &mut Pool<impl Reusable>) -> bool {
        let has_room = pool.extend(&mut self.slices, MAX_STATIC_SLICES);
        if has_room && !bytes.is_empty() {
            self.slices.push_back(StaticSlice { at: self.end, bytes, after: self.entered });
            self.end += bytes.len();
        }
        has_room
    }

    /// The number of copied bytes before `at`, given the first static slice that ends after it.
    #[inline]
    fn copied_before(&self, at: Position, slice: Option<&StaticSlice>) -> usize {
        slice.map_or_else(
            || self.entered - (self.end - at),
            |it| it.after - it.at.saturating_sub(at),
        )
    }

    /// Drops the bytes before `at`.
    #[inline]
    pub fn advance(&mut self, at: Position, pool: &mut Pool<impl Reusable>) {
        while self.slices.pop_front_if(|slice| slice.at + slice.bytes.len() <= at).is_some() {}
        let left = self.copied_before(at, self.slices.front());
        self.ring.advance(left - core::mem::replace(&mut self.left, left));
        self.room = 0;
        if self.copied() == 0 {
            self.ring.release(pool);
        }
    }

    /// Gives up what the ring has beyond `needed` bytes and its contents. Call it only after
    /// [`advance`](Self::advance), when no room is promised.
    #[inline]
    pub fn shrink(&mut self, needed: usize, pool: &mut Pool<impl Reusable>) {
        self.ring.shrink(needed.min(pool.fair_len()), self.copied(), pool);
    }

    /// The end of the range `bytes`, as far as it lies within one static slice.
    #[inline]
    pub fn tail(&self, bytes: Range<Position>) -> Option<&'static [u8]> {
        let slice = match self.slices.back()? {
            last if last.at < bytes.end => last,
            _ => {
                &self.slices[self.slices.partition_point(|it| it.at < bytes.end).checked_sub(1)?]
            }
        };
        slice.bytes.get(bytes.start.saturating_sub(slice.at)..bytes.end - slice.at)
    }

    /// The range `bytes` as it lies in the ring, unless static data is queued too.
    #[inline]
    pub fn parts(&self, bytes: Range<Position>) -> Option<[&[u8]; 2]> {
        self.slices.is_empty().then(|| {
            let offset = self.copied_before(bytes.start, None) - self.left;
            let first = self.ring.contiguous(offset, bytes.len());
            [first, self.ring.contiguous(offset + first.len(), bytes.len() - first.len())]
        })
    }

    /// Copies queued bytes from position `at` on, whether they are static or in the ring.
    #[inline]
    pub fn copy(&self, mut at: Position, mut into: &mut [u8]) {
        let mut index = self.slices.partition_point(|slice| slice.at + slice.bytes.len() <= at);
        while !into.is_empty() {
            let (slice, part);
            slice = self.slices.get(index);
            if let Some(bytes) = slice.and_then(|it| it.bytes.get(at.checked_sub(it.at)?..)) {
                (part, into) = into.split_at_mut(bytes.len().min(into.len()));
                part.copy_from_slice(&bytes[..part.len()]);
                index += 1;
            } else {
                (part, into) =
                    into.split_at_mut(slice.map_or(into.len(), |it| into.len().min(it.at - at)));
                self.ring.read(self.copied_before(at, slice) - self.left, part);
            }
            at += part.len();
        }
    }
}

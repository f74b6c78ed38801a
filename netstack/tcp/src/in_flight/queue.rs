//! The bytes that wait to be sent or acknowledged (RFC 9293, 3.9.1.2). Those that live for
//! ever are only pointed to. The others are copied into a ring, with no gaps for the first kind.

use alloc::collections::VecDeque;
use core::ops::Range;

use crate::{
    pool::{Pool, Reusable},
    ring::RingBuffer,
    sequence::Position,
};

const MAX_STATIC_SLICES: usize = 256;

struct StaticSlice {
    at: Position,
    bytes: &'static [u8],
    /// How many bytes had been copied before it.
    after: usize,
}

pub struct SendQueue {
    ring: RingBuffer,
    slices: VecDeque<StaticSlice>,
    end: Position,
    /// How many bytes have entered the ring, and how many have left it.
    entered: usize,
    left: usize,
}

impl SendQueue {
    pub fn new() -> Self {
        let slices = VecDeque::with_capacity(4);
        Self { ring: RingBuffer::default(), slices, end: 0, entered: 0, left: 0 }
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        self.slices.capacity() * size_of::<StaticSlice>()
    }

    /// `expected` is how large a buffer to begin with.
    #[inline]
    pub fn start(&mut self, at: Position, expected: usize) {
        (self.ring.peak, self.end, self.entered, self.left) = (expected, at, 0, 0);
    }

    #[inline]
    pub fn clear(&mut self, pool: &mut Pool<impl Reusable>) {
        self.ring.release(pool);
        self.slices.clear();
    }

    #[inline]
    pub fn copied(&self) -> usize {
        self.entered - self.left
    }

    #[inline]
    pub fn peak(&self) -> usize {
        self.ring.peak
    }

    #[inline]
    pub fn write(
        &mut self,
        limit: usize,
        write: impl FnOnce(&mut [u8]) -> usize,
        pool: &mut Pool<impl Reusable>,
    ) -> Option<usize> {
        let copied = self.copied();
        let capacity = self.ring.reserve(limit.min(copied + 1), copied, pool);
        let free = limit.min(capacity).checked_sub(copied).filter(|&free| free > 0)?;
        let room = self.ring.contiguous_mut(copied, free);
        let len = write(room).min(room.len());
        (self.entered, self.end) = (self.entered + len, self.end + len);
        self.ring.peak = self.ring.peak.max(copied + len);
        Some(len)
    }

    #[inline]
    pub fn write_static(&mut self, bytes: &'static [u8], pool: &mut Pool<impl Reusable>) -> bool {
        let has_room = pool.extend(&mut self.slices, MAX_STATIC_SLICES);
        if has_room && !bytes.is_empty() {
            self.slices.push_back(StaticSlice { at: self.end, bytes, after: self.entered });
            self.end += bytes.len();
        }
        has_room
    }

    /// How many copied bytes precede `at`, given the first loan that does not end before it.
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
        if self.copied() == 0 {
            self.ring.release(pool);
        }
    }

    /// The last of these bytes, as far as they lie in one loan.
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

//! A queue of frames, linked through their metadata, so that a run of them moves at once.

use core::{mem::ManuallyDrop, ptr::NonNull, slice};

use super::{Metadata, Packet};
use crate::Offload;

/// A bounded queue of frames on their way to or from a link. It never allocates.
#[derive(Debug)]
pub struct Batch {
    /// The batch owns `len` buffers, linked by `next` from `first` to `last`. Any link beyond those
    /// is stale, and is never followed.
    first: NonNull<Metadata>,
    last: NonNull<Metadata>,
    len: usize,
    limit: usize,
}

impl Batch {
    /// An empty batch with room for `limit` frames.
    pub const fn new(limit: usize) -> Self {
        Self { first: NonNull::dangling(), last: NonNull::dangling(), len: 0, limit }
    }

    /// How many more frames fit.
    #[inline]
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.len)
    }

    /// Whether the batch holds no frame.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends a frame. A full batch drops it and returns false.
    #[inline]
    pub fn push(&mut self, frame: Packet) -> bool {
        let fits = self.room() > 0;
        if fits {
            let meta = ManuallyDrop::new(frame).0;
            self.append(meta, meta, 1);
        }
        fits
    }

    /// Appends what `next` gives, until the batch is full or it gives `None`.
    #[inline]
    pub fn fill(&mut self, mut next: impl FnMut() -> Option<Packet>) {
        let room = self.room();
        let Some(first) = (room > 0).then(&mut next).flatten() else { return };
        let first = ManuallyDrop::new(first).0;
        let (mut last, mut count) = (first, 1);
        while count < room
            && let Some(frame) = next()
        {
            let meta = ManuallyDrop::new(frame).0;
            // SAFETY: the packet has been forgotten, so the batch owns its buffer.
            unsafe { last.as_mut() }.next = meta;
            (last, count) = (meta, count + 1);
        }
        self.append(first, last, count);
    }

    /// Takes over a chain of `count` buffers, which is not empty.
    #[inline]
    fn append(&mut self, first: NonNull<Metadata>, last: NonNull<Metadata>, count: usize) {
        match self.len {
            0 => self.first = first,
            // SAFETY: a batch that is not empty owns its last buffer.
            _ => unsafe { self.last.as_mut() }.next = first,
        }
        (self.last, self.len) = (last, self.len.wrapping_add(count));
    }

    /// The oldest frame.
    #[inline]
    pub fn front(&self) -> Option<&Packet> {
        // SAFETY: a `Packet` is a pointer to metadata, and the batch owns this buffer.
        (self.len > 0).then(|| unsafe { NonNull::from(&self.first).cast().as_ref() })
    }

    /// The bytes of each frame, oldest first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut next = self.first;
        (0..self.len).map(move |_| {
            // SAFETY: the batch owns so many linked buffers, and is borrowed for as long as their bytes are.
            let meta = unsafe { next.as_ref() };
            next = meta.next;
            // SAFETY: as above.
            unsafe { slice::from_raw_parts(meta.data.as_ptr(), meta.len) }
        })
    }

    /// Removes the oldest frame.
    #[inline]
    pub fn pop(&mut self) -> Option<Packet> {
        self.len = self.len.checked_sub(1)?;
        let frame = Packet(self.first);
        self.first = frame.meta().next;
        Some(frame)
    }

    /// Drops the oldest `count` frames, or as many as there are.
    #[inline]
    pub fn discard(&mut self, count: usize) {
        let (count, mut first) = (count.min(self.len), self.first);
        for _ in 0..count {
            first = Packet(first).meta().next;
        }
        (self.first, self.len) = (first, self.len - count);
    }

    /// Moves frames to `to`, oldest first, while `take` returns true for them, `to` has room and
    /// fewer than `limit` have moved. Returns how many were moved.
    #[inline]
    pub fn move_while(
        &mut self,
        to: &mut Self,
        limit: usize,
        mut take: impl FnMut(&mut [u8], &Offload) -> bool,
    ) -> usize {
        let (limit, mut count) = (limit.min(self.len).min(to.room()), 0);
        let (mut last, mut next) = (self.first, self.first);
        while count < limit {
            // SAFETY: the batch owns the metadata and the bytes, and nothing else refers to them.
            let (meta, bytes) = unsafe {
                (
                    next.as_ref(),
                    slice::from_raw_parts_mut(next.as_ref().data.as_ptr(), next.as_ref().len),
                )
            };
            if !take(bytes, &meta.offload) {
                break;
            }
            (last, next, count) = (next, meta.next, count + 1);
        }
        if count > 0 {
            to.append(self.first, last, count);
            (self.first, self.len) = (next, self.len.wrapping_sub(count));
        }
        count
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.discard(self.len);
    }
}

#[cfg(test)]
mod tests {
    use alloc::{collections::VecDeque, vec::Vec};

    use super::*;
    use crate::Pool;

    #[test]
    fn a_batch_behaves_as_a_plain_queue_and_loses_no_buffer() {
        const LIMITS: [usize; 2] = [9, 5];
        let (pool, mut seed, mut number) = (Pool::new(16, 0), 1u32, 0u8);
        let ([mut one, mut other], [mut ones, mut others]) =
            (LIMITS.map(Batch::new), [(); 2].map(|()| VecDeque::new()));
        let mut make = |queue: &mut VecDeque<u8>| {
            number = number.wrapping_add(1);
            queue.push_back(number);
            pool.take(1).map(|mut frame| {
                frame[0] = number;
                frame
            })
        };
        for _ in 0..10_000 {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let mut count = (seed >> 20) as usize % 7;
            let mut more = || count.checked_sub(1).map(|left| count = left).is_some();
            match seed >> 29 {
                0 if !one.push(make(&mut ones).unwrap()) => {
                    assert!(ones.pop_back().is_some() && ones.len() == LIMITS[0])
                }
                1 | 2 => one.fill(|| more().then(|| make(&mut ones).unwrap())),
                3 => assert_eq!(one.pop().map(|frame| frame[0]), ones.pop_front()),
                4 | 5 => {
                    let mut seen = Vec::new();
                    let moved = one.move_while(&mut other, 4, |bytes, _| {
                        more().then(|| seen.push(bytes[0])).is_some()
                    });
                    others.extend(ones.drain(..moved));
                    assert!(others.iter().rev().take(moved).eq(seen.iter().rev()));
                }
                6 => {
                    other.discard(count);
                    others.drain(..count.min(others.len()));
                }
                _ => {}
            }
            for (batch, queue, limit) in [(&one, &ones, LIMITS[0]), (&other, &others, LIMITS[1])] {
                assert!(batch.iter().map(|frame| &frame[0]).eq(queue));
                assert_eq!(
                    (batch.front().map(|frame| &frame[0]), batch.room()),
                    (queue.front(), limit - queue.len())
                );
            }
        }
        drop((one, other));
        assert_eq!(core::iter::from_fn(|| pool.take(1)).collect::<Vec<_>>().len(), 16);
    }
}

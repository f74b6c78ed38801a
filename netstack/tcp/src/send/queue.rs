//! The bytes that wait to be sent or acknowledged (RFC 9293, 3.9.1.2). Those that live for
//! ever are only pointed to. The others are copied into a ring, with no gaps for the first kind.

use alloc::collections::VecDeque;
use core::ops::Range;

use crate::{pool::Pool, ring::Ring, sequence::Position};

const MAX_LOANS: usize = 256;

struct Loan {
    at: Position,
    bytes: &'static [u8],
    /// How many bytes had been copied before it.
    after: usize,
}

pub struct Queue {
    ring: Ring,
    loans: VecDeque<Loan>,
    end: Position,
    /// How many bytes have entered the ring, and how many have left it.
    entered: usize,
    left: usize,
}

impl Queue {
    pub fn new() -> Self {
        let loans = VecDeque::with_capacity(4);
        Self { ring: Ring::default(), loans, end: 0, entered: 0, left: 0 }
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        self.loans.capacity() * size_of::<Loan>()
    }

    /// `expected` is how large a buffer to begin with.
    #[inline]
    pub fn start(&mut self, at: Position, expected: usize) {
        (self.ring.peak, self.end, self.entered, self.left) = (expected, at, 0, 0);
    }

    #[inline]
    pub fn clear(&mut self, pool: &mut Pool) {
        self.ring.release(pool);
        self.loans.clear();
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
        pool: &mut Pool,
    ) -> Option<usize> {
        let copied = self.copied();
        let capacity = self.ring.reserve(limit.min(copied + 1), copied, pool);
        let free = limit.min(capacity).checked_sub(copied).filter(|&free| free > 0)?;
        let room = self.ring.piece_mut(copied, free);
        let len = write(room).min(room.len());
        (self.entered, self.end) = (self.entered + len, self.end + len);
        self.ring.peak = self.ring.peak.max(copied + len);
        Some(len)
    }

    #[inline]
    pub fn lend(&mut self, bytes: &'static [u8], pool: &mut Pool) -> bool {
        let has_room = pool.extend(&mut self.loans, MAX_LOANS);
        if has_room && !bytes.is_empty() {
            self.loans.push_back(Loan { at: self.end, bytes, after: self.entered });
            self.end += bytes.len();
        }
        has_room
    }

    /// How many copied bytes precede `at`, given the first loan that does not end before it.
    #[inline]
    fn copied_before(&self, at: Position, loan: Option<&Loan>) -> usize {
        loan.map_or_else(
            || self.entered - (self.end - at),
            |it| it.after - it.at.saturating_sub(at),
        )
    }

    /// Drops the bytes before `at`.
    #[inline]
    pub fn advance(&mut self, at: Position, pool: &mut Pool) {
        while self.loans.pop_front_if(|loan| loan.at + loan.bytes.len() <= at).is_some() {}
        let left = self.copied_before(at, self.loans.front());
        self.ring.advance(left - core::mem::replace(&mut self.left, left));
        if self.copied() == 0 {
            self.ring.release(pool);
        }
    }

    /// The last of these bytes, as far as they lie in one loan.
    #[inline]
    pub fn tail(&self, bytes: Range<Position>) -> Option<&'static [u8]> {
        let loan = match self.loans.back()? {
            last if last.at < bytes.end => last,
            _ => &self.loans[self.loans.partition_point(|it| it.at < bytes.end).checked_sub(1)?],
        };
        loan.bytes.get(bytes.start.saturating_sub(loan.at)..bytes.end - loan.at)
    }

    #[inline]
    pub fn copy(&self, mut at: Position, mut into: &mut [u8]) {
        let mut index = self.loans.partition_point(|loan| loan.at + loan.bytes.len() <= at);
        while !into.is_empty() {
            let (loan, part);
            loan = self.loans.get(index);
            if let Some(bytes) = loan.and_then(|it| it.bytes.get(at.checked_sub(it.at)?..)) {
                (part, into) = into.split_at_mut(bytes.len().min(into.len()));
                part.copy_from_slice(&bytes[..part.len()]);
                index += 1;
            } else {
                (part, into) =
                    into.split_at_mut(loan.map_or(into.len(), |it| into.len().min(it.at - at)));
                self.ring.read(self.copied_before(at, loan) - self.left, part);
            }
            at += part.len();
        }
    }
}

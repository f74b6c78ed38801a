//! The memory that connections share, under one budget.
//!
//! No buffer may be more than a quarter of what is free. So buffers get smaller as more
//! are wanted, and a few stalled connections cannot starve the rest. Data that is out of order
//! gets none of the second half, and the last quarter is only for the smallest buffers.

use alloc::{boxed::Box, collections::VecDeque, vec::Vec};

use crate::send::Flight;

pub const SMALLEST: usize = 2 << 10;
pub const LARGEST: usize = 4 << 20;
const SIZES: usize = (LARGEST / SMALLEST).ilog2() as usize + 1;
/// Beyond this, what is given back goes to the heap.
const MAX_SPARE: usize = 16 << 20;

/// Lends buffers to connections, and keeps them for reuse.
#[derive(Default)]
pub struct Pool {
    budget: usize,
    lent: usize,
    spare: usize,
    buffers: [Vec<Vec<u8>>; SIZES],
    #[expect(clippy::vec_box, reason = "a connection holds the box")]
    flights: Vec<Box<Flight>>,
}

impl Pool {
    /// A pool that holds at most `budget` bytes, lent and spare together.
    pub fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    /// Changes the budget. Nothing that is lent is taken away.
    pub fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
    }

    /// The bytes that connections hold now.
    pub fn lent(&self) -> usize {
        self.lent
    }

    /// Whether it has been unable to lend even the least, or soon will be.
    pub fn is_exhausted(&self) -> bool {
        self.lent + self.budget / 16 + SMALLEST > self.budget
    }

    pub(crate) fn is_half_lent(&self) -> bool {
        self.lent > self.budget / 2
    }

    /// What is free, apart from the last quarter.
    #[inline]
    fn plenty(&self) -> usize {
        (self.budget - self.budget / 4).saturating_sub(self.lent)
    }

    /// The largest buffer that may be asked for.
    #[inline]
    pub(crate) fn share(&self) -> usize {
        1 << (self.plenty() / 4).clamp(SMALLEST, LARGEST).ilog2()
    }

    /// `len` is a power of two, from [`SMALLEST`] to the [`share`](Self::share).
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        if let Some(buffer) = self.shelf(len).pop() {
            (self.lent, self.spare) = (self.lent + len, self.spare - len);
            return Some(buffer);
        }
        let mut buffer = Vec::new();
        (self.make_room(len) && buffer.try_reserve_exact(len).is_ok()).then(|| {
            self.lent += len;
            buffer.resize(len, 0);
            buffer
        })
    }

    #[inline]
    pub(crate) fn give(&mut self, buffer: Vec<u8>) {
        if self.keeps(buffer.len()) {
            self.shelf(buffer.len()).push(buffer);
        }
    }

    #[inline]
    fn shelf(&mut self, len: usize) -> &mut Vec<Vec<u8>> {
        &mut self.buffers[(len / SMALLEST).trailing_zeros() as usize]
    }

    #[inline]
    pub(crate) fn take_flight(&mut self) -> Option<Box<Flight>> {
        let flight = match self.flights.pop() {
            Some(flight) => {
                self.spare -= flight.footprint();
                flight
            }
            None => Some(Box::new(Flight::new())).filter(|it| self.make_room(it.footprint()))?,
        };
        self.lent += flight.footprint();
        Some(flight)
    }

    #[inline]
    pub(crate) fn give_flight(&mut self, mut flight: Box<Flight>) {
        flight.clear(self);
        if self.keeps(flight.footprint()) {
            self.flights.push(flight);
        }
    }

    /// Makes room in `list` for one more item, unless it has `limit` or memory is short.
    #[inline]
    pub(crate) fn extend<T>(&mut self, list: &mut VecDeque<T>, limit: usize) -> bool {
        let (len, more) = (list.len(), list.len().max(4));
        if len == list.capacity() {
            if len >= limit || self.plenty() == 0 || !self.make_room(more * size_of::<T>()) {
                return false;
            }
            list.reserve_exact(more);
            self.lent += (list.capacity() - len) * size_of::<T>();
        }
        true
    }

    /// Frees a list that only ever grew by [`extend`](Self::extend).
    pub(crate) fn free<T>(&mut self, list: &mut VecDeque<T>) {
        self.lent -= core::mem::take(list).capacity() * size_of::<T>();
    }

    #[inline]
    fn keeps(&mut self, len: usize) -> bool {
        self.lent -= len;
        let keeps = self.spare + len <= MAX_SPARE;
        self.spare += if keeps { len } else { 0 };
        keeps
    }

    /// Frees what is spare, the largest first, until `len` more bytes fit the budget.
    fn make_room(&mut self, len: usize) -> bool {
        if self.lent + len > self.budget {
            return false;
        }
        while self.lent + self.spare + len > self.budget {
            let buffer = self.buffers.iter_mut().rev().find_map(Vec::pop).map(|it| it.len());
            let Some(freed) = buffer.or_else(|| Some(self.flights.pop()?.footprint())) else {
                return false;
            };
            self.spare -= freed;
        }
        true
    }
}

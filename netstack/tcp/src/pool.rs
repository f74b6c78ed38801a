//! The memory that connections share, under one budget.
//!
//! No buffer may be more than a quarter of what is free. So buffers get smaller as more
//! are wanted, and a few stalled connections cannot starve the rest. Data that is out of order
//! gets none of the second half, and the last quarter is only for the smallest buffers.

use alloc::{boxed::Box, collections::VecDeque, vec::Vec};

pub const MIN_BUFFER_LEN: usize = 2 << 10;
pub const MAX_BUFFER_LEN: usize = 4 << 20;
const SIZES: usize = (MAX_BUFFER_LEN / MIN_BUFFER_LEN).ilog2() as usize + 1;
/// Beyond this, what is given back goes to the heap.
const MAX_CACHED: usize = 16 << 20;

/// Per-connection state that the pool allocates, charges to its budget and keeps for reuse.
pub trait Reusable {
    /// An empty value.
    fn new() -> Self;

    /// The heap memory that a boxed value takes, in bytes.
    fn footprint(&self) -> usize;
}

/// Lends byte buffers and boxed `S` values to connections, and keeps returned ones for reuse.
pub struct Pool<S> {
    budget: usize,
    in_use: usize,
    cached: usize,
    buffers: [Vec<Vec<u8>>; SIZES],
    states: Vec<Box<S>>,
}

impl<S: Reusable> Pool<S> {
    /// A pool that holds at most `budget` bytes, lent and spare together.
    pub fn new(budget: usize) -> Self {
        Self { budget, in_use: 0, cached: 0, buffers: Default::default(), states: Vec::new() }
    }

    /// Changes the budget. Nothing that is lent is taken away.
    pub fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
    }

    /// The bytes that connections hold now.
    pub fn in_use(&self) -> usize {
        self.in_use
    }

    /// Whether it has been unable to lend even the least, or soon will be.
    pub fn is_exhausted(&self) -> bool {
        self.in_use + self.budget / 16 + MIN_BUFFER_LEN > self.budget
    }

    pub(crate) fn is_half_used(&self) -> bool {
        self.in_use > self.budget / 2
    }

    /// What is free, apart from the last quarter.
    #[inline]
    fn unreserved(&self) -> usize {
        (self.budget - self.budget / 4).saturating_sub(self.in_use)
    }

    /// The largest buffer that may be asked for.
    #[inline]
    pub(crate) fn max_buffer_len(&self) -> usize {
        1 << (self.unreserved() / 4).clamp(MIN_BUFFER_LEN, MAX_BUFFER_LEN).ilog2()
    }

    /// `len` is a power of two, from [`MIN_BUFFER_LEN`] to the [`max_buffer_len`](Self::share).
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        if let Some(buffer) = self.free_list(len).pop() {
            (self.in_use, self.cached) = (self.in_use + len, self.cached - len);
            return Some(buffer);
        }
        let mut buffer = Vec::new();
        (self.make_room(len) && buffer.try_reserve_exact(len).is_ok()).then(|| {
            self.in_use += len;
            buffer.resize(len, 0);
            buffer
        })
    }

    #[inline]
    pub(crate) fn put_back(&mut self, buffer: Vec<u8>) {
        if self.try_cache(buffer.len()) {
            self.free_list(buffer.len()).push(buffer);
        }
    }

    #[inline]
    fn free_list(&mut self, len: usize) -> &mut Vec<Vec<u8>> {
        &mut self.buffers[(len / MIN_BUFFER_LEN).trailing_zeros() as usize]
    }

    #[inline]
    pub(crate) fn take_state(&mut self) -> Option<Box<S>> {
        let state = match self.states.pop() {
            Some(state) => {
                self.cached -= state.footprint();
                state
            }
            None => Some(Box::new(S::new())).filter(|it| self.make_room(it.footprint()))?,
        };
        self.in_use += state.footprint();
        Some(state)
    }

    #[inline]
    pub(crate) fn put_back_state(&mut self, state: Box<S>) {
        if self.try_cache(state.footprint()) {
            self.states.push(state);
        }
    }

    /// Makes room in `list` for one more item, unless it has `limit` or memory is short.
    #[inline]
    pub(crate) fn extend<T>(&mut self, list: &mut VecDeque<T>, limit: usize) -> bool {
        let (len, more) = (list.len(), list.len().max(4));
        if len == list.capacity() {
            if len >= limit || self.unreserved() == 0 || !self.make_room(more * size_of::<T>()) {
                return false;
            }
            list.reserve_exact(more);
            self.in_use += (list.capacity() - len) * size_of::<T>();
        }
        true
    }

    /// Frees a list that only ever grew by [`extend`](Self::extend).
    pub(crate) fn free<T>(&mut self, list: &mut VecDeque<T>) {
        self.in_use -= core::mem::take(list).capacity() * size_of::<T>();
    }

    #[inline]
    fn try_cache(&mut self, len: usize) -> bool {
        self.in_use -= len;
        let try_cache = self.cached + len <= MAX_CACHED;
        self.cached += if try_cache { len } else { 0 };
        try_cache
    }

    /// Frees what is spare, the largest first, until `len` more bytes fit the budget.
    fn make_room(&mut self, len: usize) -> bool {
        if self.in_use + len > self.budget {
            return false;
        }
        while self.in_use + self.cached + len > self.budget {
            let buffer = self.buffers.iter_mut().rev().find_map(Vec::pop).map(|it| it.len());
            let Some(freed) = buffer.or_else(|| Some(self.states.pop()?.footprint())) else {
                return false;
            };
            self.cached -= freed;
        }
        true
    }
}

//! The memory that connections share, under one budget.
//!
//! No buffer may be more than a quarter of what is free. So buffers get smaller as more
//! are wanted, and a few stalled connections cannot starve the rest. Data that is out of order
//! gets none of the second half, and the last quarter is only for the smallest buffers.

use alloc::{boxed::Box, collections::VecDeque, vec::Vec};

pub const MIN_BUFFER_LEN: usize = 2 << 10;
pub const MAX_BUFFER_LEN: usize = 4 << 20;
const SIZES: usize = (MAX_BUFFER_LEN / MIN_BUFFER_LEN).ilog2() as usize + 1;
/// The limit on cached bytes. Beyond it, returned memory is freed.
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
    /// Creates a pool that holds at most `budget` bytes, in use and cached together.
    pub fn new(budget: usize) -> Self {
        Self { budget, in_use: 0, cached: 0, buffers: Default::default(), states: Vec::new() }
    }

    /// Changes the budget. Memory that is in use is not taken away.
    pub fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
    }

    /// The bytes that connections hold now.
    pub fn in_use(&self) -> usize {
        self.in_use
    }

    /// Whether less than a sixteenth of the budget is free, so that requests fail or soon will.
    pub fn is_exhausted(&self) -> bool {
        self.in_use + self.budget / 16 + MIN_BUFFER_LEN > self.budget
    }

    pub(crate) fn is_half_used(&self) -> bool {
        self.in_use > self.budget / 2
    }

    /// The free bytes, apart from the last quarter of the budget.
    #[inline]
    fn unreserved(&self) -> usize {
        (self.budget - self.budget / 4).saturating_sub(self.in_use)
    }

    /// The size of the largest buffer that may be taken at the moment.
    #[inline]
    pub(crate) fn max_buffer_len(&self) -> usize {
        1 << (self.unreserved() / 4).clamp(MIN_BUFFER_LEN, MAX_BUFFER_LEN).ilog2()
    }

    /// Takes a buffer. `len` must be a power of two, from [`MIN_BUFFER_LEN`] to
    /// [`max_buffer_len`](Self::max_buffer_len).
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

    /// Returns a buffer that came from [`take`](Self::take).
    #[inline]
    pub(crate) fn put_back(&mut self, buffer: Vec<u8>) {
        if self.try_cache(buffer.len()) {
            self.free_list(buffer.len()).push(buffer);
        }
    }

    /// The cached buffers of size `len`.
    #[inline]
    fn free_list(&mut self, len: usize) -> &mut Vec<Vec<u8>> {
        &mut self.buffers[(len / MIN_BUFFER_LEN).trailing_zeros() as usize]
    }

    /// Takes an empty `S`, if the budget allows.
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

    /// Returns a value that came from [`take_state`](Self::take_state). The caller has emptied it.
    #[inline]
    pub(crate) fn put_back_state(&mut self, state: Box<S>) {
        if self.try_cache(state.footprint()) {
            self.states.push(state);
        }
    }

    /// Makes room in `list` for one more item, and charges any growth to the budget. Returns false
    /// if the list has reached `limit` or memory is short.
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

    /// Accounts for the return of `len` bytes. Returns whether to cache them, or else to free them.
    #[inline]
    fn try_cache(&mut self, len: usize) -> bool {
        self.in_use -= len;
        let try_cache = self.cached + len <= MAX_CACHED;
        self.cached += if try_cache { len } else { 0 };
        try_cache
    }

    /// Frees cached memory, the largest buffers first, until `len` more bytes fit the budget.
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

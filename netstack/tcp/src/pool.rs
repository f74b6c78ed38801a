//! The memory that connections share, under one budget.
//!
//! The smallest buffers, with which any transfer can make progress, may use all of it. Larger ones
//! share what those and the owner's reserve leave. None may be more than a quarter of what is free
//! there, so buffers get smaller as more are wanted, and a few stalled connections cannot starve the
//! rest. Once half is in use, each is held to an equal share of that half, and data that is out of
//! order gets no more. They never take the last quarter.

use alloc::{boxed::Box, collections::VecDeque, vec::Vec};

use pinnace_time::Instant;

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
    reserves: Reserves,
    /// The bytes of the buffers in use that are larger than the smallest, and their number.
    large_in_use: usize,
    large_count: usize,
    grown_windows: GrownWindows,
    buffers: [Vec<Vec<u8>>; SIZES],
    states: Vec<Box<S>>,
}

/// The bytes at the end of a pool's budget that some buffers may not have.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reserves {
    /// What is kept for the smallest buffers.
    pub small: usize,
    /// What is kept for sending. Received bytes often leave only by being sent on, so without this
    /// they could fill the pool for good.
    pub send: usize,
}

/// The number of connections that have been reading with a grown window, in this second and in the
/// one before. They are counted anew each second, so one that falls idle needs no timer.
#[derive(Default)]
struct GrownWindows {
    second: u64,
    current: usize,
    previous: usize,
}

impl<S: Reusable> Pool<S> {
    /// Creates a pool that holds at most `budget` bytes, in use and cached together.
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            in_use: 0,
            cached: 0,
            reserves: Reserves::default(),
            large_in_use: 0,
            large_count: 0,
            grown_windows: GrownWindows::default(),
            buffers: Default::default(),
            states: Vec::new(),
        }
    }

    /// Changes the budget. Cached memory beyond it is freed, and memory in use is not taken away.
    #[inline]
    pub fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
        if self.in_use + self.cached > budget {
            self.trim(0);
        }
    }

    /// Frees cached memory until `len` bytes of the budget are unused, or none is cached.
    #[inline]
    pub fn keep_unused(&mut self, len: usize) {
        if self.cached > 0 && self.in_use + self.cached + len > self.budget {
            self.trim(len);
        }
    }

    /// Keeps the end of the budget from some buffers.
    #[inline]
    pub fn set_reserves(&mut self, reserves: Reserves) {
        self.reserves = reserves;
    }

    /// The bytes that connections hold in the smallest buffers, and in the state that goes with them.
    #[inline]
    pub fn small_in_use(&self) -> usize {
        self.in_use - self.large_in_use
    }

    /// The bytes that are kept for reuse.
    #[inline]
    pub fn cached(&self) -> usize {
        self.cached
    }

    /// The bytes that connections hold now.
    #[inline]
    pub fn in_use(&self) -> usize {
        self.in_use
    }

    /// Whether less than a sixteenth of the budget is free, so that requests fail or soon will.
    pub fn is_exhausted(&self) -> bool {
        self.in_use + self.budget / 16 + MIN_BUFFER_LEN > self.budget
    }

    /// Whether a receive buffer may be taken.
    #[inline]
    pub(crate) fn may_receive(&self) -> bool {
        self.in_use + self.reserves.send < self.budget
    }

    /// The part of the budget that larger buffers share.
    #[inline]
    fn large_budget(&self) -> usize {
        self.budget.saturating_sub(self.reserves.small + self.small_in_use())
    }

    #[inline]
    pub(crate) fn is_half_used(&self) -> bool {
        self.large_in_use >= self.large_budget() / 2
    }

    /// The bytes that are free for larger buffers.
    #[inline]
    fn unreserved(&self) -> usize {
        (self.large_budget() / 4 * 3).saturating_sub(self.large_in_use)
    }

    /// The size of the largest buffer that may be taken at the moment.
    #[inline]
    pub(crate) fn max_buffer_len(&self) -> usize {
        buffer_len(self.unreserved() / 4)
    }

    /// The most that one buffer should hold, so that the others get as much.
    #[inline]
    pub(crate) fn fair_len(&self) -> usize {
        if self.is_half_used() {
            buffer_len(self.large_budget() / 2 / (self.large_count + 1))
        } else {
            MAX_BUFFER_LEN
        }
    }

    /// Whether so much is free that neither [`max_buffer_len`](Self::max_buffer_len) nor
    /// [`fair_len`](Self::fair_len) is below `len`. It is a quick test, and may err towards false.
    #[inline]
    pub(crate) fn is_ample_for(&self, len: usize) -> bool {
        2 * self.in_use + self.reserves.small + 32 * len < self.budget
    }

    /// The largest window that the pool can back for each connection that reads with a grown one.
    /// `counted_in` marks the second in which the caller was last counted among those.
    pub(crate) fn backed_window(&mut self, counted_in: &mut Option<u8>, now: Instant) -> usize {
        let (windows, second) = (&mut self.grown_windows, now.since(Instant::default()).as_secs());
        if second != windows.second {
            let previous = if second == windows.second + 1 { windows.current } else { 0 };
            *windows = GrownWindows { second, current: 0, previous };
        }
        let [low, ..] = second.to_le_bytes();
        windows.current += usize::from(counted_in.replace(low) != Some(low));
        let count = windows.current.max(windows.previous).max(2);
        buffer_len(self.unreserved() / 2 / count)
    }

    /// Takes a buffer. `len` must be a power of two, from [`MIN_BUFFER_LEN`] to
    /// [`max_buffer_len`](Self::max_buffer_len).
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        let buffer = match self.free_list(len).pop() {
            Some(buffer) => {
                self.cached -= len;
                buffer
            }
            None => self.allocate(len)?,
        };
        self.in_use += len;
        if len > MIN_BUFFER_LEN {
            (self.large_in_use, self.large_count) = (self.large_in_use + len, self.large_count + 1);
        }
        Some(buffer)
    }

    /// Allocates a buffer, if the budget and the heap have room for it.
    fn allocate(&mut self, len: usize) -> Option<Vec<u8>> {
        let mut buffer = Vec::new();
        (self.make_room(len) && buffer.try_reserve_exact(len).is_ok()).then(|| {
            buffer.resize(len, 0);
            buffer
        })
    }

    /// Returns a buffer that came from [`take`](Self::take).
    #[inline]
    pub(crate) fn put_back(&mut self, buffer: Vec<u8>) {
        if buffer.len() > MIN_BUFFER_LEN {
            self.large_in_use -= buffer.len();
            self.large_count -= 1;
        }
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

    /// Whether `len` more bytes fit the budget, once enough cached memory has been freed.
    fn make_room(&mut self, len: usize) -> bool {
        self.in_use + len <= self.budget && self.trim(len)
    }

    /// Frees cached memory, the largest buffers first, until `len` more bytes fit the budget.
    /// Returns false if they never do.
    fn trim(&mut self, len: usize) -> bool {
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

/// The largest size of buffer that is at most `len`, or else the smallest size.
#[inline]
fn buffer_len(len: usize) -> usize {
    1 << len.clamp(MIN_BUFFER_LEN, MAX_BUFFER_LEN).ilog2()
}

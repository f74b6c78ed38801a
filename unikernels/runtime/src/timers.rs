//! The timers of sleeping tasks.

use std::task::Waker;

use pinnace_time::{Instant, Timers};
use slab::Slab;

/// One slot for each [`Sleep`](crate::time::Sleep), with its deadline and its task's waker.
#[derive(Default)]
pub struct TimerQueue {
    wakers: Slab<Option<Waker>>,
    deadlines: Timers,
}

impl TimerQueue {
    /// Returns the slot of a new timer, which is not armed.
    #[inline]
    pub fn insert(&mut self) -> usize {
        self.wakers.insert(None)
    }

    #[inline]
    pub fn arm(&mut self, slot: usize, deadline: Instant, waker: &Waker) {
        self.wakers[slot] = Some(waker.clone());
        self.deadlines.set(slot, deadline);
    }

    #[inline]
    pub fn remove(&mut self, slot: usize) {
        self.deadlines.set(slot, Instant::NEVER);
        self.wakers.remove(slot);
    }

    #[inline]
    pub fn next_deadline(&self) -> Instant {
        self.deadlines.next()
    }

    #[inline]
    pub fn wake_due(&mut self, now: Instant) {
        while let Some(slot) = self.deadlines.pop(now) {
            self.wakers[slot].take().into_iter().for_each(Waker::wake);
        }
    }
}

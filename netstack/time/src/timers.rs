//! A queue of numbered timers in which postponing one costs a single store.
//!
//! Network timers are postponed on every packet and hardly ever fire. So a postponed timer keeps
//! its old position in the heap, and is moved only when it reaches the root.

use alloc::vec::Vec;

use crate::Instant;

const NOT_QUEUED: usize = usize::MAX;

#[derive(Clone, Copy)]
struct Timer {
    due: Instant,
    /// The timer's key in the heap, which is never after `due`.
    queued: Instant,
    heap_index: usize,
}

/// A queue of timers that are numbered from zero. Its memory grows with the highest number in use.
#[derive(Default)]
pub struct Timers {
    timers: Vec<Timer>,
    heap: Vec<usize>,
}

impl Timers {
    /// Sets timer `id`, replacing its deadline. [`Instant::NEVER`] cancels it.
    #[inline]
    pub fn set(&mut self, id: usize, due: Instant) {
        match self.timers.get_mut(id) {
            Some(timer) if timer.queued <= due => timer.due = due,
            _ => self.move_earlier(id, due),
        }
    }

    /// Adds a timer to the heap, or moves it towards the root.
    fn move_earlier(&mut self, id: usize, due: Instant) {
        if id >= self.timers.len() {
            let unset =
                Timer { due: Instant::NEVER, queued: Instant::NEVER, heap_index: NOT_QUEUED };
            self.timers.resize(id + 1, unset);
            self.heap.reserve(self.timers.len() - self.heap.len());
        }
        let mut heap_index = self.timers[id].heap_index;
        if heap_index == NOT_QUEUED {
            heap_index = self.heap.len();
            self.heap.push(id);
        }
        self.timers[id] = Timer { due, queued: due, heap_index };
        while heap_index > 0 && self.key((heap_index - 1) / 2) > due {
            self.swap(heap_index, (heap_index - 1) / 2);
            heap_index = (heap_index - 1) / 2;
        }
    }

    /// When to call [`pop`](Self::pop) next. No timer is due before then.
    #[inline]
    pub fn next(&self) -> Instant {
        self.key(0)
    }

    /// Cancels and returns a timer that is due at `now`.
    pub fn pop(&mut self, now: Instant) -> Option<usize> {
        while self.next() <= now {
            let id = *self.heap.first()?;
            let due = self.timers[id].due;
            if now < due && due != Instant::NEVER {
                self.timers[id].queued = due;
            } else {
                self.swap(0, self.heap.len() - 1);
                self.heap.pop();
                self.timers[id] =
                    Timer { due: Instant::NEVER, queued: Instant::NEVER, heap_index: NOT_QUEUED };
            }
            self.sift_down_root();
            if due <= now {
                return Some(id);
            }
        }
        None
    }

    fn sift_down_root(&mut self) {
        let mut heap_index = 0;
        loop {
            let left = 2 * heap_index + 1;
            let child = left + usize::from(self.key(left + 1) < self.key(left));
            if self.key(child) >= self.key(heap_index) {
                return;
            }
            self.swap(heap_index, child);
            heap_index = child;
        }
    }

    /// The key at a position in the heap, or [`Instant::NEVER`] past its end.
    #[inline]
    fn key(&self, heap_index: usize) -> Instant {
        self.heap.get(heap_index).map_or(Instant::NEVER, |&id| self.timers[id].queued)
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.heap.swap(a, b);
        self.timers[self.heap[a]].heap_index = a;
        self.timers[self.heap[b]].heap_index = b;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_exactly_when_a_plain_table_says() {
        let (mut timers, mut table) = (Timers::default(), [Instant::NEVER; 50]);
        let (mut state, mut fired) = (1u32, 0);
        let mut random = |below: u32| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 8) % below
        };
        for tick in 0..50_000 {
            let id = random(50) as usize;
            table[id] = match random(5) {
                0 => Instant::NEVER,
                _ => Instant::from_micros(tick + u64::from(random(100))),
            };
            timers.set(id, table[id]);
            let now = Instant::from_micros(tick);
            while let Some(id) = timers.pop(now) {
                assert_eq!(core::mem::replace(&mut table[id], Instant::NEVER), now);
                fired += 1;
            }
            assert!(table.iter().all(|&due| now < timers.next() && timers.next() <= due));
            assert!(timers.heap.len() <= table.len());
        }
        assert!(fired > 10_000);
    }
}

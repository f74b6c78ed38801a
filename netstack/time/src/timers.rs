//! A queue of numbered timers in which moving one later costs a single store.
//!
//! Network timers are moved on every packet and hardly ever fire. So a timer keeps its
//! old place in the heap, and is only sorted anew when that place comes up.

use alloc::vec::Vec;

use crate::Instant;

const ABSENT: usize = usize::MAX;

#[derive(Clone, Copy)]
struct Timer {
    due: Instant,
    /// The key of its heap entry, which is never after `due`.
    queued: Instant,
    place: usize,
}

/// Timers numbered from zero. Memory grows with the highest number, and no further.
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
            _ => self.advance(id, due),
        }
    }

    fn advance(&mut self, id: usize, due: Instant) {
        if id >= self.timers.len() {
            let unset = Timer { due: Instant::NEVER, queued: Instant::NEVER, place: ABSENT };
            self.timers.resize(id + 1, unset);
            self.heap.reserve(self.timers.len() - self.heap.len());
        }
        let mut place = self.timers[id].place;
        if place == ABSENT {
            place = self.heap.len();
            self.heap.push(id);
        }
        self.timers[id] = Timer { due, queued: due, place };
        while place > 0 && self.key((place - 1) / 2) > due {
            self.swap(place, (place - 1) / 2);
            place = (place - 1) / 2;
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
                    Timer { due: Instant::NEVER, queued: Instant::NEVER, place: ABSENT };
            }
            self.sink_first();
            if due <= now {
                return Some(id);
            }
        }
        None
    }

    fn sink_first(&mut self) {
        let mut place = 0;
        loop {
            let left = 2 * place + 1;
            let child = left + usize::from(self.key(left + 1) < self.key(left));
            if self.key(child) >= self.key(place) {
                return;
            }
            self.swap(place, child);
            place = child;
        }
    }

    #[inline]
    fn key(&self, place: usize) -> Instant {
        self.heap.get(place).map_or(Instant::NEVER, |&id| self.timers[id].queued)
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.heap.swap(a, b);
        self.timers[self.heap[a]].place = a;
        self.timers[self.heap[b]].place = b;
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

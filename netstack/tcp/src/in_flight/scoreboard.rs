//! The SACK scoreboard: the state of each byte in flight (RFC 6675), and when it was sent (RFC
//! 8985, 6.1).

use alloc::collections::VecDeque;
use core::ops::Range;

use pinnace_time::Instant;

use crate::{
    micros::{Micros, micros_between},
    pool::{Pool, Reusable},
    sequence::Position,
};

/// The limit on runs, which bounds the memory and the work for an ACK. SACK blocks that would need
/// more are ignored.
const MAX_RUNS: usize = 512;

/// What is known about the delivery of a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunState {
    Unacked,
    Lost,
    Sacked,
}

/// A range of bytes that were last sent together, and have the same state.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: Position,
    pub end: Position,
    pub sent: Instant,
    /// A counter that orders transmissions, since many of them share one reading of the clock.
    pub send_order: u64,
    pub state: RunState,
    pub is_resent: bool,
}

impl Run {
    #[inline]
    pub fn len(&self) -> usize {
        self.end - self.start
    }
}

/// The runs that cover all bytes that have been sent and not cumulatively acknowledged.
pub struct Scoreboard {
    /// The runs in stream order, with no gaps between them.
    runs: VecDeque<Run>,
    send_order: u64,
    /// The number of bytes in each [`RunState`].
    totals: [usize; 3],
}

impl Scoreboard {
    pub fn new() -> Self {
        Self { runs: VecDeque::with_capacity(8), send_order: 0, totals: [0; 3] }
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        self.runs.capacity() * size_of::<Run>()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.runs.clear();
        (self.send_order, self.totals) = (0, [0; 3]);
    }

    /// The number of bytes in `state`.
    #[inline]
    pub fn total(&self, state: RunState) -> usize {
        self.totals[state as usize]
    }

    /// The bytes of the first run in `state`.
    #[inline]
    pub fn first(&self, state: RunState) -> Option<Range<Position>> {
        let run =
            (self.total(state) > 0).then(|| self.runs.iter().find(|run| run.state == state))??;
        Some(run.start..run.end)
    }

    /// The last run that is neither sacked nor lost.
    pub fn last_unacked(&self) -> Option<Run> {
        self.runs.iter().rfind(|run| run.state == RunState::Unacked).copied()
    }

    /// Records newly sent bytes. They join the last run if it is at most `merge_interval` old, or
    /// if there is no room for another. Returns false if they cannot be recorded.
    #[inline]
    pub fn push(
        &mut self,
        bytes: Range<Position>,
        merge_interval: Micros,
        now: Instant,
        pool: &mut Pool<impl Reusable>,
    ) -> bool {
        let joins = |run: &Run| run.state == RunState::Unacked && !run.is_resent;
        let is_fresh = |run: &Run| {
            run.send_order == self.send_order && micros_between(run.sent, now) <= merge_interval
        };
        if !self.runs.back().is_some_and(|run| joins(run) && is_fresh(run))
            && pool.extend(&mut self.runs, MAX_RUNS)
        {
            self.send_order += 1;
            let (start, send_order) = (bytes.start, self.send_order);
            self.runs.push_back(Run {
                start,
                end: start,
                sent: now,
                send_order,
                state: RunState::Unacked,
                is_resent: false,
            });
        }
        let Some(run) = self.runs.back_mut().filter(|run| joins(run)) else { return false };
        run.end = bytes.end;
        self.totals[RunState::Unacked as usize] += bytes.len();
        true
    }

    /// Records the retransmission of bytes from one run. If the run cannot be split, all of it
    /// counts as retransmitted, and the rest is later detected as lost.
    pub fn resend(&mut self, bytes: Range<Position>, now: Instant, pool: &mut Pool<impl Reusable>) {
        self.send_order += 1;
        self.split(bytes.start, pool);
        self.split(bytes.end, pool);
        let index = self.index(bytes.start);
        self.set_state(index, RunState::Unacked);
        let run = &mut self.runs[index];
        (run.sent, run.send_order, run.is_resent) = (now, self.send_order, true);
    }

    /// Removes the bytes before `end`, and calls `delivered` for those that were not sacked before.
    #[inline]
    pub fn acknowledge(&mut self, end: Position, mut delivered: impl FnMut(&Run)) {
        while let Some(run) = self.runs.front_mut().filter(|run| run.start < end) {
            let part = Run { end: run.end.min(end), ..*run };
            run.start = part.end;
            if run.start == run.end {
                self.runs.pop_front();
            }
            self.totals[part.state as usize] -= part.len();
            if part.state != RunState::Sacked {
                delivered(&part);
            }
        }
    }

    /// Applies a SACK block, and calls `delivered` for each run that it newly covers.
    pub fn sack(
        &mut self,
        block: Range<Position>,
        pool: &mut Pool<impl Reusable>,
        mut delivered: impl FnMut(&Run),
    ) {
        self.split(block.start, pool);
        self.split(block.end, pool);
        for index in self.index(block.start)..self.index(block.end) {
            let run = self.runs[index];
            if run.start >= block.start && run.state != RunState::Sacked {
                delivered(&run);
                self.set_state(index, RunState::Sacked);
            }
        }
    }

    /// Sets each run's state to what `reclassify` returns, and merges runs where it can. Returns
    /// whether any run is newly lost.
    pub fn reclassify(&mut self, mut reclassify: impl FnMut(&Run) -> RunState) -> bool {
        let (mut any, mut kept) = (false, 0);
        for index in 0..self.runs.len() {
            let state = reclassify(&self.runs[index]);
            any |= state == RunState::Lost && self.runs[index].state != state;
            self.set_state(index, state);
            let run = self.runs[index];
            // Only unacknowledged runs need their own send time, so the others can be merged. An undo
            // must still know which of the lost bytes were sent twice.
            let joins = |last: &Run| match state {
                RunState::Unacked => false,
                RunState::Lost => last.state == state && last.is_resent == run.is_resent,
                RunState::Sacked => last.state == state,
            };
            match index.checked_sub(1).map(|_| &mut self.runs[kept - 1]) {
                Some(last) if joins(last) => {
                    (last.end, last.is_resent) = (run.end, last.is_resent | run.is_resent);
                }
                _ => (self.runs[kept], kept) = (run, kept + 1),
            }
        }
        self.runs.truncate(kept);
        any
    }

    /// Marks the oldest `len` bytes as lost.
    pub fn lose_front(&mut self, len: usize, pool: &mut Pool<impl Reusable>) {
        if let Some(end) = self.runs.front().map(|run| run.start + len) {
            self.split(end, pool);
            self.set_state(0, RunState::Lost);
        }
    }

    /// The index of the run that holds the byte `at`, or the number of runs if none does.
    fn index(&self, at: Position) -> usize {
        self.runs.partition_point(|run| run.end <= at)
    }

    /// Splits a run so that one starts at `at`, if there is room. Sacked runs never need splitting.
    fn split(&mut self, at: Position, pool: &mut Pool<impl Reusable>) {
        let index = self.index(at);
        if let Some(&run) =
            self.runs.get(index).filter(|run| run.start < at && run.state != RunState::Sacked)
            && pool.extend(&mut self.runs, MAX_RUNS)
        {
            self.runs[index].start = at;
            self.runs.insert(index, Run { end: at, ..run });
        }
    }

    fn set_state(&mut self, index: usize, state: RunState) {
        let run = &mut self.runs[index];
        self.totals[core::mem::replace(&mut run.state, state) as usize] -= run.len();
        self.totals[state as usize] += run.len();
    }
}

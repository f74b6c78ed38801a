//! What has become of each byte in flight (RFC 6675), and when it was sent (RFC 8985, 6.1).

use alloc::collections::VecDeque;
use core::ops::Range;

use pinnace_time::Instant;

use crate::{Micros, between, pool::Pool, sequence::Position};

/// This bounds both the memory and the work for an ACK. Blocks that need more are ignored.
const MAX_RUNS: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Flying,
    Lost,
    Sacked,
}

/// Neighbouring bytes that were last sent together, and have one fate.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: Position,
    pub end: Position,
    pub sent: Instant,
    /// Orders transmissions, of which many share a reading of the clock.
    pub turn: u64,
    pub fate: Fate,
    pub is_resent: bool,
}

impl Run {
    #[inline]
    pub fn len(&self) -> usize {
        self.end - self.start
    }
}

pub struct Scoreboard {
    /// In order, with no gaps.
    runs: VecDeque<Run>,
    turn: u64,
    /// How many bytes have each fate.
    totals: [usize; 3],
}

impl Scoreboard {
    pub fn new() -> Self {
        Self { runs: VecDeque::with_capacity(8), turn: 0, totals: [0; 3] }
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        self.runs.capacity() * size_of::<Run>()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.runs.clear();
        (self.turn, self.totals) = (0, [0; 3]);
    }

    #[inline]
    pub fn total(&self, fate: Fate) -> usize {
        self.totals[fate as usize]
    }

    #[inline]
    pub fn first(&self, fate: Fate) -> Option<Range<Position>> {
        let run =
            (self.total(fate) > 0).then(|| self.runs.iter().find(|run| run.fate == fate))??;
        Some(run.start..run.end)
    }

    pub fn last(&self) -> Option<Run> {
        self.runs.back().copied()
    }

    /// Records new bytes. They join the last run if it is less than `blur` old, or if there
    /// is no room for another. False if they cannot be recorded.
    #[inline]
    pub fn push(
        &mut self,
        bytes: Range<Position>,
        blur: Micros,
        now: Instant,
        pool: &mut Pool,
    ) -> bool {
        let joins = |run: &Run| run.fate == Fate::Flying && !run.is_resent;
        let is_fresh = |run: &Run| run.turn == self.turn && between(run.sent, now) <= blur;
        if !self.runs.back().is_some_and(|run| joins(run) && is_fresh(run))
            && pool.extend(&mut self.runs, MAX_RUNS)
        {
            self.turn += 1;
            let (start, turn) = (bytes.start, self.turn);
            self.runs.push_back(Run {
                start,
                end: start,
                sent: now,
                turn,
                fate: Fate::Flying,
                is_resent: false,
            });
        }
        let Some(run) = self.runs.back_mut().filter(|run| joins(run)) else { return false };
        run.end = bytes.end;
        self.totals[Fate::Flying as usize] += bytes.len();
        true
    }

    /// Records that bytes of one run have been sent again. If it cannot be split, all of it
    /// counts as sent, and the rest is found to be lost later.
    pub fn resend(&mut self, bytes: Range<Position>, now: Instant, pool: &mut Pool) {
        self.turn += 1;
        self.split(bytes.start, pool);
        self.split(bytes.end, pool);
        let index = self.index(bytes.start);
        self.set_fate(index, Fate::Flying);
        let run = &mut self.runs[index];
        (run.sent, run.turn, run.is_resent) = (now, self.turn, true);
    }

    /// Drops the bytes before `end`, and shows `delivered` those that were not sacked.
    #[inline]
    pub fn acknowledge(&mut self, end: Position, mut delivered: impl FnMut(&Run)) {
        while let Some(run) = self.runs.front_mut().filter(|run| run.start < end) {
            let part = Run { end: run.end.min(end), ..*run };
            run.start = part.end;
            if run.start == run.end {
                self.runs.pop_front();
            }
            self.totals[part.fate as usize] -= part.len();
            if part.fate != Fate::Sacked {
                delivered(&part);
            }
        }
    }

    /// Takes in a SACK block, and shows `delivered` what is news.
    pub fn sack(
        &mut self,
        block: Range<Position>,
        pool: &mut Pool,
        mut delivered: impl FnMut(&Run),
    ) {
        self.split(block.start, pool);
        self.split(block.end, pool);
        for index in self.index(block.start)..self.index(block.end) {
            let run = self.runs[index];
            if run.start >= block.start && run.fate != Fate::Sacked {
                delivered(&run);
                self.set_fate(index, Fate::Sacked);
            }
        }
    }

    /// Gives each run the fate that `judge` says. Returns whether any is newly lost.
    pub fn judge(&mut self, mut judge: impl FnMut(&Run) -> Fate) -> bool {
        let (mut any, mut kept) = (false, 0);
        for index in 0..self.runs.len() {
            let fate = judge(&self.runs[index]);
            any |= fate == Fate::Lost && self.runs[index].fate != fate;
            self.set_fate(index, fate);
            let run = self.runs[index];
            // The time of sending matters only while a run is in flight.
            match index.checked_sub(1).map(|_| &mut self.runs[kept - 1]) {
                Some(last) if last.fate == fate && fate != Fate::Flying => {
                    (last.end, last.is_resent) = (run.end, last.is_resent | run.is_resent);
                }
                _ => (self.runs[kept], kept) = (run, kept + 1),
            }
        }
        self.runs.truncate(kept);
        any
    }

    /// Takes the oldest `len` bytes for lost.
    pub fn lose_front(&mut self, len: usize, pool: &mut Pool) {
        if let Some(end) = self.runs.front().map(|run| run.start + len) {
            self.split(end, pool);
            self.set_fate(0, Fate::Lost);
        }
    }

    /// The run that has the byte `at`, or else their count.
    fn index(&self, at: Position) -> usize {
        self.runs.partition_point(|run| run.end <= at)
    }

    /// Makes a run start at `at`, if there is room. Sacked ones need never be told apart.
    fn split(&mut self, at: Position, pool: &mut Pool) {
        let index = self.index(at);
        if let Some(&run) =
            self.runs.get(index).filter(|run| run.start < at && run.fate != Fate::Sacked)
            && pool.extend(&mut self.runs, MAX_RUNS)
        {
            self.runs[index].start = at;
            self.runs.insert(index, Run { end: at, ..run });
        }
    }

    fn set_fate(&mut self, index: usize, fate: Fate) {
        let run = &mut self.runs[index];
        self.totals[core::mem::replace(&mut run.fate, fate) as usize] -= run.len();
        self.totals[fate as usize] += run.len();
    }
}

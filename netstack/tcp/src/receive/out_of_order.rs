//! What has come out of order, and the SACK blocks that tell of it (RFC 2018 and 2883).

use alloc::collections::VecDeque;
use core::ops::Range;

use crate::{
    DiscardReason,
    header::MAX_SACK_BLOCKS,
    in_flight::BufferPool,
    sequence::{Position, narrow},
};

/// This bounds both the memory and the work for a segment.
const MAX_GAPS: usize = 128;

#[derive(Default)]
pub struct OutOfOrder {
    /// The runs of bytes that follow a gap, the latest to change first. None touches another.
    runs: VecDeque<Range<Position>>,
    /// Bytes that came twice. They are reported once.
    pub dsack: Range<Position>,
}

impl OutOfOrder {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    #[inline]
    pub fn furthest(&self) -> Option<Position> {
        self.runs.iter().map(|run| run.end).max()
    }

    pub fn add(
        &mut self,
        bytes: Range<Position>,
        pool: &mut BufferPool,
    ) -> Result<(), DiscardReason> {
        let mut joined = bytes.clone();
        self.runs.retain(|run| {
            let touches = run.start <= bytes.end && bytes.start <= run.end;
            if touches {
                joined = joined.start.min(run.start)..joined.end.max(run.end);
            }
            if run.start < bytes.end && bytes.start < run.end {
                self.dsack = bytes.start.max(run.start)..bytes.end.min(run.end);
            }
            !touches
        });
        if !pool.extend(&mut self.runs, MAX_GAPS) {
            return Err(if self.runs.len() < MAX_GAPS {
                DiscardReason::NoMemory
            } else {
                DiscardReason::TooManyGaps
            });
        }
        self.runs.push_front(joined);
        Ok(())
    }

    /// Says that everything before `end` has come. Returns the first byte that has not.
    #[inline]
    pub fn close(&mut self, end: Position, pool: &mut BufferPool) -> Position {
        let mut next = end;
        if !self.runs.is_empty() {
            self.runs.retain(|run| {
                next = if run.start <= end { next.max(run.end) } else { next };
                run.start > end
            });
            if self.runs.is_empty() {
                self.clear(pool);
            }
        }
        next
    }

    pub fn clear(&mut self, pool: &mut BufferPool) {
        pool.free(&mut self.runs);
    }

    #[inline]
    pub fn option_len(&self) -> usize {
        if self.runs.is_empty() && self.dsack.is_empty() {
            return 0;
        }
        4 + 8 * (self.runs.len() + usize::from(!self.dsack.is_empty())).min(MAX_SACK_BLOCKS)
    }

    pub fn report(&mut self) -> [Option<(u32, u32)>; MAX_SACK_BLOCKS] {
        let dsack = Some(core::mem::take(&mut self.dsack)).filter(|it| !it.is_empty());
        let mut sack_blocks = dsack.iter().chain(&self.runs);
        core::array::from_fn(|_| sack_blocks.next().map(|it| (narrow(it.start), narrow(it.end))))
    }
}

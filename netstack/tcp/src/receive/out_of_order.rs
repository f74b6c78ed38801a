//! Out-of-order data, and the SACK blocks that report it (RFC 2018 and 2883).

use alloc::collections::VecDeque;
use core::ops::Range;

use crate::{
    DiscardReason,
    header::MAX_SACK_BLOCKS,
    in_flight::BufferPool,
    sequence::{Position, narrow},
};

/// The limit on out-of-order ranges, which bounds the memory and the work for a segment.
const MAX_GAPS: usize = 128;

/// The ranges that have been received beyond RCV.NXT. Their bytes are in the receive buffer.
#[derive(Default)]
pub struct OutOfOrder {
    /// The ranges, with the most recently changed first. No two overlap or touch.
    runs: VecDeque<Range<Position>>,
    /// Bytes that were received twice. The next ACK reports them in a D-SACK block.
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

    /// Adds a range, and merges it with those that it overlaps or touches.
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

    /// Records that everything before `end` has been received. Returns the first byte still
    /// missing.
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

    /// The length of the SACK option that [`report`](Self::report) would fill.
    #[inline]
    pub fn option_len(&self) -> usize {
        if self.runs.is_empty() && self.dsack.is_empty() {
            return 0;
        }
        4 + 8 * (self.runs.len() + usize::from(!self.dsack.is_empty())).min(MAX_SACK_BLOCKS)
    }

    /// The SACK blocks for the next ACK. A D-SACK block comes first, and is reported only once.
    pub fn report(&mut self) -> [Option<(u32, u32)>; MAX_SACK_BLOCKS] {
        let dsack = Some(core::mem::take(&mut self.dsack)).filter(|it| !it.is_empty());
        let mut sack_blocks = dsack.iter().chain(&self.runs);
        core::array::from_fn(|_| sack_blocks.next().map(|it| (narrow(it.start), narrow(it.end))))
    }
}

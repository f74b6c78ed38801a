//! Delayed and immediate ACKs (RFC 9293, 3.8.6.3, and RFC 5681, 4.2).

use pinnace_time::Instant;

use crate::{
    micros::{Micros, add_micros},
    sequence::Position,
};

const DELAY: Micros = 40_000;
/// How many ACKs are sent without delay at the start, after a loss, and after a delayed ACK has
/// timed out.
const QUICK_ACKS: u8 = 16;

/// Decides when the next ACK is due.
pub struct AckTimer {
    /// The last acknowledgement number that was sent.
    pub last: Position,
    pub due: Instant,
    /// The peer counts duplicate ACKs, so this one must not be merged with the next.
    pub needs_immediate_ack: bool,
    quick: u8,
}

impl AckTimer {
    pub fn new(last: Position) -> Self {
        Self { last, due: Instant::NEVER, needs_immediate_ack: false, quick: QUICK_ACKS }
    }

    /// Schedules the ACK for an in-order segment. Only the first of two segments has it delayed.
    #[inline]
    pub fn in_order(&mut self, now: Instant) {
        let waits = self.due == Instant::NEVER && self.quick == 0;
        self.due = if waits { add_micros(now, DELAY) } else { Instant::default() };
    }

    /// Makes an ACK due at once.
    pub fn send_now(&mut self, is_out_of_order: bool) {
        self.due = Instant::default();
        if is_out_of_order {
            (self.needs_immediate_ack, self.quick) = (true, QUICK_ACKS);
        }
    }

    /// Whether an ACK is due. It also is when more than one MSS is unacknowledged, since one frame
    /// can hold many segments.
    #[inline]
    pub fn is_due(&self, next: Position, mss: usize, now: Instant) -> bool {
        self.due <= now || next > self.last + mss
    }

    /// Records that a segment with the acknowledgement `number` has been sent.
    #[inline]
    pub fn sent(&mut self, number: Position, has_data: bool) {
        self.quick = match self.due {
            Instant::NEVER => self.quick,
            // The application is replying, so ACKs can ride on its replies.
            _ if has_data => 0,
            _ => self.quick.saturating_sub(1),
        };
        (self.last, self.due, self.needs_immediate_ack) = (number, Instant::NEVER, false);
    }

    /// Returns to immediate ACKs if a delayed one has timed out.
    #[inline]
    pub fn expire(&mut self, now: Instant) {
        if self.due <= now && self.due != Instant::default() {
            self.quick = QUICK_ACKS;
        }
    }
}

//! The window during a loss: proportional rate reduction (RFC 6937), counting duplicate ACKs
//! for a peer without SACK (RFC 6582), and taking back a needless reduction (RFC 3522).

use pinnace_time::Instant;

use super::cubic::Cubic;
use crate::sequence::Position;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Open,
    /// ACKs still come, and pace the repair.
    FastRecovery,
    /// They had stopped, and slow start has begun again.
    Timeout,
}

#[derive(Default)]
pub struct Recovery {
    pub phase: Phase,
    /// It ends when this is acknowledged.
    pub until: Position,
    /// RecoverFS, prr_delivered and prr_out.
    in_flight: usize,
    delivered: usize,
    sent: usize,
    /// Duplicate ACKs, each of which stands for a segment that has left the network.
    pub duplicates: usize,
    /// The threshold before, and when the first retransmission left. Zero once it is answered.
    ssthresh: usize,
    resent_at: Instant,
}

impl Recovery {
    /// `flight` is what has been sent and not acknowledged.
    pub fn begin(
        &mut self,
        phase: Phase,
        flight: core::ops::Range<Position>,
        cubic: &mut Cubic,
        mss: usize,
    ) {
        if self.phase == Phase::Open {
            (self.ssthresh, self.resent_at) = (cubic.ssthresh, Instant::NEVER);
            cubic.reduce(mss);
        }
        // With less in flight than the threshold, more would be sent than is delivered.
        (self.phase, self.until, self.in_flight) =
            (phase, flight.end, flight.len().max(cubic.ssthresh));
        (self.delivered, self.sent) = (0, 0);
    }

    #[inline]
    pub fn sent(&mut self, len: usize, is_resent: bool, now: Instant) {
        self.sent += len;
        if is_resent {
            self.resent_at = self.resent_at.min(now);
        }
    }

    /// The window after an ACK. It is `safe` if it has advanced and shows no further loss.
    pub fn window(
        &mut self,
        delivered: usize,
        pipe: usize,
        is_safe: bool,
        ssthresh: usize,
        mss: usize,
    ) -> usize {
        self.delivered += delivered;
        let allowed = if pipe > ssthresh {
            self.delivered
                .saturating_mul(ssthresh)
                .div_ceil(self.in_flight)
                .saturating_sub(self.sent)
        } else {
            let owed = self.delivered.saturating_sub(self.sent).max(delivered);
            (owed + if is_safe { mss } else { 0 }).min(ssthresh - pipe)
        };
        pipe + allowed.max(usize::from(self.sent == 0)).next_multiple_of(mss)
    }

    /// Judges the first ACK for retransmitted bytes, which answers a segment that was sent by
    /// `echoed`. If that was the original, it returns the threshold to go back to.
    pub fn was_spurious(&mut self, echoed: Option<Instant>) -> Option<usize> {
        let ssthresh = core::mem::take(&mut self.ssthresh);
        (ssthresh > 0 && self.resent_at != Instant::NEVER && echoed? < self.resent_at)
            .then_some(ssthresh)
    }
}

//! Loss recovery: proportional rate reduction (RFC 6937), duplicate ACKs from a peer without SACK
//! (RFC 6582), and the detection of spurious retransmissions (RFC 3522).

use pinnace_time::Instant;

use super::cubic::Cubic;
use crate::sequence::Position;

/// Whether the sender is recovering from a loss. `Open` means that it is not.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Open,
    /// ACKs are still arriving, and pace the retransmissions.
    FastRecovery,
    /// The retransmission timer has fired, and slow start has begun again.
    Timeout,
}

/// The loss recovery state of one connection.
#[derive(Default)]
pub struct Recovery {
    pub phase: Phase,
    /// The recovery point: recovery ends when this position is acknowledged.
    pub until: Position,
    /// This field and the next two are RecoverFS, prr_delivered and prr_out of RFC 6937.
    in_flight: usize,
    delivered: usize,
    sent: usize,
    /// The number of duplicate ACKs, each of which stands for a segment that has left the network.
    pub duplicates: usize,
    /// The slow start threshold before the recovery, for an undo. It is zero once the first
    /// retransmission, sent at `resent_at`, has been acknowledged.
    ssthresh: usize,
    resent_at: Instant,
}

impl Recovery {
    /// Starts a recovery. `flight` is what has been sent and not acknowledged.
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

    /// Records `len` bytes as sent, for the rate reduction.
    #[inline]
    pub fn sent(&mut self, len: usize, is_resent: bool, now: Instant) {
        self.sent += len;
        if is_resent {
            self.resent_at = self.resent_at.min(now);
        }
    }

    /// The congestion window after an ACK. `is_safe` says that the ACK advanced SND.UNA and showed
    /// no further loss.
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

    /// Checks the first ACK for retransmitted bytes, whose timestamp says that it answers a segment
    /// sent by `echoed`. If that was the original, this returns the threshold to restore.
    pub fn was_spurious(&mut self, echoed: Option<Instant>) -> Option<usize> {
        let ssthresh = core::mem::take(&mut self.ssthresh);
        (ssthresh > 0 && self.resent_at != Instant::NEVER && echoed? < self.resent_at)
            .then_some(ssthresh)
    }
}

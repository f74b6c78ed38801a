//! Loss recovery: proportional rate reduction (RFC 6937), duplicate ACKs from a peer without SACK
//! (RFC 6582), and the detection of spurious retransmissions, by timestamps (RFC 3522) or by F-RTO
//! (RFC 5682).

use pinnace_time::Instant;

use super::{cubic::Cubic, rack::Delivery};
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

/// The progress of F-RTO, which tells a late flight from a lost one by sending new data first.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Frto {
    #[default]
    Off,
    /// One segment was sent again, and no ACK has advanced since.
    AwaitingFirstAck,
    /// New data is sent, and nothing is sent again, until the next ACK.
    AwaitingSecondAck,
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
    pub frto: Frto,
    /// The slow start threshold before the recovery, for an undo.
    pub prior_ssthresh: usize,
    /// When the first retransmission was sent, and whether it has been acknowledged.
    resent_at: Instant,
    is_answered: bool,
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
            (self.prior_ssthresh, self.resent_at, self.is_answered) =
                (cubic.ssthresh, Instant::NEVER, false);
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
    /// sent by `echoed`. Returns whether that was the original.
    pub fn was_spurious(&mut self, echoed: Instant) -> bool {
        !core::mem::replace(&mut self.is_answered, true)
            && self.resent_at != Instant::NEVER
            && echoed < self.resent_at
    }

    /// Takes F-RTO one step, for an ACK that has `advanced` or that is a duplicate. Returns whether
    /// the timeout was spurious, which it was if data from before it arrives that was sent only once.
    pub fn step_frto(&mut self, advanced: bool, delivery: &Delivery, has_sack: bool) -> bool {
        let is_original = delivery.first_original.is_some_and(|start| start < self.until);
        match core::mem::take(&mut self.frto) {
            Frto::Off => false,
            // Without SACK, the retransmission may have filled a gap before that data.
            Frto::AwaitingFirstAck if !(is_original && has_sack && advanced) => {
                self.frto = match (advanced, has_sack) {
                    (true, _) => Frto::AwaitingSecondAck,
                    (false, true) => Frto::AwaitingFirstAck,
                    (false, false) => Frto::Off,
                };
                false
            }
            _ => is_original,
        }
    }
}

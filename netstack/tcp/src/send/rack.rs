//! RACK loss detection (RFC 8985, section 6): a run is lost once one that was sent later has been
//! delivered, and a round trip plus the reordering window has passed since it was sent.

use pinnace_time::Instant;

use super::rtt::Rtt;
use crate::{
    in_flight::scoreboard::{Run, RunState, Scoreboard},
    micros::{Micros, add_micros, micros_between},
    sequence::Position,
};

/// The number of recoveries for which a widened reordering window stays wide.
const PERSISTENCE: u8 = 16;

/// The RACK state of one connection.
#[derive(Default)]
pub struct Rack {
    /// The send order and end of the most recently sent run that has been delivered. `round_trip`
    /// is that run's.
    latest: (u64, Position),
    round_trip: Micros,
    /// The end of the furthest data that has been delivered.
    furthest: Position,
    has_seen_reordering: bool,
    /// How far the reordering window has been widened, in quarters of a round trip.
    widened: u8,
    persistence: u8,
    /// The window is widened at most once in a round trip, which ends when this is acknowledged.
    widened_until: Position,
}

/// A summary of the data that one ACK newly acknowledges or sacks.
#[derive(Default)]
pub struct Delivery {
    pub bytes: usize,
    pub any_resent: bool,
    /// The start of the first part that was sent only once.
    pub first_original: Option<Position>,
    /// When the most recently sent part of that data was sent.
    pub sent: Instant,
    furthest: Position,
}

impl Rack {
    /// Forgets the latest delivery. Call this when the scoreboard is released, since the next one
    /// counts its send order from zero.
    #[inline]
    pub fn reset_send_order(&mut self) {
        self.latest = (0, 0);
    }

    /// Records a delivered run, and detects reordering (steps 2 and 3).
    #[inline]
    pub fn delivered(&mut self, run: &Run, delivery: &mut Delivery, rtt: &Rtt, now: Instant) {
        delivery.bytes += run.len();
        delivery.any_resent |= run.is_resent;
        if !run.is_resent && delivery.first_original.is_none_or(|it| run.start < it) {
            delivery.first_original = Some(run.start);
        }
        (delivery.sent, delivery.furthest) =
            (delivery.sent.max(run.sent), delivery.furthest.max(run.end));
        self.has_seen_reordering |= run.end < self.furthest && !run.is_resent;
        let round_trip = micros_between(run.sent, now);
        // An ACK that comes sooner than the minimum round trip is for the original transmission.
        if (!run.is_resent || round_trip >= rtt.min) && (run.send_order, run.end) > self.latest {
            (self.latest, self.round_trip) = ((run.send_order, run.end), round_trip);
        }
    }

    /// Ends the processing of one ACK. SACK blocks come in any order, so reordering is detected
    /// only between ACKs.
    #[inline]
    pub fn finish(&mut self, delivery: &Delivery) {
        self.furthest = self.furthest.max(delivery.furthest);
    }

    /// Widens the reordering window, because a D-SACK shows a spurious retransmission (step 4).
    pub fn on_dsack(&mut self, snd_una: Position, next: Position) {
        self.has_seen_reordering = true;
        if snd_una >= self.widened_until {
            (self.widened, self.persistence) = (self.widened.saturating_add(1), PERSISTENCE);
            self.widened_until = next;
        }
    }

    /// Counts a recovery, and resets the reordering window after enough of them.
    pub fn on_recovery_end(&mut self) {
        self.persistence = self.persistence.saturating_sub(1);
        self.widened = if self.persistence == 0 { 0 } else { self.widened };
    }

    /// Marks overdue runs as lost (step 5). Returns whether any is newly lost, and when to check
    /// again.
    pub fn detect(
        &self,
        scoreboard: &mut Scoreboard,
        is_past_threshold: bool,
        rtt: &Rtt,
        now: Instant,
    ) -> (bool, Instant) {
        let reordering = match is_past_threshold && !self.has_seen_reordering {
            true => 0,
            false => ((1 + u64::from(self.widened)) * rtt.min / 4).min(rtt.smoothed),
        };
        let mut again = Instant::NEVER;
        let any = scoreboard.reclassify(|run| {
            let due = add_micros(run.sent, self.round_trip + reordering);
            match run.state {
                RunState::Unacked if (run.send_order, run.end) < self.latest && due <= now => {
                    return RunState::Lost;
                }
                RunState::Unacked if (run.send_order, run.end) < self.latest => {
                    again = again.min(due)
                }
                _ => {}
            }
            run.state
        });
        (any, again)
    }
}

//! RACK (RFC 8985, section 6): a run is lost once a later one has arrived, and it has had
//! a round trip and a little more to do the same.

use pinnace_time::Instant;

use super::rtt::Rtt;
use crate::{
    in_flight::scoreboard::{Run, RunState, Scoreboard},
    micros::{Micros, add_micros, micros_between},
    sequence::Position,
};

/// For how many recoveries a widened reordering window stays so.
const PERSISTENCE: u8 = 16;

#[derive(Default)]
pub struct Rack {
    /// The turn and the end of the latest run to be sent that has arrived, and its round trip.
    latest: (u64, Position),
    round_trip: Micros,
    /// The furthest byte that has arrived.
    furthest: Position,
    has_seen_reordering: bool,
    /// The quarters of a round trip that the reordering window has gained.
    widened: u8,
    persistence: u8,
    /// It is widened once for each round trip, which lasts until this is acknowledged.
    widened_until: Position,
}

/// What one ACK says has arrived.
#[derive(Default)]
pub struct Delivery {
    pub bytes: usize,
    pub any_resent: bool,
    /// When the latest of it was sent.
    pub sent: Instant,
    furthest: Position,
}

impl Rack {
    /// Turns count from the start again.
    #[inline]
    pub fn reset_send_order(&mut self) {
        self.latest = (0, 0);
    }

    /// Steps 2 and 3.
    #[inline]
    pub fn delivered(&mut self, run: &Run, delivery: &mut Delivery, rtt: &Rtt, now: Instant) {
        delivery.bytes += run.len();
        delivery.any_resent |= run.is_resent;
        (delivery.sent, delivery.furthest) =
            (delivery.sent.max(run.sent), delivery.furthest.max(run.end));
        self.has_seen_reordering |= run.end < self.furthest && !run.is_resent;
        let round_trip = micros_between(run.sent, now);
        // An answer that comes too soon is to the first transmission.
        if (!run.is_resent || round_trip >= rtt.min) && (run.send_order, run.end) > self.latest {
            (self.latest, self.round_trip) = ((run.send_order, run.end), round_trip);
        }
    }

    /// Blocks come in any order, so reordering is judged between ACKs.
    #[inline]
    pub fn finish(&mut self, delivery: &Delivery) {
        self.furthest = self.furthest.max(delivery.furthest);
    }

    /// Says that the peer got some bytes twice (step 4).
    pub fn on_dsack(&mut self, snd_una: Position, next: Position) {
        self.has_seen_reordering = true;
        if snd_una >= self.widened_until {
            (self.widened, self.persistence) = (self.widened.saturating_add(1), PERSISTENCE);
            self.widened_until = next;
        }
    }

    pub fn on_recovery_end(&mut self) {
        self.persistence = self.persistence.saturating_sub(1);
        self.widened = if self.persistence == 0 { 0 } else { self.widened };
    }

    /// Step 5. Returns whether anything is newly lost, and when to look again.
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

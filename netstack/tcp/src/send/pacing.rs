//! Pacing: spreads a large window over its round trip, so that it does not overflow a short queue as
//! one burst.

use pinnace_time::Instant;

use super::Sender;
use crate::micros::{Micros, add_micros};

/// On a shorter round trip, ACKs space the segments more finely than a timer could.
const MIN_ROUND_TRIP: Micros = 4_000;
/// A burst may have this many bytes, or last this long if that is more.
const BURST_LEN: u64 = 32 << 10;
const BURST_TIME: Micros = 1_000;

impl Sender {
    /// Whether the next segment must wait. If so, the pacing timer is set.
    #[inline]
    pub(super) fn is_paced(&mut self, now: Instant) -> bool {
        let flight = self.flight.as_mut().filter(|it| now < it.next_send);
        flight.map(|it| it.resume_at = it.next_send).is_some()
    }

    /// Records `len` bytes as sent. The rate is twice the window in a round trip during slow start,
    /// which must be able to double it, and afterwards a quarter more than the window.
    #[inline]
    pub(super) fn pace(&mut self, len: usize, now: Instant) {
        let (round_trip, window) = (self.rtt.smoothed, self.cubic.window as u64);
        let pays = round_trip >= MIN_ROUND_TRIP && window > BURST_LEN;
        let Some(flight) = self.flight.as_mut().filter(|_| pays) else { return };
        let per_round_trip =
            if self.cubic.is_in_slow_start() { 2 * window } else { window + window / 4 };
        let time = |len: u64| len * round_trip / per_round_trip;
        let earliest = now.micros().saturating_sub(time(BURST_LEN).max(BURST_TIME));
        flight.next_send =
            add_micros(flight.next_send.max(Instant::from_micros(earliest)), time(len as u64));
    }
}

//! HyStart++ (RFC 9406): ends the first slow start when the round trip grows, which it does before a
//! queue overflows.

use core::ops::Range;

use crate::{micros::Micros, sequence::Position};

/// The bounds on the growth of the round trip that counts as a queue.
const THRESHOLD: Range<u32> = 4_000..16_000;
const MIN_SAMPLES: u8 = 8;
/// Conservative slow start grows this many times more slowly, for this many rounds.
const SLOWDOWN: usize = 4;
const CONSERVATIVE_ROUNDS: u8 = 5;

/// The round trips of the current and the last round of slow start, in microseconds.
#[derive(Default)]
pub struct HyStart {
    /// The round ends when this is acknowledged.
    round_end: Position,
    /// The least round trip of each round. It is zero before the first sample.
    last_min: u32,
    current_min: u32,
    samples: u8,
    /// The round trip at which conservative slow start began, or zero outside it.
    baseline: u32,
    conservative_rounds: u8,
}

impl HyStart {
    /// Takes the round trip of an ACK for `acked` bytes, which leaves `flight` unacknowledged.
    /// Returns the bytes to grow the window by, or `None` once slow start should end.
    pub fn on_ack(
        &mut self,
        acked: usize,
        sample: Micros,
        flight: Range<Position>,
    ) -> Option<usize> {
        if flight.start > self.round_end {
            (self.round_end, self.last_min, self.samples) = (flight.end, self.current_min, 0);
            self.conservative_rounds =
                self.conservative_rounds.saturating_add((self.baseline > 0).into());
        }
        let sample = u32::try_from(sample).unwrap_or(u32::MAX / 2).max(1);
        self.current_min = if self.samples == 0 { sample } else { self.current_min.min(sample) };
        self.samples = self.samples.saturating_add(1);
        if self.samples >= MIN_SAMPLES && self.last_min > 0 {
            let threshold = (self.last_min / 8).clamp(THRESHOLD.start, THRESHOLD.end);
            if self.current_min < self.baseline {
                // The delay has passed, so it was no queue of ours.
                (self.baseline, self.conservative_rounds) = (0, 0);
            } else if self.baseline == 0
                && self.current_min >= self.last_min.saturating_add(threshold)
            {
                self.baseline = self.current_min;
            }
        }
        match self.baseline {
            0 => Some(acked),
            _ => (self.conservative_rounds < CONSERVATIVE_ROUNDS).then_some(acked / SLOWDOWN),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What ten ACKs of 1,000 bytes add to the window in each round, or `None` once slow start ends.
    fn growth<const N: usize>(round_trips_ms: [u64; N]) -> [Option<usize>; N] {
        let (mut hystart, mut acked) = (HyStart::default(), 0);
        round_trips_ms.map(|millis| {
            let ack = |_| {
                acked += 1000;
                hystart.on_ack(1000, 1000 * millis, acked..acked + 9000)
            };
            [(); 10].map(ack).into_iter().sum()
        })
    }

    #[test]
    fn a_queue_slows_the_growth_to_a_quarter_and_five_rounds_later_ends_it() {
        let [fast, slow] = [Some(10_000), Some(2500)];
        let rounds = growth([100, 100, 120, 120, 120, 120, 120, 120]);
        assert_eq!(rounds, [fast, fast, Some(7750), slow, slow, slow, slow, None]);
    }

    #[test]
    fn slow_start_stays_ended_however_many_rounds_follow() {
        let mut round_trips = [120; 300];
        round_trips[0] = 100;
        assert_eq!(growth(round_trips)[299], None);
    }

    #[test]
    fn jitter_does_not_slow_the_growth_and_a_delay_that_passes_does_not_end_it() {
        assert_eq!(growth([100, 110, 100, 111]), [Some(10_000); 4]);
        assert_eq!(growth([100, 120, 100, 100, 100, 100, 100, 100])[3..], [Some(10_000); 5]);
    }
}

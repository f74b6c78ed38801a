//! The round-trip time and the retransmission timeout (RFC 6298).

use crate::micros::Micros;

const INITIAL_TIMEOUT: Micros = 1_000_000;
/// The least margin of the timeout over the round trip, in place of the RFC's minimum of one
/// second. It also covers a delayed ACK.
const MIN_MARGIN: Micros = 200_000;
const MAX_TIMEOUT: Micros = 60_000_000;

/// The round-trip time estimator.
#[derive(Default)]
pub struct Rtt {
    /// The smoothed round-trip time. It, `min` and `variation` are zero until the first sample.
    pub smoothed: Micros,
    pub min: Micros,
    variation: Micros,
    /// How often the timeout has been doubled since the last sample.
    pub backoff: u8,
}

impl Rtt {
    /// Adds a sample. One from a timestamp is not `is_exact`, and does not update the minimum.
    #[inline]
    pub fn sample(&mut self, sample: Micros, is_exact: bool) {
        let sample = sample.clamp(1, MAX_TIMEOUT);
        if self.smoothed == 0 {
            (self.smoothed, self.min, self.variation) = (sample, sample, sample / 2);
        } else {
            self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
            self.smoothed = (7 * self.smoothed + sample) / 8;
            self.min = if is_exact { self.min.min(sample) } else { self.min };
        }
        self.backoff = 0;
    }

    /// The retransmission timeout, with its backoff.
    #[inline]
    pub fn timeout(&self) -> Micros {
        let base = match self.smoothed {
            0 => INITIAL_TIMEOUT,
            smoothed => smoothed + (4 * self.variation).max(MIN_MARGIN),
        };
        (base << self.backoff).min(MAX_TIMEOUT)
    }

    /// Limits the backoff after an ACK that gives no sample. Some backoff stays, so that a longer
    /// round trip can be measured, but not so much that a lossy path comes to a halt.
    pub fn limit_backoff(&mut self) {
        self.backoff = self.backoff.min(4);
    }

    /// Doubles the retransmission timeout.
    pub fn back_off(&mut self) {
        self.backoff = (self.backoff + 1).min(16);
    }
}

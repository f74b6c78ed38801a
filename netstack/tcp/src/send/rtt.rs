//! The round-trip time and the retransmission timeout (RFC 6298).

use crate::micros::Micros;

const INITIAL_TIMEOUT: Micros = 1_000_000;
/// In place of the RFC's second. As a margin over the round trip, it covers a delayed ACK too.
const MIN_MARGIN: Micros = 200_000;
const MAX_TIMEOUT: Micros = 60_000_000;

#[derive(Default)]
pub struct Rtt {
    /// These are zero until the first sample.
    pub smoothed: Micros,
    pub min: Micros,
    variation: Micros,
    /// How often the timeout has been doubled since the last sample.
    pub backoff: u8,
}

impl Rtt {
    /// A coarse sample, from a timestamp, says nothing of the least.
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

    #[inline]
    pub fn timeout(&self) -> Micros {
        let base = match self.smoothed {
            0 => INITIAL_TIMEOUT,
            smoothed => smoothed + (4 * self.variation).max(MIN_MARGIN),
        };
        (base << self.backoff).min(MAX_TIMEOUT)
    }

    /// For progress that gives no sample. The timeout stays doubled, so that a longer round trip
    /// can be measured, but not so often that a lossy path comes to a halt.
    pub fn limit_backoff(&mut self) {
        self.backoff = self.backoff.min(4);
    }

    pub fn back_off(&mut self) {
        self.backoff = (self.backoff + 1).min(16);
    }
}

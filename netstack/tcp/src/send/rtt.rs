//! The round-trip time and the retransmission timeout (RFC 6298).

use crate::Micros;

const FIRST_TIMEOUT: Micros = 1_000_000;
/// In place of the RFC's second. As a margin over the round trip, it covers a delayed ACK too.
const FLOOR: Micros = 200_000;
const CEILING: Micros = 60_000_000;

#[derive(Default)]
pub struct Rtt {
    /// These are zero until the first sample.
    pub smoothed: Micros,
    pub least: Micros,
    variation: Micros,
    /// How often the timeout has been doubled since the last sample.
    pub doublings: u8,
}

impl Rtt {
    /// A coarse sample, from a timestamp, says nothing of the least.
    #[inline]
    pub fn sample(&mut self, sample: Micros, is_exact: bool) {
        let sample = sample.clamp(1, CEILING);
        if self.smoothed == 0 {
            (self.smoothed, self.least, self.variation) = (sample, sample, sample / 2);
        } else {
            self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
            self.smoothed = (7 * self.smoothed + sample) / 8;
            self.least = if is_exact { self.least.min(sample) } else { self.least };
        }
        self.doublings = 0;
    }

    #[inline]
    pub fn timeout(&self) -> Micros {
        let base = match self.smoothed {
            0 => FIRST_TIMEOUT,
            smoothed => smoothed + (4 * self.variation).max(FLOOR),
        };
        (base << self.doublings).min(CEILING)
    }

    /// For progress that gives no sample. The timeout stays doubled, so that a longer round trip
    /// can be measured, but not so often that a lossy path comes to a halt.
    pub fn relent(&mut self) {
        self.doublings = self.doublings.min(4);
    }

    pub fn back_off(&mut self) {
        self.doublings = (self.doublings + 1).min(16);
    }
}

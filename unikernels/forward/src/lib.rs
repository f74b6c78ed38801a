//! What the `forward` and `generate` guests share: a display of each NIC's rates.
//!
//! A guest keeps a [`RateMeter`] for each NIC, calls [`RateMeter::show`] once every [`PERIOD`],
//! and calls [`show_totals`] before it exits.

#![no_std]
#![forbid(unsafe_code)]

use core::{fmt, time::Duration};

use pinnace_dma::{LinkState, Statistics};
use pinnace_runtime::{println, time::Instant};

/// How often the rates are printed.
pub const PERIOD: Duration = Duration::from_secs(1);
/// The preamble and the gap, which every frame takes on the wire besides its bytes.
const FRAMING: u64 = 20;

/// One NIC's state when it was last shown.
#[derive(Default)]
pub struct RateMeter {
    at: Instant,
    statistics: Statistics,
    link: Option<LinkState>,
}

impl RateMeter {
    /// Prints what has changed. An idle NIC prints nothing.
    pub fn show(&mut self, nic: usize, link: LinkState, statistics: &Statistics, now: Instant) {
        let (before, interval) = (self.statistics, now.since(self.at));
        if self.link != Some(link) {
            println!("NIC {nic}: the link is {link}");
        }
        if self.link.is_some() && *statistics != before {
            let rate = |frames, bytes| Rate { frames, bytes, interval };
            println!(
                "NIC {nic}: in {}, out {}, missed {}",
                rate(
                    statistics.received - before.received,
                    statistics.received_bytes - before.received_bytes
                ),
                rate(statistics.sent - before.sent, statistics.sent_bytes - before.sent_bytes),
                statistics.missed - before.missed,
            );
        }
        *self = Self { at: now, statistics: *statistics, link: Some(link) };
    }
}

/// Prints a NIC's totals.
pub fn show_totals(nic: usize, statistics: &Statistics) {
    let Statistics { received, sent, missed, damaged, .. } = statistics;
    println!("NIC {nic}: {received} frames in, {sent} out, {missed} missed, {damaged} damaged");
}

struct Rate {
    frames: u64,
    bytes: u64,
    interval: Duration,
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per_second =
            |count: u64| u128::from(count) * 1_000_000 / self.interval.as_micros().max(1);
        let tenths = per_second(8 * (self.bytes + FRAMING * self.frames)) / 100_000;
        write!(out, "{} frames/s ({}.{} Mbit/s)", per_second(self.frames), tenths / 10, tenths % 10)
    }
}

#[cfg(test)]
mod tests {
    extern crate alloc;

    use alloc::string::ToString;

    use super::*;

    #[test]
    fn the_shortest_frames_at_the_full_rate_fill_the_wire() {
        let rate = Rate { frames: 29_761_906, bytes: 29_761_906 * 64, interval: 2 * PERIOD };
        assert_eq!(rate.to_string(), "14880953 frames/s (10000.0 Mbit/s)");
    }
}

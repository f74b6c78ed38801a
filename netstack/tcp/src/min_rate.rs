//! The lowest rate at which a peer is sure to keep its connection when memory is short.

use core::time::Duration;

use pinnace_time::Instant;

use crate::micros::{Micros, add_micros, micros_between};

/// Tracks whether a transfer moves at least 1,000 bytes a second, over any 30 seconds.
///
/// The transfer starts with 30 seconds in hand, and each byte adds a millisecond, up to five minutes
/// from the present. A slow reader needs that much: its kernel takes a whole buffer at once, and then
/// nothing until most of that has been read.
#[derive(Clone, Copy, Debug)]
pub struct MinRate {
    behind_at: Instant,
}

impl MinRate {
    const PERIOD: Micros = 30_000_000;
    const MAX_CREDIT: Micros = 300_000_000;
    const MICROS_PER_BYTE: u64 = 1000;

    /// A transfer that starts at `now`.
    #[inline]
    pub fn new(now: Instant) -> Self {
        Self { behind_at: add_micros(now, Self::PERIOD) }
    }

    /// Records that `len` bytes have moved.
    #[inline]
    pub fn add(&mut self, len: usize, now: Instant) {
        let earned = (len as u64).saturating_mul(Self::MICROS_PER_BYTE);
        // A transfer that has been slow for long needs only to be fast again for a short time.
        let debt = micros_between(self.behind_at, now).saturating_sub(Self::PERIOD);
        self.behind_at = add_micros(self.behind_at, debt.saturating_add(earned))
            .min(add_micros(now, Self::MAX_CREDIT));
    }

    /// Leaves out a time in which the peer was not being waited for.
    pub fn exclude_pause(&mut self, time: Duration) {
        self.behind_at = self.behind_at + time;
    }

    /// Starts a new transfer on the same connection, which keeps any credit beyond the usual.
    #[inline]
    pub fn restart(&mut self, now: Instant) {
        self.behind_at = self.behind_at.max(add_micros(now, Self::PERIOD));
    }

    /// When the transfer falls below the rate, unless more bytes move.
    #[inline]
    pub fn behind_at(&self) -> Instant {
        self.behind_at
    }
}

//! Time arithmetic in whole microseconds.

use pinnace_time::Instant;

/// A span of time. Arithmetic on a `Duration` is too slow for every segment.
pub type Micros = u64;

#[inline]
pub fn add_micros(instant: Instant, span: Micros) -> Instant {
    Instant::from_micros(instant.micros().saturating_add(span))
}

#[inline]
pub fn micros_between(earlier: Instant, now: Instant) -> Micros {
    now.micros().saturating_sub(earlier.micros())
}

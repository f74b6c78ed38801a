//! Timestamps, and protection against wrapped sequence numbers (RFC 7323, sections 3 to 5).

use pinnace_time::Instant;

use crate::{
    TimestampOption,
    micros::{Micros, micros_between},
    sequence::is_before,
};

/// How long the peer's last timestamp is valid. After that its clock may have wrapped (5.5).
const LIFETIME: Micros = 24 * 24 * 60 * 60 * 1_000_000;
/// An echoed timestamp that is older than this is ignored as invalid.
const MAX_ECHO_MILLIS: u32 = 120_000;

/// The timestamp state of one connection. `recent` is TS.Recent.
#[derive(Clone, Copy)]
pub struct Timestamps {
    /// The offset that is added to our clock, which would otherwise reveal the uptime (7.1).
    pub offset: u32,
    pub recent: u32,
    pub recent_at: Instant,
}

/// Our timestamp clock, in milliseconds.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "the clock wraps")]
pub fn clock(offset: u32, now: Instant) -> u32 {
    offset.wrapping_add((now.micros() / 1000) as u32)
}

impl Timestamps {
    /// The timestamps option for an outgoing segment.
    #[inline]
    pub fn timestamp(&self, now: Instant) -> TimestampOption {
        TimestampOption { value: clock(self.offset, now), echo: self.recent }
    }

    /// Whether a segment's timestamp marks it as an old duplicate (5.3).
    #[inline]
    pub fn fails_paws(&self, timestamp: TimestampOption, now: Instant) -> bool {
        is_before(timestamp.value, self.recent) && micros_between(self.recent_at, now) < LIFETIME
    }

    /// The latest time at which the segment that `timestamp` echoes can have been sent.
    #[inline]
    pub fn echoed(&self, timestamp: TimestampOption, now: Instant) -> Option<Instant> {
        let age = clock(self.offset, now).wrapping_sub(timestamp.echo);
        let millis = (now.micros() / 1000).checked_sub(age.into())?;
        (age <= MAX_ECHO_MILLIS).then(|| Instant::from_micros(millis * 1000 + 999).min(now))
    }
}

//! Points in time.

use core::{ops::Add, time::Duration};

/// A point in time on a monotonic clock, in microseconds from an arbitrary start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

impl Instant {
    /// Later than any real moment.
    pub const NEVER: Self = Self(u64::MAX);

    /// The moment `micros` after the clock's start.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Microseconds since the clock's start.
    pub const fn micros(self) -> u64 {
        self.0
    }

    /// The time since `earlier`, or zero if that is later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    /// Saturates at [`Instant::NEVER`].
    #[inline]
    fn add(self, span: Duration) -> Self {
        let micros = span.as_secs().saturating_mul(1_000_000);
        Self(self.0.saturating_add(micros).saturating_add(span.subsec_micros().into()))
    }
}

//! The randomness and the clock that TLS needs.

use core::time::Duration;

/// What a server needs of its platform.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    /// Fills a slice from a cryptographic generator.
    pub random: fn(&mut [u8]),
    /// Returns the time since the Unix epoch.
    pub unix_time: fn() -> Duration,
}

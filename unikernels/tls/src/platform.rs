//! The randomness, the clock and the shared keys that TLS needs.

use core::time::Duration;

/// What a server needs of its platform.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    /// Fills a slice from a cryptographic generator.
    pub random: fn(&mut [u8]),
    /// Returns the time since the Unix epoch.
    pub unix_time: fn() -> Duration,
    /// Returns the key that all replicas use for session tickets in the
    /// [period](pinnace_abi::TicketKey::period) with this number, if there is one.
    pub shared_ticket_key: fn(u64) -> Option<[u8; 32]>,
}

/// A platform on which nothing is random, no time passes, and no key is shared.
#[cfg(test)]
pub const TEST_PLATFORM: Platform = Platform {
    random: |bytes| bytes.fill(7),
    unix_time: || Duration::ZERO,
    shared_ticket_key: |_| None,
};

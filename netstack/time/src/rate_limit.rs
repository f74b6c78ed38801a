//! A limit on how often something happens.

use core::time::Duration;

use crate::Instant;

/// A token bucket, stored as the time at which it is full again.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimiter(Instant);

impl RateLimiter {
    /// Takes a token, if there is one. The bucket holds `burst`, and gains one each `every`.
    pub fn allows(&mut self, now: Instant, every: Duration, burst: u32) -> bool {
        let next = self.0.max(now) + every;
        let allowed = next.since(now) <= every * burst;
        if allowed {
            self.0 = next;
        }
        allowed
    }
}

//! Rate limits on the packets that the switch sends itself.

use core::time::Duration;

use pinnace_time::Instant;

/// A token bucket, stored as the time at which it is full again.
#[derive(Default)]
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

/// The limiters for rejections of closed ports, and for multicast queries.
#[derive(Default)]
pub struct RateLimits {
    pub rejections: RateLimiter,
    /// The limiters for IGMP and for MLD queries.
    pub queries: [RateLimiter; 2],
}

//! Rate limits on the packets that the switch sends itself.

use core::time::Duration;

use pinnace_time::Instant;

/// Lets something happen at a steady rate, with bursts.
#[derive(Default)]
pub struct RateLimiter(Instant);

impl RateLimiter {
    pub fn allows(&mut self, now: Instant, every: Duration, burst: u32) -> bool {
        let next = self.0.max(now) + every;
        let allowed = next.since(now) <= every * burst;
        if allowed {
            self.0 = next;
        }
        allowed
    }
}

#[derive(Default)]
pub struct RateLimits {
    pub rejections: RateLimiter,
    /// For IPv4 and IPv6.
    pub queries: [RateLimiter; 2],
}

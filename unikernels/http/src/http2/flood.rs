//! Limits on the frames that cost the receiver work and belong to no useful request.

use core::time::Duration;

use pinnace_time::Instant;

use super::frame::ErrorCode;

const PERIOD: Duration = Duration::from_secs(10);

/// A kind of frame that is limited.
#[derive(Clone, Copy)]
pub enum Limited {
    /// A stream that the peer resets or makes us reset, before its response has ended.
    Reset,
    Ping,
    Settings,
}

/// How many of each kind a peer may cause in one period.
const ALLOWANCES: [u16; 3] = [1000, 1000, 100];

/// What a peer has used of its allowances.
#[derive(Default)]
pub struct FloodGuard {
    used: [u16; ALLOWANCES.len()],
    period_end: Instant,
}

impl FloodGuard {
    /// Counts a frame, and fails if it is one too many.
    pub fn count(&mut self, kind: Limited, now: Instant) -> Result<(), ErrorCode> {
        if self.period_end <= now {
            *self = Self { period_end: now + PERIOD, ..Self::default() };
        }
        let used = &mut self.used[kind as usize];
        *used = used.saturating_add(1);
        if *used > ALLOWANCES[kind as usize] { Err(ErrorCode::ENHANCE_YOUR_CALM) } else { Ok(()) }
    }

    /// Allows one more ping, for a DATA frame that we have sent. gRPC answers data with a ping, to
    /// measure the path.
    #[inline]
    pub fn allow_ping(&mut self) {
        let used = &mut self.used[Limited::Ping as usize];
        *used = used.saturating_sub(1);
    }
}

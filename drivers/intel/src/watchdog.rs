//! Notices a transmit ring that has stopped.
//!
//! These NICs stop their DMA when the link goes, and frames that they have begun to read never
//! finish. Only a reset flushes them.

use core::time::Duration;

use pinnace_dma::LinkError;

/// After this many resets in a row the NIC counts as hung.
const MAX_RESETS: u8 = 10;

/// Decides when to reset a NIC.
#[derive(Clone, Copy, Debug)]
pub struct Watchdog {
    timeout: Duration,
    progressed_at: Duration,
    /// The number of resets since the NIC last finished a frame.
    resets: u8,
    /// Whether the NIC was reset since its link went. A further reset could keep the link down.
    is_flushed: bool,
}

impl Watchdog {
    /// A watchdog that gives a NIC with a link `timeout` to finish a frame.
    pub const fn new(timeout: Duration) -> Self {
        Self { timeout, progressed_at: Duration::ZERO, resets: 0, is_flushed: true }
    }

    /// Returns whether to reset the NIC. `has_progressed` says whether it has finished a frame since
    /// the last call, and `is_idle` whether its ring is empty.
    pub fn needs_reset(
        &mut self,
        has_progressed: bool,
        is_idle: bool,
        link_is_up: bool,
        now: Duration,
    ) -> Result<bool, LinkError> {
        if has_progressed {
            self.resets = 0;
        }
        if has_progressed || is_idle || !link_is_up {
            self.progressed_at = now;
        }
        if !link_is_up {
            return Ok(!is_idle && !core::mem::replace(&mut self.is_flushed, true));
        }
        self.is_flushed = false;
        if now.saturating_sub(self.progressed_at) < self.timeout {
            return Ok(false);
        } else if self.resets == MAX_RESETS {
            return Err(LinkError::TimedOut("send"));
        }
        (self.resets, self.progressed_at, self.is_flushed) = (self.resets + 1, now, true);
        Ok(true)
    }
}

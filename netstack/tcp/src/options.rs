//! What a program may choose for a connection (RFC 9293, 3.7.4, 3.8.3 and 3.8.4).

use core::{num::NonZeroU8, time::Duration};

/// A connection's settings. By default all are off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Whether to hold a short segment back while data is in flight.
    pub nagle: bool,
    /// Whether to ask a silent peer if it is still there.
    pub keep_alive: Option<KeepAlive>,
    /// How long the peer may take to acknowledge any more of what was written. Without it,
    /// a peer gets two minutes, and any time for which it answers that it has no room.
    pub user_timeout: Option<Duration>,
    /// The time to live, for whoever puts its segments into packets.
    pub hop_limit: Option<NonZeroU8>,
}

/// When to probe an idle connection, and when to give it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeepAlive {
    /// The seconds of silence before the first probe.
    pub idle: u32,
    /// The seconds to wait for an answer to each.
    pub interval: u32,
    /// How many may go unanswered.
    pub probes: u8,
}

impl Default for KeepAlive {
    fn default() -> Self {
        Self { idle: 2 * 60 * 60, interval: 75, probes: 9 }
    }
}

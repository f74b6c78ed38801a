//! The socket options of a connection (RFC 9293, 3.7.4, 3.8.3 and 3.8.4).

use core::{num::NonZeroU8, time::Duration};

/// A connection's socket options. By default all are off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Whether to use Nagle's algorithm, which holds a short segment back while data is in flight.
    pub nagle: bool,
    /// Whether and when to send keep-alive probes.
    pub keep_alive: Option<KeepAlive>,
    /// How long written data may go without progress before the connection is aborted. By default
    /// that is two minutes, not counting time in which the peer answers with a zero window.
    pub user_timeout: Option<Duration>,
    /// What becomes of the connection when the application closes it.
    pub close_mode: CloseMode,
    /// The time to live of the connection's packets. The IP layer applies it.
    pub hop_limit: Option<NonZeroU8>,
}

/// What becomes of a connection when the application closes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CloseMode {
    /// What was written is delivered, and further input is discarded. A reset could make a peer
    /// that is still sending lose our last bytes.
    #[default]
    Linger,
    /// What was written is delivered. After that, any input that nobody read causes a reset.
    ResetOnInput,
    /// The connection is reset at once.
    Reset,
}

/// When to send keep-alive probes on an idle connection, and when to give up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeepAlive {
    /// The seconds of silence before the first probe.
    pub idle: u32,
    /// The seconds to wait for an answer to each probe.
    pub interval: u32,
    /// The number of unanswered probes after which the connection is aborted.
    pub probes: u8,
}

impl Default for KeepAlive {
    fn default() -> Self {
        Self { idle: 2 * 60 * 60, interval: 75, probes: 9 }
    }
}

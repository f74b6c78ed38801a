//! Why a connection fails, and why a segment is discarded.

/// Why a connection carries no more data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The peer answered our SYN with a reset.
    Refused,
    /// A router answered it with an error.
    Unreachable,
    /// Either side cut the connection.
    Reset,
    /// The peer stopped answering.
    TimedOut,
    /// This side has ended its stream.
    ShutDown,
}

/// Why a segment, or some of its data, was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiscardReason {
    /// Its sequence number is outside the window.
    OutsideWindow,
    /// It acknowledges nothing, or nothing that can be in flight.
    BadAck,
    /// Its timestamp is older than one that came before.
    Stale,
    /// It is a SYN or a reset that may be forged. The peer was asked to confirm it.
    Challenged,
    /// The pool has no memory for its data.
    NoMemory,
    /// Its data would leave one gap too many.
    TooManyGaps,
}

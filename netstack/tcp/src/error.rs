//! Why a connection fails, and why a segment is discarded.

/// Why a connection can carry no more data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The peer answered our SYN with a reset.
    Refused,
    /// The answer to our SYN was a reset whose sequence number is its acknowledgement number, where a
    /// peer's is 0. That is how a TAP's pump says that another guest of this address has the local port.
    PortTaken,
    /// An ICMP "destination unreachable" answered our SYN.
    Unreachable,
    /// The connection was reset, by the peer or by this side.
    Reset,
    /// The peer stopped answering.
    TimedOut,
    /// This side has shut down its sending direction.
    ShutDown,
}

/// Why a segment, or some of its data, was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiscardReason {
    /// The segment, or some of its data, is outside the receive window.
    OutsideWindow,
    /// The acknowledgement number is missing or out of range.
    BadAck,
    /// The timestamp is older than the last one received (PAWS).
    Stale,
    /// The segment is a SYN or a reset that may be forged, and got a challenge ACK.
    Challenged,
    /// The pool has no memory for the segment's data.
    NoMemory,
    /// The segment would exceed the limit on out-of-order ranges.
    TooManyGaps,
}

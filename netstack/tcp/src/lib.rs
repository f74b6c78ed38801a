//! TCP (RFC 9293), one connection at a time. It does no I/O, and knows no addresses.
//!
//! A [`Machine`] is handed segments and the time, and is asked for segments and its next
//! deadline. It borrows buffers from a [`Pool`] only while it has bytes to keep. [`Secret`]
//! and [`TimeWait`] serve the times before and after a connection has a machine.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod header;
mod machine;
mod options;
mod pool;
mod receive;
mod ring;
mod secret;
mod send;
mod sequence;
mod time_wait;
mod timestamps;

pub use header::{Header, Offer, Stamps};
pub use machine::{Machine, Outgoing, Start, State};
pub use options::{KeepAlive, Options};
pub use pool::Pool;
pub use secret::Secret;
pub use time_wait::{Remains, TimeWait, Verdict};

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
pub enum Discard {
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

/// A span of time. Arithmetic on a `Duration` is too slow for every segment.
type Micros = u64;

#[inline]
fn later(instant: pinnace_time::Instant, span: Micros) -> pinnace_time::Instant {
    pinnace_time::Instant::from_micros(instant.micros().saturating_add(span))
}

#[inline]
fn between(earlier: pinnace_time::Instant, now: pinnace_time::Instant) -> Micros {
    now.micros().saturating_sub(earlier.micros())
}

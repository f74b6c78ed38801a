//! TCP (RFC 9293), one connection at a time. It does no I/O, and knows no addresses.
//!
//! A [`Tcb`] is handed segments and the time, and is asked for segments and its next
//! deadline. It borrows buffers from a [`BufferPool`] only while it has bytes to keep. [`SecretKey`]
//! and [`TimeWait`] serve the times before and after a connection has a machine.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod error;
mod header;
mod in_flight;
mod micros;
mod options;
mod pool;
mod receive;
mod ring;
mod secret;
mod send;
mod sequence;
mod tcb;
mod time_wait;
mod timestamps;

pub use error::{DiscardReason, Error};
pub use header::{Header, SynOptions, TimestampOption};
pub use in_flight::BufferPool;
pub use options::{KeepAlive, Options};
pub use secret::SecretKey;
pub use tcb::{OutgoingSegment, State, Tcb, TcbConfig};
pub use time_wait::{TimeWait, TimeWaitAction, TimeWaitRecord};

//! TCP (RFC 9293) for one connection at a time. It does no I/O and knows no addresses.
//!
//! A [`Tcb`] holds one connection's protocol state. Its owner finds the connection that a segment
//! belongs to, and supplies the time and a [`BufferPool`] with each call. A connection borrows
//! memory from the pool only while it has bytes to keep.
//!
//! # Order of calls
//!
//! 1. Open with [`Tcb::connect`], or with [`Tcb::accept`] for a received SYN.
//! 2. Pass each received segment through [`Header::parse`] to [`Tcb::input`].
//! 3. Move data with [`Tcb::send`] and [`Tcb::receive`], which return `Pending` instead of blocking.
//! 4. After any of these, call [`Tcb::output`] until it returns `None`, and transmit each segment.
//! 5. Call [`Tcb::expire`] when the [`Tcb::deadline`] comes, and then `output` again.
//! 6. Close with [`Tcb::shut_down`] or [`Tcb::orphan`]. Once [`Tcb::has_ended`], move the result
//!    of [`Tcb::take_time_wait`] into a [`TimeWait`] table.
//!
//! [`SecretKey`] makes initial sequence numbers, and the SYN cookies with which a listener can
//! answer without a `Tcb`. The sender uses CUBIC, SACK, RACK-TLP and proportional rate reduction.
//!
//! # Example
//!
//! A handshake between two connections in memory:
//!
//! ```
//! use pinnace_tcp::{BufferPool, State, Tcb, TcbConfig};
//! use pinnace_time::Instant;
//!
//! let (mut pool, now) = (BufferPool::new(1 << 20), Instant::from_micros(1));
//! let config = TcbConfig { initial_seq: 1000, timestamp_offset: 0, mtu: 1500, ipv6: false };
//!
//! let mut client = Tcb::connect(config, now);
//! let syn = client.output(0, &mut pool, now).unwrap().header;
//!
//! let mut server = Tcb::accept(TcbConfig { initial_seq: 5000, ..config }, &syn, now);
//! let syn_ack = server.output(0, &mut pool, now).unwrap().header;
//!
//! client.input(&syn_ack, &[], &mut pool, now).unwrap();
//! let ack = client.output(0, &mut pool, now).unwrap().header;
//! server.input(&ack, &[], &mut pool, now).unwrap();
//!
//! assert_eq!([client.state(), server.state()], [State::Established; 2]);
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod error;
mod header;
mod in_flight;
mod micros;
mod min_rate;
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
pub use min_rate::MinRate;
pub use options::{CloseMode, KeepAlive, Options};
pub use pool::Reserves;
pub use secret::SecretKey;
pub use tcb::{OutgoingSegment, State, Tcb, TcbConfig};
pub use time_wait::{TimeWait, TimeWaitAction, TimeWaitRecord};

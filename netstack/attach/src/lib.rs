//! The switch's control protocol, and its client, for programs that bring their own network stack.
//!
//! The switch shares an uplink and its IP addresses between *endpoints*. An endpoint exchanges
//! frames with the switch through a shared-memory ring, and gets the packets that match its
//! [`Rule`]s, and the replies to those that it sends.
//!
//! # Order of calls
//!
//! 1. Create a ring and an eventfd, with `SharedRing` and `Bell` of `pinnace-linux`.
//! 2. Join with [`Connection::attach`]. The connection's [`Network`] has the addresses to use.
//! 3. Exchange frames on the ring. Wait for more on [`Connection::doorbell`].
//! 4. Claim and release ports with [`Connection::order`].
//! 5. When the connection becomes readable, call [`Connection::check`]. If the switch has ended,
//!    attach to the next one with the same ring. After [`Error::Evicted`], do not.
//! 6. Drop the connection to leave, which frees the endpoint's ports.
//!
//! ```no_run
//! use std::os::fd::BorrowedFd;
//!
//! use pinnace_attach::{Attach, Connection, DEFAULT_SOCKET, Error, Order, Protocol, Rule, VERSION};
//!
//! fn join(ring: BorrowedFd<'_>, bell: BorrowedFd<'_>) -> Result<Connection, Error> {
//!     let request = Attach { version: VERSION, name: "web".into(), ..Attach::default() };
//!     let connection = Connection::attach(DEFAULT_SOCKET.as_ref(), &request, ring, bell)?;
//!     connection.order(&Order::Claim(Rule::new(Protocol::TCP, 80)))?;
//!     Ok(connection)
//! }
//! ```
//!
//! [`status`] returns a switch's endpoints and counters, without joining it.
//!
//! # The protocol
//!
//! A client sends one [`Request`] as a datagram to the switch's socket, with descriptors. The first
//! descriptor is one end of a socket pair, the client's [`Line`], which carries every later
//! [`Order`] and [`Reply`]. The endpoint lasts as long as the line. Each message is one JSON value.
//!
//! An unknown field is ignored, except in a [`Rule`], which is refused: the field might narrow the
//! rule, and to ignore it would open a port to more senders than the client intended.

#![forbid(unsafe_code)]

mod client;
mod line;
mod membership;
mod network;
mod protocol;

#[doc(hidden)]
pub use client::confirm;
pub use client::{Connection, Error, status};
pub use line::Line;
#[doc(hidden)]
pub use membership::{Membership, MembershipEvent};
pub use pinnace_linux::{Received, receive_from, send_to};
pub use pinnace_wire::{
    Protocol, Report, Rule,
    address::{is_link_local, stand_in_router},
};
pub use protocol::*;

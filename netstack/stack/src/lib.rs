//! A TCP/IP stack for one interface. It does no I/O of its own: the caller passes in a
//! [`Link`](pinnace_dma::Link) and the time, so the same code runs on a NIC and in a simulation.
//!
//! A [`Stack`] owns its sockets, and callers refer to them by ID. TCP's calls are on [`Tcp`], and
//! UDP's are the `udp_` methods of `Stack`. No call blocks. One that must wait stores a waker and
//! returns `Pending`, and a later `receive` or `transmit` wakes it.
//!
//! `pinnace-tcp` runs each TCP connection. A hash table finds the connection for a segment, and
//! only connections with work to do are visited. `pinnace-discovery` has the logic for neighbours,
//! routers, multicast groups and DHCP, and this crate applies it to the interface. Drops are counted
//! by [`DropReason`], and what an operator should hear of comes as an [`Event`].
//!
//! # Order of calls
//!
//! Create the stack from a [`Config`], and then repeat:
//!
//! 1. [`Stack::receive`] processes a batch of frames and fires timers.
//! 2. The application uses its sockets. Writes are only queued.
//! 3. [`Stack::transmit`] sends what is queued.
//! 4. If [`Stack::take_address_change`] is true, pass [`Stack::multicast_macs`] to the link.
//! 5. Sleep until a frame arrives or the [`Stack::deadline`] comes. If [`Stack::has_unsent`], also
//!    wake when the link has room.
//!
//! # Example
//!
//! One iteration of a server that greets each client and closes:
//!
//! ```
//! use core::task::{Poll, Waker};
//!
//! use pinnace_dma::{Link, LinkError};
//! use pinnace_stack::{ListenerId, Stack};
//! use pinnace_time::Instant;
//!
//! fn poll(
//!     stack: &mut Stack,
//!     link: &mut dyn Link,
//!     listener: ListenerId,
//!     now: Instant,
//! ) -> Result<Instant, LinkError> {
//!     stack.receive(link, now)?;
//!     let mut tcp = stack.tcp();
//!     while let Poll::Ready(connection) = tcp.accept(listener, Waker::noop()) {
//!         match tcp.send_static(connection, Waker::noop(), b"hello\n") {
//!             Poll::Ready(Ok(_)) => {}
//!             _ => tcp.abort(connection),
//!         }
//!         tcp.close(connection);
//!     }
//!     stack.transmit(link)?;
//!     Ok(stack.deadline())
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod addresses;
mod config;
mod dhcp;
mod drops;
mod egress;
mod error;
mod event;
mod extensions;
mod icmp;
mod ingress;
mod network;
mod ports;
mod reassembly;
mod routes;
mod slaac;
mod stack;
mod tcp;
mod udp;

pub use config::Config;
pub use drops::{DropReason, Drops};
pub use error::Error;
pub use event::Event;
pub use ipnet::IpNet;
pub use network::SendOptions;
pub use pinnace_tcp::{CloseMode, KeepAlive, MinRate, Options, Reserves};
pub use stack::Stack;
pub use tcp::{ConnectionId, ListenerId, Tcp};
pub use udp::UdpId;

//! Rings in shared memory between two parties that do not trust each other.
//!
//! A [`Channel`] is a pair of rings, which carries records of any length both ways. Each end
//! sends and receives, and then calls [`flush`](Channel::flush) to publish both. Before it sleeps
//! it calls [`may_sleep`](Channel::may_sleep), and only then does the other end ring its
//! [`Doorbell`]. [`RingLink`] makes a channel a network link.
//!
//! ```
//! use pinnace_ring::{Capacity, Channel, Doorbell, Memory, Side, Tag};
//!
//! struct Polled;
//!
//! impl Doorbell for Polled {
//!     fn ring(&self) {}
//! }
//!
//! let memory = Memory::private(Capacity::new(4096).unwrap());
//! let mut host = Channel::new(memory.clone(), Side::Host, Polled);
//! let mut guest = Channel::new(memory, Side::Guest, Polled);
//! assert!(host.send(Tag::default(), b"hello")?);
//! host.flush();
//! assert_eq!(guest.receive(&mut [0; 16])?.as_deref(), Some(&b"hello"[..]));
//! # Ok::<(), pinnace_ring::Corrupt>(())
//! ```
//!
//! `layout.rs` and `loan.rs` define the format, and `memory.rs` holds all of the unsafe code.

#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod channel;
mod layout;
mod link;
mod loan;
#[allow(unsafe_code)]
mod memory;

pub use channel::{Channel, Corrupt, Doorbell, Record};
pub use layout::{Capacity, Side, Tag};
pub use link::RingLink;
pub use loan::Frame;
pub use memory::{Memory, Span};

//! Rings in shared memory between two parties that do not trust each other.
//!
//! A [`Channel`] carries records of any length both ways, and knows when the other
//! side is asleep and needs its doorbell rung. [`RingLink`] makes one a network link.
//! `layout.rs` and `loan.rs` are the format; `memory.rs` holds all of the unsafe code.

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

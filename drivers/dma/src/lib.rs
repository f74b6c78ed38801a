//! What drivers share with their users: packet buffers, the [`Link`] trait, and the [`Nic`] trait.
//!
//! # Using a link
//!
//! A [`Packet`] is one frame in a buffer. The buffer has one owner at a time, and returns to its
//! [`Pool`] when the packet is dropped. Packets move to and from a [`Link`] in a [`Batch`]. No
//! call blocks, so the user of a link runs a loop:
//!
//! ```
//! use pinnace_dma::{Batch, Link, LinkError, Pool};
//!
//! fn echo(link: &mut dyn Link, wait_for_wake_up: impl Fn()) -> Result<(), LinkError> {
//!     let (pool, mut batch) = (Pool::new(64, 4), Batch::new(32));
//!     loop {
//!         link.receive(&pool, &mut batch)?;
//!         link.transmit(&mut batch)?;
//!         if link.may_sleep() {
//!             wait_for_wake_up();
//!         }
//!         link.awake();
//!     }
//! }
//! ```
//!
//! # Writing a driver
//!
//! A driver exports a [`Driver`], and implements [`Nic`] and [`NicLink`]. It needs no unsafe
//! code, because this crate holds that: [`Bar`] for registers, [`DmaMemory`] and [`Descriptors`]
//! for memory that the device shares, and [`RxRing`] for buffers that the device owns. An
//! [`Index`] or a [`Register`] is in range by construction, so fast paths contain no panic.

#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

pub mod checksum;
mod counters;
mod free_list;
mod index;
mod link;
mod mac;
#[allow(unsafe_code)]
mod memory;
mod nic;
mod offload;
#[allow(unsafe_code)]
mod packet;
mod pool;
#[allow(unsafe_code)]
mod registers;
mod rx_ring;
mod segments;

pub use free_list::{FreeList, Lease};
pub use index::Index;
pub use link::{Link, LinkError, LinkInfo, LinkState};
pub use mac::{Mac, MacError};
pub use memory::{BUFFER_LEN, Descriptors, DmaMemory, Mapping, pin_copy};
pub use nic::{Clock, Driver, Filter, Nic, NicError, NicLink, PciId, Rss, Statistics};
pub use offload::{Checksum, Offload, Segmentation, VIRTIO_HEADER_LEN};
pub use packet::{Batch, HEADROOM, MAX_FRAME, Packet};
pub use pool::Pool;
pub use registers::{Bar, Register, RegisterArray, RegisterSpace, Registers};
pub use rx_ring::{Filled, FixedRxRing, RxRing};
pub use segments::{Segmenter, ip_offset};

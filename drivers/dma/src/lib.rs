//! What every driver shares with the network stack: packet buffers, the pool
//! that they return to, and the [`Link`] trait that moves them in batches.
//!
//! Buffers, [`DmaMemory`] and the [`Bar`] are its unsafe core, on which drivers of
//! devices are safe code.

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

//! What every driver shares with the network stack: packet buffers, the pool
//! that they return to, and the [`Link`] trait that moves them in batches.
//! [`DmaMemory`] is the one unsafe part, on which drivers of devices are safe code.

#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod counters;
mod link;
mod mac;
#[allow(unsafe_code)]
mod memory;
mod offload;
mod packet;

pub use link::{Batch, Link, LinkError, LinkInfo};
pub use mac::{Mac, MacError};
pub use memory::DmaMemory;
pub use offload::{Checksum, Offload, Segmentation, VIRTIO_HEADER_LEN};
pub use packet::{HEADROOM, MAX_FRAME, Packet, Pool};

//! What every driver shares with the network stack: packet buffers, the pool
//! that they return to, and the [`Link`] trait that moves them in batches.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod counters;
mod link;
mod mac;
mod offload;
mod packet;

pub use link::{Batch, Link, LinkError, LinkInfo};
pub use mac::{Mac, MacError};
pub use offload::{Checksum, Offload, Segmentation, VIRTIO_HEADER_LEN};
pub use packet::{HEADROOM, MAX_FRAME, Packet, Pool};

//! Drivers for virtio's network, block and entropy devices (virtio 1.2), on PCI or MMIO.
//!
//! The platform finds a device, makes its transport, and implements [`Host`]. [`Net::new`] then
//! starts a network device as a link, and [`read_entropy`] reads an entropy device once. Frames
//! are copied to and from the queues' own buffers, so the device never holds a packet.
//!
//! `virtio-drivers` supplies the transports, apart from [`LegacyTransport`]. The queue is ours, because theirs is unsafe
//! to use, and so is the network driver, because theirs negotiates no offloads.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod block;
mod device;
mod entropy;
mod legacy;
mod net;
mod queue;

pub use block::{Block, Disk, SECTOR};
pub use device::Host;
pub use entropy::read_entropy;
pub use legacy::{LegacyTransport, Ports};
pub use net::Net;

/// Why a device cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The device missed a deadline. This names the step.
    #[error("it did not {0} in time")]
    TimedOut(&'static str),
    /// The device lacks a feature. This names it.
    #[error("it lacks {0}")]
    Lacks(&'static str),
    /// The device wrote something impossible into a queue.
    #[error("it returned a buffer that it was not given")]
    Corrupt,
    /// A disk has refused a request, or could not carry it out.
    #[error("it is read-only, or has had an I/O error")]
    Failed,
}

//! Drivers for virtio's network and entropy devices (virtio 1.2), on PCI or MMIO.
//!
//! `virtio-drivers` supplies the transports. The queue is ours, because theirs is unsafe
//! to use, and so is the network driver, because theirs negotiates no offloads.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod device;
mod entropy;
mod net;
mod queue;

pub use device::Host;
pub use entropy::read_entropy;
pub use net::Net;

/// Why a device cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It did not do this in time.
    #[error("it did not {0} in time")]
    TimedOut(&'static str),
    /// It lacks this.
    #[error("it lacks {0}")]
    Lacks(&'static str),
    /// It wrote something impossible into a queue.
    #[error("it returned a buffer that it was not given")]
    Corrupt,
}

//! The Linux host's side of a link: TAP, macvtap and AF_XDP interfaces, sockets that carry
//! frames, and the shared memory and doorbells of a ring. Nothing here parses a frame.

#![deny(unsafe_code)]

mod frames;
mod interface;
mod macvtap;
#[allow(unsafe_code)]
mod memory;
mod message;
mod netlink;
mod pump;
mod route;
#[allow(unsafe_code)]
mod shared;
#[allow(unsafe_code)]
mod socket;
#[allow(unsafe_code)]
mod tap;
mod waiter;
#[allow(unsafe_code)]
pub mod xdp;

pub use frames::{FrameLink, Framing};
pub use interface::{Interface, InterfaceMonitor, interface_name};
pub use macvtap::Macvtap;
pub use memory::{Mmap, SharedWords, executable_memfd, memfd, sealed_huge_pages, sealed_memory};
pub use message::{MessageSocket, Received, Wait, receive_from, send_to};
pub use pump::{Pump, PumpError};
pub use route::{Hop, Route};
pub use shared::{Bell, Lendable, SharedRing};
pub use socket::{enable_all_multicast, namespace_of, refuse_descriptors, unacknowledged};
pub use tap::{Tap, TapError};
pub use waiter::{Waiter, Woken};

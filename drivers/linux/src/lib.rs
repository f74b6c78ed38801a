//! The Linux system calls that host processes share. Nothing here parses a frame.
//!
//! | For | Use |
//! |---|---|
//! | a link on a kernel interface | a [`Tap`] or [`Macvtap`] in a [`FrameLink`], or [`xdp::XdpLink`] |
//! | a ring to another process | [`SharedRing`] and [`Bell`] |
//! | messages to another process | [`MessageSocket`], [`send_to`] and [`receive_from`] |
//! | files in memory, and mappings | [`memfd`], [`sealed_memory`] and [`Mmap`] |
//! | interfaces and routes, by netlink | [`Interface`], [`Route`], [`InterfaceMonitor`] and [`NetworkMonitor`] |
//!
//! A process opens what it needs, registers the descriptors with a [`Waiter`], and sleeps in
//! that whenever its links have no work:
//!
//! ```no_run
//! use pinnace_dma::{Batch, Link, Pool};
//! use pinnace_linux::{FrameLink, Framing, Tap, Waiter};
//!
//! let (tap, waiter) = (Tap::open("tap0")?, Waiter::new()?);
//! waiter.watch(&tap, 0)?;
//! let mac = tap.peer_mac();
//! let mut link = FrameLink::new(tap, Framing::Virtio, mac, 1500);
//! let (pool, mut batch) = (Pool::new(64, 4), Batch::new(32));
//! link.receive(&pool, &mut batch)?;
//! if batch.is_empty() && link.may_sleep() {
//!     waiter.wait(None, |_token| ())?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]

mod bound;
mod classic_bpf;
#[allow(unsafe_code)]
mod ethtool;
mod frames;
mod interface;
mod loopback;
mod macvtap;
#[allow(unsafe_code)]
mod memory;
mod message;
mod monitor;
mod netlink;
mod random;
mod route;
mod rule;
#[allow(unsafe_code)]
mod shared;
#[allow(unsafe_code)]
mod socket;
#[allow(unsafe_code)]
mod tap;
mod tc;
mod waiter;
#[allow(unsafe_code)]
pub mod xdp;
mod xfrm;

pub use bound::BoundLink;
pub use ethtool::Offload;
pub use frames::{FrameLink, Framing};
pub use interface::{Interface, interface_name};
pub use loopback::LoopbackDiversion;
pub use macvtap::Macvtap;
pub use memory::{Mmap, SharedWords, executable_memfd, memfd, sealed_huge_pages, sealed_memory};
pub use message::{MessageSocket, Received, Wait, receive_from, send_to};
pub use monitor::{InterfaceMonitor, NetworkMonitor};
pub use random::random;
pub use route::{Hop, Route};
pub use rule::is_default_route_suppressed;
pub use shared::{Bell, Lendable, SharedRing};
pub use socket::{enable_all_multicast, namespace_of, refuse_descriptors, unacknowledged};
pub use tap::{Tap, TapError};
pub use waiter::{Waiter, Woken};
pub use xfrm::block_tcp_port;

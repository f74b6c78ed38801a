//! How a host finds its neighbours, its routers and its addresses. The stack and the switch both
//! read, check and answer these protocols' messages through this crate.
//!
//! | Module | Protocol | RFC |
//! |---|---|---|
//! | [`neighbour`] | ARP and IPv6 neighbour messages, as one type | 826, 4861 |
//! | [`cache`] | the neighbour cache, with unreachability detection | 4861, 7.3 |
//! | [`conflict`] | probing for an address, announcing it and defending it | 5227, 4862 |
//! | [`router`] | router solicitations, advertisements and redirects | 4861, 4191, 8106 |
//! | [`membership`] | IGMP 1 to 3, and MLD 1 and 2 | 2236, 3376, 2710, 3810 |
//! | [`dhcp`] | DHCP's messages and its client | 2131, 2132, 3396, 3442 |
//!
//! Nothing here does I/O, reads a clock or draws a random number. A parser takes bytes whose
//! checksum the caller has verified. A state machine is polled with the time, returns what to send,
//! and has a deadline for its next poll.
//!
//! ```
//! use pinnace_discovery::neighbour::{Message, Request};
//! use pinnace_dma::{Mac, Pool};
//!
//! let (pool, ours, theirs) = (Pool::new(2, 0), Mac([2, 0, 0, 0, 0, 1]), Mac([2, 0, 0, 0, 0, 2]));
//! let (source, target) = ([10, 0, 0, 2].into(), [10, 0, 0, 1].into());
//! let frame = Request { source, mac: Some(theirs), target }.build(None, &pool).unwrap();
//!
//! let Ok(Message::Request(request)) = Message::parse_arp(&frame.packet[14..]) else { panic!() };
//! assert_eq!(request.reply(theirs, ours, false, &pool).unwrap().to, theirs);
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod cache;
pub mod conflict;
pub mod dhcp;
pub mod membership;
pub mod neighbour;
mod options;
pub mod router;

use core::time::Duration;

use pinnace_dma::{Mac, Packet};

/// A frame to send, whose MAC addresses the caller fills in.
pub struct Frame {
    /// The destination MAC address.
    pub to: Mac,
    /// The frame, with room for both MAC addresses.
    pub packet: Packet,
}

/// A message breaks its protocol's rules, and must be dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invalid;

/// A time from zero up to `limit`, chosen by `random`.
fn random_delay(limit: Duration, random: u32) -> Duration {
    limit / 1024 * (random % 1024)
}

/// A lifetime in seconds, where all ones means for ever.
fn lifetime(seconds: u32) -> Duration {
    if seconds == u32::MAX { Duration::MAX } else { Duration::from_secs(seconds.into()) }
}

/// The `N` bytes at `offset`.
fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], Invalid> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Invalid)
}

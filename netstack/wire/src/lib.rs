//! Wire formats and address rules that the stack, the switch and the switch's clients share.
//!
//! - [`IpHeader`] is the IP parser. It reports what a header holds, and leaves it to the caller
//!   to decide which options and protocols to accept.
//! - [`address`] says which addresses are unicast, and which addresses and gateways an interface
//!   may be configured with.
//! - [`IpBuilder`] builds control packets.
//! - [`complete_checksum`] does in software what checksum offload asks of a NIC.
//! - With the feature `control`, `Rule` and `Report` are the parts of the switch's control
//!   protocol that both the switch and its clients use.
//!
//! Nothing here keeps state or does I/O, and no smoltcp type appears in the API.
//!
//! ```
//! use pinnace_wire::{IpHeader, Protocol, address};
//!
//! let packet = [0x45, 0, 0, 20, 0, 0, 0, 0, 64, 6, 0x66, 0xe2, 10, 0, 0, 1, 10, 0, 0, 2];
//! let header = IpHeader::parse_v4(&packet)?;
//! assert_eq!(header.protocol, Protocol::TCP);
//! assert!(address::is_unicast(header.source));
//! assert!(header.payload(&packet)?.is_empty());
//! # Ok::<(), pinnace_wire::ParseError>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "control")]
extern crate alloc;

pub mod address;
mod build;
mod ip;
mod offload;
mod protocol;
#[cfg(feature = "control")]
mod report;
#[cfg(feature = "control")]
mod rule;

pub use build::{IpBuilder, build_frame, fill_checksum, transport_sum};
pub use ip::{Fragment, IpHeader, IpOptions, ParseError};
pub use offload::complete_checksum;
pub use protocol::Protocol;
#[cfg(feature = "control")]
pub use {
    report::Report,
    rule::{Rule, RuleError},
};

//! A TCP/IP stack that does no I/O: it is handed a [`Link`](pinnace_dma::Link) and the time.
//!
//! smoltcp does the wire formats, neighbours, ICMP, reassembly, UDP input and DHCP. TCP is
//! `pinnace-tcp`'s: a hash table finds the connection, and only those with work to do are visited.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod addresses;
mod dhcp;
mod drops;
mod egress;
mod hops;
mod icmp;
mod ingress;
mod interface;
mod network;
mod slaac;
mod stack;
mod tcp;
mod udp;

use alloc::vec::Vec;
use core::net::IpAddr;

pub use drops::{DropReason, Drops};
pub use ipnet::IpNet;
pub use pinnace_tcp::{KeepAlive, Options};
pub use stack::Stack;
pub use tcp::{ConnectionId, ListenerId, Tcp};
pub use udp::{SendOptions, UdpId};

/// How a [`Stack`] starts.
#[derive(Clone, Debug)]
pub struct Config {
    /// Fixed addresses. A link-local IPv6 address is always added.
    pub addresses: Vec<IpNet>,
    /// Fixed default routers, at most one for each IP version.
    pub gateways: Vec<IpAddr>,
    /// Whether to lease an IPv4 address and router.
    pub dhcp: bool,
    /// Whether to take IPv6 addresses and a router from router advertisements.
    pub slaac: bool,
    /// The most TCP connections. As many again may be in TIME-WAIT.
    pub max_connections: usize,
    /// The most bytes that their buffers take together.
    pub buffer_memory: usize,
    /// A secret that keys the hash tables, and picks ports and sequence numbers.
    pub seed: [u8; 32],
}

impl Config {
    /// The most fixed addresses. Further ones are ignored.
    pub const MAX_ADDRESSES: usize = pinnace_wire::address::MAX_STATIC_ADDRESSES;
}

/// Why a socket operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another socket has the port.
    #[error("port {0} is in use")]
    PortInUse(u16),
    /// Nothing listens at the remote address.
    #[error("the connection was refused")]
    Refused,
    /// The connection was cut.
    #[error("the connection was reset")]
    Reset,
    /// The peer stopped answering.
    #[error("the peer stopped answering")]
    TimedOut,
    /// Data was written after this side shut down.
    #[error("the connection is shut down")]
    ShutDown,
    /// No address or route leads there.
    #[error("there is no route to that address")]
    Unreachable,
    /// A table or queue is at its limit.
    #[error("too many sockets or queued packets")]
    Exhausted,
    /// A datagram does not fit in one packet.
    #[error("a datagram of {len} bytes is over the limit of {limit}")]
    TooLarge {
        /// Its length.
        len: usize,
        /// The most that fits.
        limit: usize,
    },
}

impl From<pinnace_tcp::Error> for Error {
    fn from(error: pinnace_tcp::Error) -> Self {
        match error {
            pinnace_tcp::Error::Refused => Self::Refused,
            pinnace_tcp::Error::Unreachable => Self::Unreachable,
            pinnace_tcp::Error::Reset => Self::Reset,
            pinnace_tcp::Error::TimedOut => Self::TimedOut,
            pinnace_tcp::Error::ShutDown => Self::ShutDown,
        }
    }
}

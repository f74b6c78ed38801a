//! The stack's configuration.

use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;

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

//! The stack's configuration.

use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;

/// The configuration of a [`Stack`](crate::Stack).
#[derive(Clone, Debug)]
pub struct Config {
    /// The static addresses. A link-local IPv6 address is always added.
    pub addresses: Vec<IpNet>,
    /// The static default gateways, at most one for each IP version.
    pub gateways: Vec<IpAddr>,
    /// Whether to lease an IPv4 address and router.
    pub dhcp: bool,
    /// Whether to take IPv6 addresses and a router from router advertisements.
    pub slaac: bool,
    /// The limit on TCP connections. The same number again may be in TIME-WAIT.
    pub max_connections: usize,
    /// The budget for all TCP buffers together, in bytes.
    pub buffer_memory: usize,
    /// A secret that keys the hash tables, and picks ports and sequence numbers.
    pub seed: [u8; 32],
}

impl Config {
    /// The limit on static addresses. Further ones are ignored.
    pub const MAX_ADDRESSES: usize = pinnace_wire::address::MAX_STATIC_ADDRESSES;
}

//! The stack's configuration.

use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;

/// The configuration of a [`Stack`](crate::Stack).
#[derive(Clone, Debug)]
pub struct Config {
    /// The static addresses. A link-local IPv6 address is always added.
    pub addresses: Vec<IpNet>,
    /// The static default gateways, at most one for each IP version. Each is taken to be on the link.
    pub gateways: Vec<IpAddr>,
    /// Whether to lease an IPv4 address and router.
    pub dhcp: bool,
    /// Whether to take IPv6 addresses and routers from router advertisements.
    pub slaac: bool,
    /// Whether to probe for other users of our addresses. A link to one trusted peer needs none.
    pub probes: bool,
    /// The MTU, which overrides what a lease or a router says. It cannot exceed the link's.
    pub mtu: Option<u16>,
    /// The name servers, which override those of a lease or a router.
    pub name_servers: Vec<IpAddr>,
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

    /// A configuration with only the link-local address, and no room for connections.
    pub fn new(seed: [u8; 32]) -> Self {
        Self {
            addresses: Vec::new(),
            gateways: Vec::new(),
            dhcp: false,
            slaac: false,
            probes: true,
            mtu: None,
            name_servers: Vec::new(),
            max_connections: 0,
            buffer_memory: 0,
            seed,
        }
    }
}

//! What the operator decides.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use pinnace_dma::Mac;

/// How a [`Switch`](crate::Switch) starts.
#[derive(Clone, Debug)]
pub struct Config {
    /// The uplink's Ethernet address. The wire sees no other.
    pub mac: Mac,
    /// The addresses that the host and the endpoints share.
    pub addresses: Vec<IpNet>,
    /// The routers, which no endpoint may pose as.
    pub gateways: Vec<IpAddr>,
    /// The VLAN of the shared addresses, or 0 for none.
    pub vlan: u16,
    /// Where endpoints may take addresses of their own.
    pub pools: Vec<AddressPool>,
    /// The address at which endpoints reach the host's loopback.
    pub alias: Ipv4Addr,
    /// Whether to tell a sender that a port is closed, or to stay silent.
    pub reject_closed: bool,
    /// The most flows of all endpoints together.
    pub max_flows: usize,
    /// A secret that keys the hash tables.
    pub seed: [u8; 16],
}

/// Addresses that any endpoint may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressPool {
    /// Which.
    pub net: IpNet,
    /// Their VLAN, if it is not that of the shared addresses.
    pub vlan: Option<u16>,
}

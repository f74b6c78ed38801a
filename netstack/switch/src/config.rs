//! The switch's configuration.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use pinnace_dma::Mac;

/// The configuration of a [`Switch`](crate::Switch).
#[derive(Clone, Debug)]
pub struct Config {
    /// The uplink's MAC address. It is the source of every frame that the uplink sends.
    pub mac: Mac,
    /// The addresses that the host and the endpoints share.
    pub addresses: Vec<IpNet>,
    /// The routers' addresses, which no endpoint may take.
    pub gateways: Vec<IpAddr>,
    /// The VLAN of the shared addresses, or 0 for none.
    pub vlan: u16,
    /// The ranges from which endpoints may take addresses of their own.
    pub pools: Vec<AddressPool>,
    /// The ranges from which endpoints may take private addresses. Only the host and other
    /// endpoints can reach those, and nothing from them goes to the uplink.
    pub private: Vec<IpNet>,
    /// The address at which endpoints reach the host's loopback.
    pub alias: Ipv4Addr,
    /// Whether to answer packets to a closed port with a reset or an ICMP error.
    pub reject_closed: bool,
    /// The limit on the flows of all endpoints together.
    pub max_flows: usize,
    /// A secret that keys the hash tables.
    pub seed: [u8; 16],
}

/// A range of addresses that any endpoint may take from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressPool {
    /// The range of addresses.
    pub net: IpNet,
    /// The range's VLAN, if it differs from that of the shared addresses.
    pub vlan: Option<u16>,
}

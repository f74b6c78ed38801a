//! The interface's addresses and gateways, and the routing decisions that follow from them.

use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;
use pinnace_dma::Mac;
use pinnace_wire::address::{is_subnet_broadcast, is_unicast, multicast_mac};

/// The number of addresses that smoltcp is built to hold.
const MAX_ADDRESSES: usize = 8;

/// The interface's current addresses and default gateways, from any source.
#[derive(Default)]
pub struct Addresses {
    nets: Vec<IpNet>,
    /// The default router for IPv4, then for IPv6.
    gateways: [Option<IpAddr>; 2],
}

impl Addresses {
    pub fn nets(&self) -> &[IpNet] {
        &self.nets
    }

    pub fn gateways(&self) -> impl Iterator<Item = IpAddr> + use<> {
        self.gateways.into_iter().flatten()
    }

    /// Adds an address. Returns false if it is not unicast, is already there, or does not fit.
    pub fn add(&mut self, net: IpNet) -> bool {
        let added = self.is_peer(net.addr()) && self.nets.len() < MAX_ADDRESSES;
        if added {
            self.nets.push(net);
        }
        added
    }

    pub fn remove(&mut self, net: IpNet) {
        self.nets.retain(|ours| *ours != net);
    }

    /// Sets the gateway of one IP version. An address that cannot be a peer's clears it.
    pub fn set_gateway(&mut self, ipv6: bool, gateway: Option<IpAddr>) {
        self.gateways[usize::from(ipv6)] = gateway.filter(|&address| self.is_peer(address));
    }

    #[inline]
    pub fn is_ours(&self, address: IpAddr) -> bool {
        self.nets.iter().any(|net| net.addr() == address)
    }

    /// Whether `address` is a unicast address that is not ours.
    #[inline]
    pub fn is_peer(&self, address: IpAddr) -> bool {
        is_unicast(address) && !self.is_ours(address)
    }

    /// The next hop towards `destination`: itself if it is on-link, or else the default gateway.
    #[inline]
    pub fn next_hop(&self, destination: IpAddr) -> Option<IpAddr> {
        match self.on_link(destination) {
            Some(_) => Some(destination),
            None => self.gateways[usize::from(destination.is_ipv6())],
        }
    }

    /// Selects the source address for packets to `destination`.
    pub fn source(&self, destination: IpAddr) -> Option<IpAddr> {
        let routable = |net: &&IpNet| match net {
            IpNet::V4(_) => destination.is_ipv4(),
            IpNet::V6(net) => destination.is_ipv6() && !net.addr().is_unicast_link_local(),
        };
        self.on_link(destination).or_else(|| self.nets.iter().find(routable)).map(IpNet::addr)
    }

    /// Selects the source address for a multicast or broadcast, falling back to a link-local one.
    pub fn multicast_source(&self, group: IpAddr) -> Option<IpAddr> {
        self.source(group).or_else(|| {
            self.nets.iter().map(IpNet::addr).find(|it| it.is_ipv6() == group.is_ipv6())
        })
    }

    /// The destination MAC address for a broadcast or multicast address, or `None` for any other.
    pub fn group_mac(&self, address: IpAddr) -> Option<Mac> {
        let is_broadcast_of = |net: &IpNet| is_subnet_broadcast(address, net);
        match address {
            _ if address.is_multicast() => Some(multicast_mac(address)),
            IpAddr::V4(v4) if v4.is_broadcast() || self.nets.iter().any(is_broadcast_of) => {
                Some(Mac::BROADCAST)
            }
            _ => None,
        }
    }

    #[inline]
    fn on_link(&self, address: IpAddr) -> Option<&IpNet> {
        self.nets.iter().find(|net| net.contains(&address))
    }
}

//! Our addresses and routers, and what follows from them for a destination.

use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;

/// As many as smoltcp is built to hold.
const MAX_ADDRESSES: usize = 8;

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

    /// False if the address is unusable, already there, or one too many.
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

    pub fn set_gateway(&mut self, ipv6: bool, gateway: Option<IpAddr>) {
        self.gateways[usize::from(ipv6)] = gateway.filter(|&address| self.is_peer(address));
    }

    #[inline]
    pub fn is_ours(&self, address: IpAddr) -> bool {
        self.nets.iter().any(|net| net.addr() == address)
    }

    /// Whether `address` can belong to one other machine.
    #[inline]
    pub fn is_peer(&self, address: IpAddr) -> bool {
        is_unicast(address) && !self.is_ours(address)
    }

    /// The neighbour that takes packets for `destination`.
    #[inline]
    pub fn next_hop(&self, destination: IpAddr) -> Option<IpAddr> {
        match self.on_link(destination) {
            Some(_) => Some(destination),
            None => self.gateways[usize::from(destination.is_ipv6())],
        }
    }

    /// The address to send to `destination` from.
    pub fn source(&self, destination: IpAddr) -> Option<IpAddr> {
        let routable = |net: &&IpNet| match net {
            IpNet::V4(_) => destination.is_ipv4(),
            IpNet::V6(net) => destination.is_ipv6() && !net.addr().is_unicast_link_local(),
        };
        self.on_link(destination).or_else(|| self.nets.iter().find(routable)).map(IpNet::addr)
    }

    #[inline]
    fn on_link(&self, address: IpAddr) -> Option<&IpNet> {
        self.nets.iter().find(|net| net.contains(&address))
    }
}

/// Whether `address` can be one machine's on a network.
#[inline]
pub fn is_unicast(address: IpAddr) -> bool {
    let special = match address {
        IpAddr::V4(v4) => v4.is_broadcast(),
        IpAddr::V6(v6) => v6.to_ipv4_mapped().is_some(),
    };
    !(special || address.is_multicast() || address.is_unspecified() || address.is_loopback())
}

//! The interface's addresses, and the choice of a source among them.

use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;
use pinnace_discovery::conflict::AddressCheck;
use pinnace_dma::Mac;
use pinnace_time::Instant;
use pinnace_wire::address::{
    is_link_local, is_subnet_broadcast, is_unicast, multicast_mac, to_bits,
};

/// Where an address or a route has come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Static,
    Lease,
    Advert,
    Redirect,
}

/// One address, which may be unusable because another node has it.
pub struct Address {
    pub net: IpNet,
    pub origin: Origin,
    pub check: AddressCheck,
    /// From then on the address starts no connection, unless there is no other.
    pub preferred_until: Instant,
    /// When the address was added, or its prefix was last advertised.
    pub refreshed_at: Instant,
    pub valid_until: Instant,
}

/// The interface's addresses, from any origin.
#[derive(Default)]
pub struct Addresses {
    /// Call [`refresh`](Self::refresh) after changing these.
    pub all: Vec<Address>,
    /// The usable addresses, and whether each is still preferred.
    nets: Vec<IpNet>,
    preferred: Vec<bool>,
}

impl Addresses {
    /// The usable addresses.
    pub fn nets(&self) -> &[IpNet] {
        &self.nets
    }

    pub fn find(&mut self, address: IpAddr) -> Option<&mut Address> {
        self.all.iter_mut().find(|it| it.net.addr() == address)
    }

    /// Drops the addresses that have expired. Returns whether the usable ones have changed.
    pub fn refresh(&mut self, now: Instant) -> bool {
        self.all.retain(|it| now < it.valid_until);
        let usable = || self.all.iter().filter(|it| it.check.is_usable());
        let has_changed = !usable().map(|it| &it.net).eq(&self.nets);
        self.nets.splice(.., usable().map(|it| it.net));
        self.preferred.splice(.., usable().map(|it| now < it.preferred_until));
        has_changed
    }

    /// When an address is next to be checked, deprecated or dropped.
    pub fn deadline(&self, now: Instant) -> Instant {
        let ends = self.all.iter().flat_map(|it| [it.preferred_until, it.valid_until]);
        let checks = self.all.iter().map(|it| it.check.deadline());
        ends.filter(|&end| now < end).chain(checks).fold(Instant::NEVER, Instant::min)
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

    /// Selects the source address for packets to `destination`, by rules 2, 3 and 8 of RFC 6724. A
    /// link-local address is the source only within its link.
    pub fn source(&self, destination: IpAddr) -> Option<IpAddr> {
        let is_local = is_link_local(destination);
        let candidates = self.nets.iter().zip(&self.preferred).filter(|(net, _)| {
            net.addr().is_ipv6() == destination.is_ipv6()
                && (is_local || !is_link_local(net.addr()))
        });
        let best = candidates.min_by_key(|&(net, &is_preferred)| {
            let distance = to_bits(net.addr()) ^ to_bits(destination);
            let distance = if destination.is_ipv6() { distance >> 64 } else { 0 };
            (
                is_link_local(net.addr()) != is_local,
                !is_preferred,
                !net.contains(&destination),
                distance,
            )
        });
        best.map(|(net, _)| net.addr())
    }

    /// Selects the source address for a packet that stays on the link, which may be a link-local one.
    pub fn on_link_source(&self, destination: IpAddr) -> Option<IpAddr> {
        self.source(destination).or_else(|| {
            self.nets.iter().map(IpNet::addr).find(|it| it.is_ipv6() == destination.is_ipv6())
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
}

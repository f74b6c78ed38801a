//! The shared, private and local addresses, and changes to them.

use alloc::{collections::BTreeSet, vec::Vec};
use core::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::Switch;
use crate::{Protocol, packet::PackedIp};

impl Switch {
    /// Replaces the shared addresses and the gateways. Endpoints lose their flows from an address
    /// that has gone, and those without addresses of their own get each new one.
    pub fn set_network(&mut self, addresses: Vec<IpNet>, gateways: Vec<IpAddr>) {
        let link_local = pinnace_wire::address::link_local(self.config.mac).addr();
        let others = addresses.iter().map(IpNet::addr).filter(|&it| it != link_local);
        // An endpoint keeps an address of its own, even if the host takes it too.
        let is_free = |it: &PackedIp| self.shared.contains(it) || self.local_vlan(*it).is_none();
        let shared = others.chain([link_local]).map(PackedIp::from).filter(is_free).collect();
        let old = core::mem::replace(&mut self.shared, shared);
        self.config.addresses = addresses;
        let added = Vec::from_iter(self.shared.iter().copied().filter(|it| !old.contains(it)));
        let removed = Vec::from_iter(old.into_iter().filter(|it| !self.shared.contains(it)));
        for port in Vec::from_iter(self.endpoints.iter().map(|(port, _)| port)) {
            let endpoint = &mut self.endpoints[port];
            endpoint.addresses.retain(|it| !removed.contains(it));
            if endpoint.config.addresses.is_none() {
                endpoint.addresses.extend(&added);
            }
            if !removed.is_empty() {
                self.flows.remove_where(port, |flow| {
                    removed.contains(&flow.inside.as_deref().unwrap_or(&flow.outside).source)
                });
            }
        }
        self.rebuild_local_addresses();
        added.into_iter().for_each(|address| self.announce(address, self.config.vlan));
        self.set_gateways(gateways);
    }

    /// The shared addresses and TCP ports at which endpoints other than the host listen.
    pub fn guest_listeners(&self) -> BTreeSet<SocketAddr> {
        let mut listeners = BTreeSet::new();
        for (_, guest) in self.endpoints.iter().filter(|(_, it)| !it.config.is_host) {
            for rule in guest.rules.iter().filter(|it| it.protocol == Protocol::TCP) {
                let shared = guest.addresses.iter().filter(|it| self.shared.contains(it));
                let covered =
                    shared.map(|it| it.ip()).filter(|&ip| rule.address.is_none_or(|it| it == ip));
                listeners.extend(covered.map(|ip| SocketAddr::new(ip, rule.port)));
            }
        }
        listeners
    }

    /// The shared addresses and TCP ports from which endpoints other than the host have opened
    /// connections that are still open.
    pub fn guest_sources(&self) -> BTreeSet<SocketAddr> {
        let guests = self.endpoints.iter().filter(|(_, it)| !it.config.is_host);
        let flows = guests.flat_map(|(port, _)| self.flows.of(port, self.now));
        flows
            .filter(|it| !it.accepted && !it.is_closed() && it.outside.protocol == Protocol::TCP)
            .filter(|it| self.shared.contains(&it.outside.source))
            .map(|it| SocketAddr::new(it.outside.source.ip(), it.outside.source_port))
            .collect()
    }

    /// Whether an address is in a private range.
    #[inline(always)]
    pub(super) fn is_private(&self, address: PackedIp) -> bool {
        !self.config.private.is_empty() && self.is_in_private_range(address)
    }

    #[inline(never)]
    fn is_in_private_range(&self, address: PackedIp) -> bool {
        self.config.private.iter().any(|net| net.contains(&address.ip()))
    }

    pub(super) fn rebuild_local_addresses(&mut self) {
        let own = self
            .endpoints
            .iter()
            .flat_map(|(_, it)| it.addresses.iter().map(|&address| (address, it.vlan)));
        self.local =
            own.chain(self.shared.iter().map(|&address| (address, self.config.vlan))).collect();
        self.local.sort_unstable();
        self.local.dedup();
        self.flows.actions.clear();
    }
}

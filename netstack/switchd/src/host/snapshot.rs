//! An interface's addresses and routes, and the copies of them that the host's TAP needs.

use std::{collections::BTreeSet, io, net::IpAddr};

use ipnet::IpNet;
use pinnace_linux::{Hop, Interface, Route};
use pinnace_wire::address::is_link_local;

/// The addresses and gateways that an uplink shares, and the routes for the host's TAP.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub addresses: Vec<IpNet>,
    /// The IPv6 addresses among those that the host does not choose as a source.
    pub deprecated: Vec<IpNet>,
    pub gateways: Vec<IpAddr>,
    /// Their interface index is filled in when they are added.
    pub routes: Vec<Route>,
    /// Whether any interface has an IPv4 default route.
    pub has_default_route: bool,
}

impl Snapshot {
    /// Reads the state of `interface`. The `given` gateways take the place of its own.
    pub fn of(interface: &Interface, given: &[IpAddr]) -> io::Result<Self> {
        let mut addresses = interface.addresses()?;
        if addresses.iter().all(|net| is_link_local(net.addr())) {
            addresses.clear();
        }
        let mut all = Route::all()?;
        all.retain(|it| !it.is_copy);
        all.sort_by_key(|route| route.metric);
        let may_split_default = !pinnace_linux::is_default_route_suppressed().unwrap_or(false);
        let existing = BTreeSet::from_iter(all.iter().map(|it| (it.table, it.destination)));
        let (mut seen, mut gateways, mut routes) = (BTreeSet::new(), given.to_vec(), Vec::new());
        for route in &all {
            let is_best = seen.insert((route.table, route.destination));
            let Some(hop) = route.hops.iter().find(|it| it.interface == interface.index) else {
                continue;
            };
            let (ipv6, is_default) =
                (route.destination.addr().is_ipv6(), route.destination.prefix_len() == 0);
            if is_default && !gateways.iter().any(|it| it.is_ipv6() == ipv6) {
                gateways.extend(hop.gateway.filter(|it| it.is_ipv6() == ipv6));
            }
            let mut copy = route.clone();
            (copy.hops, copy.is_copy) = (vec![Hop { interface: 0, ..*hop }], true);
            copy.source = route.source.filter(|&it| addresses.iter().any(|net| net.addr() == it));
            // Two halves win over the original without taking its place, so `ip route` and DHCP
            // clients still add, replace and delete the interface's own route.
            let halves = route.destination.subnets(route.destination.prefix_len() + 1).ok();
            if let Some(halves) = halves.filter(|_| is_best && (may_split_default || !is_default)) {
                for half in halves.filter(|&half| !existing.contains(&(route.table, half))) {
                    copy.destination = half;
                    routes.push(copy.clone());
                }
            } else if is_best {
                // IPv6 would balance traffic between routes of equal metric.
                copy.metric =
                    if ipv6 { route.metric.saturating_sub(1).max(1) } else { route.metric };
                routes.push(copy);
            }
        }
        let mut deprecated = interface.deprecated_addresses()?;
        deprecated.retain(|net| net.addr().is_ipv6());
        let has_default_route = all.iter().any(|it| it.destination == IpNet::default());
        Ok(Self { addresses, deprecated, gateways, routes, has_default_route })
    }

    /// Takes over the IPv4 part of `earlier`, if there is no IPv4 address now. A DHCP client may
    /// leave the interface without one for a moment, or until its server is back. The routes are
    /// left out if the host has another way out, so that it fails over to that.
    pub fn or_ipv4_of(mut self, earlier: &Self) -> Self {
        if !self.addresses.iter().any(|net| net.addr().is_ipv4()) {
            let addresses = earlier.addresses.iter().filter(|net| net.addr().is_ipv4());
            self.addresses.splice(..0, addresses.copied());
            self.gateways.retain(IpAddr::is_ipv6);
            self.gateways.splice(..0, earlier.gateways.iter().copied().filter(IpAddr::is_ipv4));
            let routes = earlier.routes.iter().filter(|it| it.destination.addr().is_ipv4());
            self.routes.retain(|it| it.destination.addr().is_ipv6());
            self.routes.extend(routes.filter(|_| !self.has_default_route).cloned());
        }
        self
    }
}

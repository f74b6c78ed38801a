//! Keeps the host's TAP in step with the interface that the switch has taken over.
//!
//! The interface keeps its addresses and routes, and its DHCP client goes on changing them. The TAP
//! has copies, which the kernel prefers. They vanish with the TAP, so none is journalled.

mod snapshot;

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4},
};

use ipnet::IpNet;
use pinnace_linux::{Hop, Interface, LoopbackDiversion, Route};

pub use self::snapshot::Snapshot;

/// Each port is checked for every segment that no socket of the host is waiting for.
const MAX_DIVERTED_PORTS: usize = 256;

/// The host's TAP, and what has been put on it.
pub struct HostTap {
    pub interface: Interface,
    /// The routes that do not depend on the snapshot.
    fixed_routes: Vec<Route>,
    addresses: Vec<IpNet>,
    routes: BTreeSet<Route>,
    diverted: Vec<SocketAddrV4>,
}

impl HostTap {
    /// Takes charge of a TAP, which also gets routes to the alias and to the `private` networks.
    pub fn new(
        interface: Interface,
        alias: Ipv4Addr,
        private: &[IpNet],
        mut fixed_routes: Vec<Route>,
    ) -> Self {
        let direct = |net| Route::new(net, Hop { interface: 0, gateway: None }, 0);
        fixed_routes.push(direct(IpNet::from(IpAddr::from(alias))));
        fixed_routes.extend(private.iter().map(|net| direct(net.trunc())));
        let (addresses, routes, diverted) = Default::default();
        Self { interface, fixed_routes, addresses, routes, diverted }
    }

    /// Brings the TAP up if it is down, and gives it the addresses and routes of `wanted`. Any that
    /// others have put on it stay. After a failure it goes on, and returns the first error.
    pub fn apply(&mut self, wanted: &Snapshot) -> io::Result<()> {
        let Some(tap) = self.interface.refresh()? else { return Ok(()) };
        if !tap.up {
            tap.bring_up(None)?;
        }
        for stale in self.addresses.iter().filter(|it| !wanted.addresses.contains(it)) {
            // Somebody may have removed it already.
            let _ = tap.remove_address(*stale);
        }
        // Removing a primary address also removes the others of its subnet.
        let present = tap.addresses()?;
        self.addresses.clone_from(&wanted.addresses);
        let deprecated = tap.deprecated_addresses()?;
        let add = |&net: &IpNet| match wanted.deprecated.contains(&net) {
            wish if present.contains(&net) && deprecated.contains(&net) == wish => Ok(()),
            true => tap.add_deprecated_address(net),
            false => tap.add_address(net),
        };
        let added = wanted.addresses.iter().map(add).fold(Ok(()), Result::and);
        added.and(self.apply_routes(wanted))
    }

    fn apply_routes(&mut self, wanted: &Snapshot) -> io::Result<()> {
        let index = self.interface.index;
        let routes = wanted.routes.iter().chain(&self.fixed_routes).cloned();
        let routes = BTreeSet::from_iter(routes.map(|mut route| {
            route.hops[0].interface = index;
            route
        }));
        // The kernel removes a route with its address or its interface.
        self.routes.difference(&routes).for_each(|stale| drop(stale.remove()));
        self.routes = routes;

        let key = |it: &Route| (it.table, it.destination, it.metric);
        let (mut present, mut overtaken, mut others) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for route in Route::all()? {
            let is_on_tap = route.hops.iter().any(|hop| hop.interface == index);
            let set = match is_on_tap {
                true if route.is_copy && others.contains(&key(&route)) => &mut overtaken,
                true => &mut present,
                // Among IPv4 routes of one metric, the first wins.
                false if route.destination.addr().is_ipv4() && !route.is_copy => &mut others,
                false => continue,
            };
            set.insert(key(&route));
        }
        let mut missing =
            Vec::from_iter(self.routes.iter().filter(|it| !present.contains(&key(it))));
        // A gateway must be reachable before a route can use it.
        missing.sort_by_key(|route| route.hops[0].gateway.is_some());
        let add = |route: &Route| {
            if overtaken.contains(&key(route)) {
                route.remove()?;
            }
            route.add().or_else(|it| {
                if it.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(it) }
            })
        };
        missing.into_iter().map(add).fold(Ok(()), Result::and)
    }

    /// Moves to `interface` each IPv6 route that was added with a gateway and no device. The kernel
    /// finds the gateway on the TAP, where the route would end with the switch. It does not do so
    /// for IPv4, whose copies have a wider scope.
    pub fn move_stray_routes(&self, interface: &Interface) -> io::Result<()> {
        for stray in Route::all()? {
            if let [Hop { interface: index, gateway: Some(IpAddr::V6(gateway)) }] = stray.hops[..]
                && index == self.interface.index
                && !gateway.is_unicast_link_local()
                && !stray.is_copy
                && !self
                    .routes
                    .iter()
                    .any(|it| it.destination == stray.destination && it.hops == stray.hops)
            {
                let mut moved = stray.clone();
                moved.hops[0].interface = interface.index;
                stray.remove()?;
                moved.add()?;
            }
        }
        Ok(())
    }

    /// Sends the host's connections to these ports to the switch, although their addresses are the
    /// host's own. The switch translates only IPv4.
    pub fn divert(&mut self, listeners: &[SocketAddr]) -> io::Result<()> {
        let ipv4 = listeners.iter().filter_map(|it| match it {
            SocketAddr::V4(it) => Some(*it),
            SocketAddr::V6(_) => None,
        });
        let ports = Vec::from_iter(ipv4.take(MAX_DIVERTED_PORTS));
        if ports == self.diverted {
            return Ok(());
        }
        self.diverted = ports;
        LoopbackDiversion(self.interface.index).set(&self.diverted)
    }
}

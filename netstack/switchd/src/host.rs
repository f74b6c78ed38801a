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
use pinnace_linux::{Hop, Interface, PortRule, Route};

pub use self::snapshot::Snapshot;

/// Each rule is checked for every route that the host looks up, so there are few.
const MAX_PORT_RULES: usize = 64;
/// Added to the TAP's index, this is the routing table for the guests' ports.
const TABLE_BASE: u32 = 0x7069_0000;

/// The host's TAP, and what has been put on it.
pub struct HostTap {
    pub interface: Interface,
    alias: Ipv4Addr,
    /// The routes that do not depend on the snapshot.
    fixed_routes: Vec<Route>,
    addresses: Vec<IpNet>,
    routes: BTreeSet<Route>,
    guest_ports: BTreeSet<SocketAddrV4>,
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
        let (addresses, routes, guest_ports) = Default::default();
        Self { interface, alias, fixed_routes, addresses, routes, guest_ports }
    }

    /// The routing table that takes the host's connections to its guests.
    pub fn table(&self) -> u32 {
        TABLE_BASE + self.interface.index
    }

    /// Brings the TAP up if it is down, and gives it the addresses and routes of `wanted`. Any that
    /// others have put on it stay. After a failure it goes on, and returns the first error.
    pub fn apply(&mut self, wanted: &Snapshot) -> io::Result<()> {
        let Some(tap) = self.interface.refresh()? else { return Ok(()) };
        if !tap.up {
            tap.bring_up(None)?;
        }
        let present = tap.addresses()?;
        for stale in self.addresses.iter().filter(|it| !wanted.addresses.contains(it)) {
            // Somebody may have removed it already.
            let _ = tap.remove_address(*stale);
        }
        // Removing a primary address also removes the others of its subnet.
        let present = if self.addresses == wanted.addresses { present } else { tap.addresses()? };
        self.addresses.clone_from(&wanted.addresses);
        let missing = wanted.addresses.iter().filter(|it| !present.contains(it));
        let added = missing.map(|&net| tap.add_address(net)).fold(Ok(()), Result::and);
        added.and(self.apply_routes(wanted))
    }

    fn apply_routes(&mut self, wanted: &Snapshot) -> io::Result<()> {
        let index = self.interface.index;
        let to_guests = wanted.addresses.iter().filter(|net| net.addr().is_ipv4()).map(|net| {
            let hop = Hop { interface: 0, gateway: Some(self.alias.into()) };
            let mut route = Route::new(net.addr().into(), hop, 0);
            (route.table, route.source) = (self.table(), Some(net.addr()));
            route
        });
        let routes = wanted.routes.iter().chain(&self.fixed_routes).cloned().chain(to_guests);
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

    /// Routes the host's connections to these ports to the switch, although their addresses are
    /// the host's own. The switch translates only IPv4.
    pub fn route_guest_ports(&mut self, listeners: &[SocketAddr]) -> io::Result<()> {
        let ipv4 = listeners.iter().filter_map(|it| match it {
            SocketAddr::V4(it) => Some(*it),
            SocketAddr::V6(_) => None,
        });
        let (table, old) = (
            self.table(),
            std::mem::replace(&mut self.guest_ports, ipv4.take(MAX_PORT_RULES).collect()),
        );
        let rule = |&destination| PortRule { destination, table };
        old.difference(&self.guest_ports).for_each(|stale| drop(rule(stale).remove()));
        self.guest_ports.difference(&old).try_for_each(|new| rule(new).add())
    }
}

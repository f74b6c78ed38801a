//! The routing table. A router is taken to be on the link, whatever the prefixes say.

use alloc::vec::Vec;
use core::{cmp::Reverse, net::IpAddr};

use ipnet::IpNet;
use pinnace_time::Instant;
use pinnace_wire::address::to_bits;

use crate::addresses::Origin;

/// The most routes of one IP version from router advertisements, and as many from redirects.
const MAX_LEARNED: usize = 32;

/// One route.
#[derive(Clone, Copy)]
pub struct Route {
    pub net: IpNet,
    /// The router, or none if the destinations are on the link.
    pub via: Option<IpAddr>,
    pub origin: Origin,
    pub preference: i8,
    pub until: Instant,
}

impl Route {
    /// A route of medium preference that does not expire.
    pub fn new(net: IpNet, via: Option<IpAddr>, origin: Origin) -> Self {
        Self { net: net.trunc(), via, origin, preference: 0, until: Instant::NEVER }
    }

    /// A route to every address of the router's IP version.
    pub fn default_via(router: IpAddr, origin: Origin) -> Self {
        Self::new(IpNet::new_assert(router, 0), Some(router), origin)
    }
}

/// What is known about the router of a route.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Unknown,
    Answering,
    /// It stopped answering at this time, and the operator has or has not been told.
    Failed(Instant, bool),
}

struct Entry {
    route: Route,
    /// The bits of the prefix, and its mask.
    bits: [u128; 2],
    health: Health,
}

/// The routes of IPv4 and of IPv6, each list with the best match first.
#[derive(Default)]
pub struct Routes([Vec<Entry>; 2]);

impl Routes {
    /// The next hop towards `destination`, and whether that is a router.
    #[inline]
    pub fn next_hop(&self, destination: IpAddr) -> Option<(IpAddr, bool)> {
        let (entries, bits) = (&self.0[usize::from(destination.is_ipv6())], to_bits(destination));
        let entry = entries.iter().find(|it| bits & it.bits[1] == it.bits[0])?;
        Some(entry.route.via.map_or((destination, false), |router| (router, true)))
    }

    /// Adds a route, or renews one with the same destination, router and origin. A new redirect
    /// replaces the oldest if the table is full, and a new advertised route is ignored.
    pub fn set(&mut self, route: Route) {
        let entries = &mut self.0[usize::from(route.net.addr().is_ipv6())];
        let key = |it: &Route| (it.net, it.via, it.origin);
        if let Some(entry) = entries.iter_mut().find(|it| key(&it.route) == key(&route)) {
            entry.route = route;
            return self.sort();
        }
        let peers = || entries.iter().enumerate().filter(|(_, it)| it.route.origin == route.origin);
        let oldest = peers().min_by_key(|(_, it)| it.route.until).map(|(index, _)| index);
        match (route.origin, oldest.filter(|_| peers().count() >= MAX_LEARNED)) {
            (Origin::Advert, Some(_)) => return,
            (Origin::Redirect, Some(oldest)) => drop(entries.remove(oldest)),
            _ => {}
        }
        let bits = [route.net.network(), route.net.netmask()].map(to_bits);
        entries.push(Entry { route, bits, health: Health::Unknown });
        self.sort();
    }

    /// Removes each route for which `is_gone` is true.
    pub fn remove(&mut self, is_gone: impl Fn(&Route) -> bool) {
        self.0.iter_mut().for_each(|entries| entries.retain(|it| !is_gone(&it.route)));
    }

    /// When the first route expires.
    pub fn deadline(&self) -> Instant {
        self.entries().map(|it| it.route.until).fold(Instant::NEVER, Instant::min)
    }

    /// Every router, once. With `only_failed`, only those that have stopped answering.
    pub fn routers(&self, only_failed: bool) -> Vec<IpAddr> {
        let chosen =
            self.entries().filter(|it| !only_failed || matches!(it.health, Health::Failed(..)));
        let mut routers = Vec::new();
        for router in chosen.filter_map(|it| it.route.via) {
            if !routers.contains(&router) {
                routers.push(router);
            }
        }
        routers
    }

    /// Whether a default router has answered, or a lease names one.
    pub fn has_proven_default(&self) -> bool {
        let mut defaults = self.entries().filter(|it| it.route.net.prefix_len() == 0);
        defaults.any(|it| it.health == Health::Answering || it.route.origin == Origin::Lease)
    }

    /// Records that `router` answers. Returns whether the operator was told that it does not.
    pub fn on_answer(&mut self, router: IpAddr) -> bool {
        self.set_health(router, |_| Health::Answering)
    }

    /// Records that `router` does not answer, so that every other router to the same destinations is
    /// tried first (RFC 4861, 6.3.6). Returns whether the operator has been told so before.
    pub fn on_failure(&mut self, router: IpAddr, tells: bool, now: Instant) -> bool {
        self.remove(|it| it.origin == Origin::Redirect && it.via == Some(router));
        self.set_health(router, |was_told| Health::Failed(now, was_told || tells))
    }

    fn set_health(&mut self, router: IpAddr, health: impl Fn(bool) -> Health) -> bool {
        let mut was_told = false;
        for entry in self.0.iter_mut().flatten().filter(|it| it.route.via == Some(router)) {
            was_told |= matches!(entry.health, Health::Failed(_, true));
            entry.health = health(was_told);
        }
        self.sort();
        was_told
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flatten()
    }

    /// Keeps the order of equal routes, so that the router in use stays in use while it answers. It
    /// sorts by insertion, since the list is short and nearly sorted.
    fn sort(&mut self) {
        let rank = |it: &Entry| {
            let failed_at = if let Health::Failed(at, _) = it.health { Some(at) } else { None };
            let is_redirect = it.route.origin == Origin::Redirect;
            // An advertised route to a dead router yields even to a shorter prefix (RFC 4191, 3.2).
            (
                failed_at.is_some() && it.route.origin == Origin::Advert,
                Reverse((it.route.net.prefix_len(), is_redirect)),
                failed_at,
                Reverse(it.route.preference),
            )
        };
        for entries in &mut self.0 {
            for end in 1..entries.len() {
                let place = entries[..end].partition_point(|it| rank(it) <= rank(&entries[end]));
                entries[place..=end].rotate_right(1);
            }
        }
    }
}

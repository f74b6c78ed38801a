//! Keeps our own addresses alive on the link: probes, announcements, conflicts, and the multicast
//! groups that they need.

use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;
use pinnace_discovery::{
    conflict::{Action, AddressCheck, Verdict},
    neighbour::{Request, announcement},
};
use pinnace_dma::Mac;
use pinnace_time::Instant;
use pinnace_wire::address::{is_link_local, is_unicast, solicited_node, unspecified_like};

use super::Network;
use crate::{
    Event,
    addresses::{Address, Origin},
};

impl Network {
    /// Adds an address that does not expire, unless it is there already or is not unicast. It is in
    /// use after [`apply_addresses`](Self::apply_addresses).
    pub fn add_address(&mut self, net: IpNet, origin: Origin) -> Option<&mut Address> {
        if !is_unicast(net.addr()) || self.addresses.find(net.addr()).is_some() {
            return None;
        }
        let check = AddressCheck::new(net.addr(), self.settings.probes, self.now);
        let (preferred_until, valid_until) = (Instant::NEVER, Instant::NEVER);
        let refreshed_at = self.now;
        self.addresses.all.push(Address {
            net,
            origin,
            check,
            preferred_until,
            refreshed_at,
            valid_until,
        });
        self.addresses.all.last_mut()
    }

    /// Applies a change to the addresses or to the sockets' groups.
    pub fn apply_addresses(&mut self) {
        self.addresses.refresh(self.now);
        let solicited = self.addresses.all.iter().filter_map(|it| match it.net.addr() {
            IpAddr::V4(_) => None,
            IpAddr::V6(address) => Some(solicited_node(address)),
        });
        let groups = Vec::from_iter(solicited.chain(self.socket_groups.iter().copied()));
        self.membership.set_groups(&groups, self.now);
        (self.addresses_changed, self.maintenance_at) = (true, self.now);
    }

    /// Announces the static addresses, so that a router which remembers another MAC address for one
    /// finds us at once, and resolves the routers before the first client needs them.
    ///
    /// Any other address is announced only after its probes, since it is likelier to be somebody else's.
    pub(super) fn announce(&mut self) {
        let is_announced = |it: &&Address| it.origin == Origin::Static && it.check.is_usable();
        for address in self.addresses.all.iter().filter(is_announced) {
            self.egress.send(|mac, pool| announcement(address.net.addr(), mac, pool));
        }
        self.resolve_routers(|_| true);
    }

    /// Checks everything about the link afresh.
    pub fn link_restored(&mut self) {
        let now = self.now;
        if self.settings.probes {
            self.addresses.all.iter_mut().for_each(|it| it.check.restart(now));
        }
        // The next advertisement says which of these are still this network's.
        for address in self.addresses.all.iter_mut().filter(|it| it.origin == Origin::Advert) {
            address.preferred_until = now;
        }
        self.apply_addresses();
        self.neighbours.link_restored(now);
        self.membership.link_restored(now);
        self.maintenance_at = now;
        self.poll_addresses();
        self.announce();
    }

    /// Sends the reports, probes and announcements that are due, and returns when the next one is.
    pub(super) fn poll_addresses(&mut self) -> Instant {
        let (now, random) = (self.now, self.random());
        for report in self.membership.poll(now, random) {
            let mut sources = self.addresses.nets().iter().map(IpNet::addr);
            let source = sources
                .find(|&it| if report.group.is_ipv6() { is_link_local(it) } else { it.is_ipv4() });
            let source = source.unwrap_or(unspecified_like(report.group));
            self.egress.send(|_, pool| report.build(source, pool));
        }
        let mut announced = [false; 2];
        for Address { net, check, .. } in &mut self.addresses.all {
            match check.poll(now, random) {
                Some(Action::Probe) => {
                    self.egress.send(|mac, pool| Request::probe(net.addr(), mac).build(None, pool));
                }
                Some(Action::Announce) => {
                    self.egress.send(|mac, pool| announcement(net.addr(), mac, pool));
                    announced[usize::from(net.addr().is_ipv6())] = true;
                }
                None => {}
            }
        }
        if self.addresses.refresh(now) {
            self.apply_addresses();
        }
        if announced != [false; 2] {
            self.resolve_routers(|router| announced[usize::from(router.is_ipv6())]);
        }
        self.addresses.deadline(now).min(self.membership.deadline())
    }

    /// Handles a message in which the node at `other` claims `address`. Returns false if that is none
    /// of ours.
    pub(super) fn on_claim(&mut self, address: IpAddr, other: Mac) -> bool {
        let now = self.now;
        let Some(ours) = self.addresses.find(address) else { return false };
        match ours.check.on_conflict(ours.origin == Origin::Lease, now) {
            Verdict::Defend => {
                self.egress.send(|mac, pool| announcement(address, mac, pool));
                self.report(Event::AddressDefended(address, other));
            }
            Verdict::Yield => {
                self.apply_addresses();
                self.report(Event::AddressTaken(address, other));
            }
            Verdict::Ignore => {}
        }
        true
    }
}

//! Resolves next hops, keeps the frames that wait for one, and notices routers that fail.

use core::{net::IpAddr, time::Duration};

use pinnace_discovery::{
    cache::{Action, Lookup},
    neighbour::{Advert, Message, Request},
    router::Redirect,
};
use pinnace_dma::{Mac, Packet};
use pinnace_time::Instant;
use pinnace_wire::address::is_unicast;

use super::Network;
use crate::{DropReason, Event, addresses::Origin, egress::MAX_PENDING, routes::Route};

const MAX_PENDING_PER_HOP: usize = 48;
/// Large buffers are few, and live flows need them. So no frame waits in one.
const MAX_PENDING_LEN: usize = 1514;
const PENDING_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a router that has stopped answering is asked again while no traffic needs it.
const RETRY_ROUTERS: Duration = Duration::from_secs(30);
const REDIRECT_LIFETIME: Duration = Duration::from_secs(600);

/// A frame that waits for the MAC address of its next hop.
pub struct PendingFrame {
    hop: IpAddr,
    frame: Packet,
    until: Instant,
}

impl Network {
    /// Whether any frame waits for its next hop.
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// The MAC address of a next hop. If the hop is new, this asks for it.
    #[inline]
    pub(super) fn resolve(&mut self, hop: IpAddr, is_router: bool) -> Option<Mac> {
        match self.neighbours.resolve(hop, is_router, self.now) {
            Lookup::Found(mac) => return Some(mac),
            Lookup::Unknown => self.solicit(hop, None),
            Lookup::Waiting => {}
        }
        None
    }

    /// Resolves each router that `is_wanted`.
    pub(super) fn resolve_routers(&mut self, is_wanted: impl Fn(IpAddr) -> bool) {
        for router in self.routes.routers(false).into_iter().filter(|&it| is_wanted(it)) {
            self.resolve(router, true);
        }
    }

    /// Checks the next hop towards a destination that has stopped answering.
    pub fn suspect_next_hop(&mut self, destination: IpAddr) {
        if let Some((hop, _)) = self.routes.next_hop(destination) {
            self.neighbours.suspect(hop, self.now);
        }
    }

    #[inline(never)]
    fn solicit(&mut self, target: IpAddr, to: Option<Mac>) {
        if let Some(source) = self.addresses.on_link_source(target) {
            self.egress
                .send(|mac, pool| Request { source, mac: Some(mac), target }.build(to, pool));
        }
    }

    /// Keeps a frame until its hop answers. If too many wait, the oldest is dropped.
    #[inline(never)]
    pub(super) fn hold(&mut self, hop: IpAddr, frame: Packet) {
        let waiting = self.pending.iter().filter(|it| it.hop == hop).count();
        if frame.wire_len() > MAX_PENDING_LEN {
            return self.count(DropReason::NoNeighbour);
        } else if waiting == MAX_PENDING_PER_HOP || self.pending.len() == MAX_PENDING {
            let is_oldest = |it: &PendingFrame| waiting < MAX_PENDING_PER_HOP || it.hop == hop;
            self.pending.iter().position(is_oldest).and_then(|index| self.pending.remove(index));
            self.overflowed_hop = Some((hop, false));
            self.count(DropReason::NoNeighbour);
        }
        let until = self.now + PENDING_TIMEOUT;
        self.pending.push_back(PendingFrame { hop, frame, until });
        self.maintenance_at = self.maintenance_at.min(until);
    }

    /// Records the MAC address that a neighbour has named in a request, or a router in an
    /// advertisement.
    pub fn learn(&mut self, address: IpAddr, mac: Mac, may_add: bool) {
        self.neighbours.learn(address, mac, may_add, self.now);
        self.release(address);
    }

    /// Sends the frames that have waited for `hop`, if it is resolved.
    fn release(&mut self, hop: IpAddr) {
        let is_router = self.routes.routers(false).contains(&hop);
        if self.pending.iter().any(|it| it.hop == hop)
            && let Some(mac) = self.resolve(hop, is_router)
        {
            self.overflowed_hop
                .iter_mut()
                .for_each(|(it, has_answered)| *has_answered |= *it == hop);
            for _ in 0..self.pending.len() {
                match self.pending.pop_front() {
                    Some(pending) if pending.hop == hop => self.egress.push_to(pending.frame, mac),
                    other => self.pending.extend(other),
                }
            }
        }
    }

    /// A neighbour that has just answered, and for which frames were dropped while they waited.
    pub fn take_overflowed_hop(&mut self) -> Option<IpAddr> {
        self.overflowed_hop.take_if(|(_, has_answered)| *has_answered).map(|(hop, _)| hop)
    }

    /// Records that a neighbour is alive, which matters if it is a router.
    pub fn on_answer(&mut self, neighbour: IpAddr) {
        if self.routes.on_answer(neighbour) {
            self.report(Event::RouterReachable(neighbour));
        }
    }

    /// Handles an ARP or neighbour discovery message, in a frame from `from`.
    pub fn on_neighbour_message(&mut self, message: Message, from: Mac) -> Result<(), DropReason> {
        let (sender, mac) = match message {
            Message::Request(Request { source, mac, .. }) => (source, mac),
            Message::Advert(Advert { target, mac, .. }) => (target, mac),
        };
        // Some switches send our own multicasts back to us.
        if mac.unwrap_or(from) == self.egress.link.mac || self.on_claim(sender, mac.unwrap_or(from))
        {
            return Err(DropReason::BadSource);
        }
        match message {
            Message::Request(request) => self.on_request(&request, from),
            Message::Advert(advert) => self.on_advert(&advert),
        }
    }

    /// Any ARP request updates its sender's entry, whatever its subnet and its target (RFC 826). That
    /// is how a gratuitous ARP moves an address.
    fn on_request(&mut self, request: &Request, from: Mac) -> Result<(), DropReason> {
        let is_for_us = self.addresses.is_ours(request.target);
        if is_for_us {
            self.egress.send(|mac, pool| request.reply(from, mac, false, pool));
        }
        if let Some(mac) = request.mac.filter(|_| is_unicast(request.source))
            && (is_for_us || request.source.is_ipv4())
        {
            self.learn(request.source, mac, is_for_us);
            self.on_answer(request.source);
        }
        if is_for_us || request.source == request.target {
            Ok(())
        } else {
            Err(DropReason::NotForUs)
        }
    }

    fn on_advert(&mut self, advert: &Advert) -> Result<(), DropReason> {
        let (random, sender) = (self.random(), advert.target);
        if !self.neighbours.on_advert(advert, self.now, random) {
            return Err(DropReason::NotForUs);
        }
        self.release(sender);
        self.on_answer(sender);
        if sender.is_ipv6() && !advert.is_router {
            self.routes.remove(|it| it.via == Some(sender) && it.origin != Origin::Static);
        }
        Ok(())
    }

    /// Follows a redirect, if it comes from the router in use for its destination (RFC 4861, 8.3).
    pub fn on_redirect(&mut self, redirect: &Redirect) -> Result<(), DropReason> {
        let Redirect { router, destination, target, mac } = *redirect;
        if self.routes.next_hop(destination) != Some((router, true))
            || !self.addresses.is_peer(target)
        {
            return Err(DropReason::BadIcmp);
        }
        let (net, via) = (destination.into(), Some(target).filter(|&it| it != destination));
        self.routes.remove(|it| it.origin == Origin::Redirect && it.net == net);
        let until = self.now + REDIRECT_LIFETIME;
        self.routes.set(Route { until, ..Route::new(net, via, Origin::Redirect) });
        mac.into_iter().for_each(|mac| self.learn(target, mac, true));
        Ok(())
    }

    /// Repeats requests, gives up on neighbours and their frames, and returns when to do so again.
    pub(super) fn poll_neighbours(&mut self) -> Instant {
        let now = self.now;
        for action in self.neighbours.poll(now) {
            match action {
                Action::Solicit(target, to) => self.solicit(target, to),
                Action::Lost(neighbour) => self.on_silence(neighbour, false),
                Action::NotFound(neighbour) => self.on_silence(neighbour, true),
            }
        }
        while self.pending.pop_front_if(|pending| pending.until <= now).is_some() {
            self.count(DropReason::NoNeighbour);
        }
        if self.retry_routers_at <= now {
            self.retry_routers_at = Instant::NEVER;
            let failed = self.routes.routers(true);
            self.resolve_routers(|router| failed.contains(&router));
        }
        self.pending.front().map_or(Instant::NEVER, |it| it.until).min(self.retry_routers_at)
    }

    /// Moves traffic away from a neighbour that does not answer. A router that has only left its old
    /// MAC address may have a new one, so the operator is told once a request to all has failed too.
    fn on_silence(&mut self, neighbour: IpAddr, has_asked_all: bool) {
        self.routes.remove(|it| it.origin == Origin::Redirect && it.net.addr() == neighbour);
        if !self.routes.routers(false).contains(&neighbour) {
            return;
        }
        let was_told = self.routes.on_failure(neighbour, has_asked_all, self.now);
        self.retry_routers_at = self.retry_routers_at.min(self.now + RETRY_ROUTERS);
        if !has_asked_all {
            self.resolve(neighbour, true);
        } else if !was_told {
            self.report(Event::RouterUnreachable(neighbour));
        }
    }
}

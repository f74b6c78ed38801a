//! ARP and neighbour discovery. The switch forwards no such frame: it parses each, and builds its
//! own. So the network sees one MAC address, and the host's kernel parses no remote ARP or
//! discovery message.

use alloc::vec::Vec;
use core::{net::IpAddr, time::Duration};

use ipnet::IpNet;
use pinnace_discovery::neighbour::{Advert, Message, Request, announcement};
use pinnace_dma::Mac;
use pinnace_wire::address::{is_link_local, stand_in_gateway};

use super::{INNER_MAC, Origin, PortId, Switch};
use crate::{DropReason, endpoint::NeighbourQuery, packet::PackedIp};

const MAX_FORMER_GATEWAYS: usize = 8;
const MAX_QUERIES: usize = 4096;
const UNANSWERED_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an endpoint is told of changes to a neighbour's MAC address, as in a router failover.
const RESOLVED_TIMEOUT: Duration = Duration::from_secs(7200);

impl Switch {
    /// Handles an ARP or a neighbour discovery message.
    pub(super) fn handle_neighbour(
        &mut self,
        origin: Origin,
        message: Message,
    ) -> Result<(), DropReason> {
        match message {
            Message::Advert(Advert { target, mac, is_router, .. }) => {
                self.handle_advert(origin, target.into(), mac.unwrap_or(origin.mac), is_router)
            }
            // Every ARP request says where its sender is, and a gratuitous one says nothing else.
            Message::Request(request @ Request { source, mac: Some(mac), .. })
                if source.is_ipv4() && origin.port == PortId::UPLINK =>
            {
                let resolved = self.handle_advert(origin, source.into(), mac, false);
                self.handle_request(origin, &request).or_else(|why| resolved.map_err(|_| why))
            }
            Message::Request(request) => self.handle_request(origin, &request),
        }
    }

    /// Handles an ARP request or a neighbour solicitation. The switch answers for local addresses,
    /// and asks the uplink for any other that an endpoint wants.
    fn handle_request(&mut self, origin: Origin, request: &Request) -> Result<(), DropReason> {
        let (requester, target) = (PackedIp::from(request.source), PackedIp::from(request.target));
        let is_local = self.local_vlan(target) == Some(origin.vlan);
        if origin.port == PortId::UPLINK {
            return if !is_local || self.is_private(target) {
                Err(DropReason::NotForUs)
            } else if self.local_vlan(requester) == Some(origin.vlan) {
                Err(DropReason::BadSource)
            } else {
                let reply = request.reply(origin.mac, self.config.mac, false, &self.pool);
                self.send(origin.port, origin.vlan, reply)
            };
        }
        let (alias, link_local, known_as) = (self.alias(), self.link_local(), target);
        let real = self.real_router(origin.port, requester, target).unwrap_or(target);
        let is_local = is_local || self.is_private(target);
        // A router may ignore a request from outside its subnet.
        let shared = self.shared.iter().copied().find(|it| it.is_v4() == target.is_v4());
        let shared = shared.filter(|_| real != target && origin.vlan == self.config.vlan);
        // The reply to a bound socket's request goes to the interface that it was sent from.
        let port = self.bound.filter(|_| origin.is_bound).unwrap_or(origin.port);
        let endpoint = &self.endpoints[origin.port];
        // An endpoint's announcements and probes are ignored, since the switch sends its own.
        if endpoint.has(target) || target == requester || !requester.is_unicast() && target != alias
        {
            return Ok(());
        } else if is_local || target == alias || endpoint.is_private {
            let reply = request.reply(origin.mac, INNER_MAC, false, &self.pool);
            return self.send(port, origin.vlan, reply);
        }
        let target = real;
        let source = match endpoint.addresses.iter().find(|it| it.is_v4() == target.is_v4()) {
            _ if endpoint.has(requester) => shared.unwrap_or(requester),
            // The source may be a link-local address that the endpoint derived from its own MAC
            // address.
            Some(&own) if !target.is_v4() => own,
            None if !target.is_v4() && origin.vlan == self.config.vlan => link_local,
            _ => return Err(DropReason::Spoofed),
        };
        let endpoint = &mut self.endpoints[port];
        if endpoint.queries.len() >= MAX_QUERIES && !endpoint.queries.contains_key(&target) {
            // A resolved entry is evicted. The endpoint will ask again if it needs it.
            let known = endpoint
                .queries
                .iter()
                .take(64)
                .find(|(_, it)| it.resolved.is_some())
                .map(|(&address, _)| address);
            endpoint.queries.remove(&known.ok_or(DropReason::NeighboursFull)?);
        }
        endpoint.queries.insert(
            target,
            NeighbourQuery {
                from: requester,
                known_as,
                resolved: None,
                until: self.now + UNANSWERED_TIMEOUT,
            },
        );
        let request =
            Request { source: source.ip(), mac: Some(self.config.mac), target: target.ip() };
        self.send(PortId::UPLINK, origin.vlan, request.build(None, &self.pool))
    }

    /// Replaces the gateways. A guest cannot be told of that, so it is given the new gateway's MAC
    /// address for the old one, as in a failover.
    pub(super) fn set_gateways(&mut self, gateways: Vec<IpAddr>) {
        let old = core::mem::replace(&mut self.config.gateways, gateways);
        let new = self.config.gateways.clone();
        if old == new {
            return;
        }
        let former = old.iter().chain(&self.former_gateways).filter(|it| !new.contains(it));
        self.former_gateways = former.copied().take(MAX_FORMER_GATEWAYS).collect();
        let guests = self.endpoints.iter().filter(|(_, it)| !it.config.is_host);
        for port in Vec::from_iter(guests.map(|(port, _)| port)) {
            for gateway in self.former_gateways.clone() {
                let guest = &mut self.endpoints[port];
                let Some((query, mac)) =
                    guest.queries.remove(&PackedIp::from(gateway)).zip(guest.mac)
                else {
                    continue;
                };
                let origin =
                    Origin { port, vlan: guest.vlan, mac, destination: mac, is_bound: false };
                let request = Request {
                    source: query.from.ip(),
                    mac: Some(mac),
                    target: query.known_as.ip(),
                };
                let outcome = self.handle_request(origin, &request);
                self.count_drop(outcome);
            }
        }
    }

    /// The real gateway, if `target` is a [stand-in](stand_in_gateway) for one that is outside the
    /// requester's subnet, or a former gateway that a guest still uses.
    fn real_router(&self, port: PortId, requester: PackedIp, target: PackedIp) -> Option<PackedIp> {
        let (own, config) = (requester.ip(), &self.config);
        let gateway = *config.gateways.iter().find(|it| it.is_ipv4() == target.is_v4())?;
        if Some(port) != self.host && self.former_gateways.contains(&target.ip()) {
            return Some(gateway.into());
        }
        let stands_in = |net: IpNet| {
            !net.contains(&gateway)
                && !is_link_local(gateway)
                && stand_in_gateway(net).is_some_and(|(_, it)| it == target.ip())
        };
        // The switch is not told the prefix of an endpoint's own address. It is that of a pool, or
        // else taken to be no longer than a usual subnet's.
        let is_elsewhere = !config.addresses.iter().any(|net| net.contains(&own));
        let pools = config.pools.iter().map(|it| it.net).filter(|net| net.contains(&own));
        let prefixes =
            (1..=if own.is_ipv4() { 24 } else { 64 }).chain(pools.map(|it| it.prefix_len()));
        let mut guesses = prefixes.filter_map(|len| IpNet::new(own, len).ok());
        (config.addresses.iter().copied().any(stands_in) || is_elsewhere && guesses.any(stands_in))
            .then(|| gateway.into())
    }

    /// Handles a neighbour's MAC address, and passes it to the endpoints that have asked for it.
    fn handle_advert(
        &mut self,
        origin: Origin,
        address: PackedIp,
        mac: Mac,
        is_router: bool,
    ) -> Result<(), DropReason> {
        if origin.port != PortId::UPLINK {
            // An endpoint's reply only serves to show its MAC address, which is already recorded.
            return Ok(());
        }
        self.check_remote_source(origin, address)?;
        let mut requests = Vec::new();
        for (number, endpoint) in (0..).zip(&mut self.endpoints.0) {
            if let Some(endpoint) = endpoint.as_mut().filter(|it| it.vlan == origin.vlan)
                && let Some(query) = endpoint.queries.get_mut(&address)
                && query.resolved.replace(mac) != Some(mac)
            {
                query.until = self.now + RESOLVED_TIMEOUT;
                let (source, target) = (query.from.ip(), query.known_as.ip());
                requests.push((PortId(number), Request { source, mac: endpoint.mac, target }));
            }
        }
        if requests.is_empty() {
            return Err(DropReason::Unsolicited);
        }
        requests.into_iter().try_for_each(|(port, request)| {
            self.send(port, origin.vlan, request.reply(Mac::BROADCAST, mac, is_router, &self.pool))
        })
    }

    /// Announces every local address on the uplink. Call this when the link is up again.
    pub fn announce_all(&mut self) {
        self.local.clone().into_iter().for_each(|(address, vlan)| self.announce(address, vlan));
    }

    /// Sends a gratuitous ARP or an unsolicited neighbour advertisement on the uplink.
    pub(super) fn announce(&mut self, address: PackedIp, vlan: u16) {
        if self.is_private(address) || !self.worker.is_first() {
            return;
        }
        let frame = announcement(address.ip(), self.config.mac, &self.pool);
        let outcome = self.send(PortId::UPLINK, vlan, frame);
        self.count_drop(outcome);
    }

    /// Sends an ARP probe to an endpoint that has sent nothing yet, to learn its MAC address.
    pub(super) fn probe(&mut self, port: PortId) {
        if let Some(address) = self.endpoints[port].addresses.iter().find(|it| it.is_v4()) {
            let frame = Request::probe(address.ip(), INNER_MAC).build(None, &self.pool);
            let outcome = self.send(port, 0, frame);
            self.count_drop(outcome);
        }
    }
}

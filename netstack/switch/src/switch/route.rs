//! Where a unicast packet goes: by its flow, or else by a listening rule.

use std::net::Ipv4Addr;

use super::{Origin, PortId, Switch};
use crate::{
    DropReason, Protocol,
    claims::Claim,
    flows::Handle,
    wire::{
        Address, Tuple, service,
        transport::{Kind, RST},
    },
};

const LOOPBACK: Address = Address::v4(Ipv4Addr::LOCALHOST);
/// Translation picks among the ports from here up.
const FIRST_SPARE_PORT: u16 = 49_152;
const TRIES: u16 = 64;

#[derive(Clone, Copy)]
pub struct Route {
    pub to: PortId,
    /// The packet's ends, and those that it is to get.
    pub translation: Option<(Tuple, Tuple)>,
}

impl Switch {
    #[inline(always)]
    pub(super) fn route(
        &mut self,
        origin: Origin,
        tuple: &Tuple,
        kind: Kind,
    ) -> Result<Route, DropReason> {
        let (to, new) = if origin.port == PortId::UPLINK {
            self.check_arrival(origin, tuple.source, tuple.destination)?;
            self.inbound(tuple, kind)?
        } else if tuple.destination == self.alias() {
            self.through_alias(origin.port, tuple, kind)?
        } else {
            let local = self.local_vlan(tuple.destination) == Some(origin.vlan);
            let outside = self.outbound(origin.port, tuple, kind)?;
            if local {
                let (to, inside) = self.inbound(&outside.unwrap_or(*tuple), kind)?;
                (to, inside.or(outside))
            } else {
                (PortId::UPLINK, outside)
            }
        };
        Ok(Route { to, translation: new.map(|new| (*tuple, new)) })
    }

    #[inline]
    pub(super) fn alias(&self) -> Address {
        Address::v4(self.config.alias)
    }

    /// Checks the addresses of a packet from the wire.
    #[inline(always)]
    pub(super) fn check_arrival(
        &self,
        origin: Origin,
        source: Address,
        destination: Address,
    ) -> Result<(), DropReason> {
        match self.local_vlan(destination) {
            None => Err(DropReason::NotForUs),
            Some(vlan) if vlan != origin.vlan => Err(DropReason::WrongVlan),
            Some(_) => self.check_stranger(origin, source),
        }
    }

    #[inline]
    pub(super) fn check_stranger(&self, origin: Origin, source: Address) -> Result<(), DropReason> {
        let possible = source.is_unicast()
            && source != self.alias()
            && self.local_vlan(source) != Some(origin.vlan);
        if possible { Ok(()) } else { Err(DropReason::BadSource) }
    }

    /// The endpoint that gets a packet for a local address, and its ends if they change.
    #[inline(always)]
    fn inbound(
        &mut self,
        tuple: &Tuple,
        kind: Kind,
    ) -> Result<(PortId, Option<Tuple>), DropReason> {
        let outside = tuple.reversed();
        if kind != Kind::EchoRequest
            && let Some(handle) = self.flows.find(&outside, false, self.now)
        {
            let flow = self.flows.get(handle);
            // A new connection from the same port starts afresh, and perhaps elsewhere.
            if !(kind.is_syn() && flow.is_closed()) {
                flow.see(kind, false, self.now);
                return Ok((handle.port, flow.inside.as_ref().map(|inside| inside.reversed())));
            }
            self.flows.remove(handle);
        }
        let Some(to) = self.listener(tuple).filter(|_| kind != Kind::EchoReply) else {
            return self.caller(outside).map(|port| (port, None)).ok_or(DropReason::Unsolicited);
        };
        // With no room for a flow, a group's hash still keeps it there until the members change.
        if self.endpoints[to].is_tracked()
            && (kind.is_syn() || kind == Kind::Udp)
            && let Some(handle) = self.flows.insert(to, &outside, &outside, true)
        {
            self.flows.get(handle).see(kind, false, self.now);
        }
        Ok((to, None))
    }

    /// The endpoint whose rule takes a packet. Those that are leaving come last.
    #[inline(always)]
    pub(super) fn listener(&self, tuple: &Tuple) -> Option<PortId> {
        match self.claims.on(service(tuple.protocol, tuple.destination_port)) {
            [only] => only.takes(tuple, &self.endpoints).then_some(only.port),
            claims => self.draw(claims, *tuple),
        }
    }

    #[inline(never)]
    fn draw(&self, claims: &[Claim], tuple: Tuple) -> Option<PortId> {
        let takers = claims
            .iter()
            .filter(|claim| claim.takes(&tuple, &self.endpoints))
            .map(|claim| claim.port);
        // Each member draws a lot from the flow's hash, so one that comes or goes moves only its own share.
        let hash = self.flows.hash(&tuple);
        let lot = |port: PortId| {
            let mixed = (hash ^ u64::from(port.0).wrapping_mul(0x9e37_79b9_7f4a_7c15))
                .wrapping_mul(0xd6e8_feb8_6659_fd93);
            (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
        };
        takers.max_by_key(|&port| (!self.endpoints[port].leaving, lot(port)))
    }

    /// Checks and notes a packet from an endpoint. Returns its ends if they change.
    #[inline(always)]
    fn outbound(
        &mut self,
        from: PortId,
        tuple: &Tuple,
        kind: Kind,
    ) -> Result<Option<Tuple>, DropReason> {
        if !self.endpoints[from].has(tuple.source) || !tuple.destination.is_unicast() {
            return Err(DropReason::Spoofed);
        }
        let found = match self.flows.find_translated(from, tuple, self.now) {
            None => self.flows.find(tuple, true, self.now),
            translated => translated,
        };
        // Another endpoint's translated flow may have these very ends on the outside. So may its own.
        let own = found.filter(|&it| {
            it.port == from && self.flows.get(it).inside.as_deref().is_none_or(|it| it == tuple)
        });
        let handle = match own {
            Some(handle) => handle,
            None => match self.open(from, tuple, kind, found.is_some())? {
                Some(handle) => handle,
                None => return Ok(None),
            },
        };
        let flow = self.flows.get(handle);
        flow.see(kind, true, self.now);
        Ok(flow.inside.is_some().then_some(flow.outside))
    }

    /// Makes the flow of an outgoing packet that has none, unless its answers need none.
    /// `taken` is whether its ends are another flow's.
    #[inline]
    fn open(
        &mut self,
        from: PortId,
        tuple: &Tuple,
        kind: Kind,
        taken: bool,
    ) -> Result<Option<Handle>, DropReason> {
        let (answer, endpoints) = (tuple.reversed(), &self.endpoints);
        let claims = self.claims.on(service(tuple.protocol, tuple.source_port));
        let listens =
            claims.iter().any(|claim| claim.port == from && claim.takes(&answer, endpoints));
        let (tracked, resets) = (
            endpoints[from].is_tracked(),
            matches!(kind, Kind::Tcp { flags, .. } if flags & RST != 0),
        );
        match kind {
            Kind::EchoReply => return if listens { Ok(None) } else { Err(DropReason::Spoofed) },
            Kind::EchoRequest => {}
            _ if listens && !taken && (!tracked || resets) => return Ok(None),
            _ if listens && !taken => return Ok(self.flows.insert(from, tuple, tuple, true)),
            _ => {}
        }
        let clashes = taken || kind != Kind::EchoRequest && self.is_anothers(from, tuple);
        let starts = kind.is_syn() || matches!(kind, Kind::Udp | Kind::EchoRequest);
        let outside = match (clashes, starts) {
            (false, _) if resets => return Ok(None),
            (false, _) => *tuple,
            (true, true) => self.spare_port(tuple)?,
            (true, false) => return Err(DropReason::Spoofed),
        };
        self.flows.insert(from, tuple, &outside, false).map(Some).ok_or(DropReason::FlowsFull)
    }

    /// Whether another endpoint has claimed the port that a packet is sent from.
    #[inline]
    pub(super) fn is_anothers(&self, from: PortId, tuple: &Tuple) -> bool {
        let claims = self.claims.on(service(tuple.protocol, tuple.source_port));
        let holders = claims.iter().filter(|claim| claim.covers(tuple.source, &self.endpoints));
        holders
            .fold(None, |others, claim| Some(others.unwrap_or(true) && claim.port != from))
            .unwrap_or(false)
    }

    /// The same ends, from a port that nobody has claimed or uses for them.
    fn spare_port(&mut self, tuple: &Tuple) -> Result<Tuple, DropReason> {
        let mut tuple = *tuple;
        for attempt in 0..TRIES {
            let [low, high, ..] =
                self.flows.hash(&tuple).wrapping_add(self.now.micros()).to_le_bytes();
            tuple.source_port =
                u16::from_le_bytes([low, high]).wrapping_add(attempt) | FIRST_SPARE_PORT;
            let claimed = tuple.protocol != Protocol::ICMP
                && !self.claims.on(service(tuple.protocol, tuple.source_port)).is_empty();
            if !claimed && self.flows.find(&tuple, true, self.now).is_none() {
                return Ok(tuple);
            }
        }
        Err(DropReason::FlowsFull)
    }

    /// The host sees an endpoint's packet come from the alias to its loopback, and answers there.
    fn through_alias(
        &mut self,
        from: PortId,
        tuple: &Tuple,
        kind: Kind,
    ) -> Result<(PortId, Option<Tuple>), DropReason> {
        let host =
            self.host.filter(|_| tuple.protocol.has_ports()).ok_or(DropReason::NotGranted)?;
        if from == host {
            return self.inbound(tuple, kind).map_err(|_| DropReason::NotGranted);
        } else if !self.endpoints[from].has(tuple.source) {
            return Err(DropReason::Spoofed);
        }
        let grants = &self.endpoints[from].joiner.grants;
        if !grants
            .iter()
            .any(|it| (it.protocol, it.port) == (tuple.protocol, tuple.destination_port))
        {
            return Err(DropReason::NotGranted);
        }
        let handle = match self.flows.find_translated(from, tuple, self.now) {
            Some(handle) => handle,
            None => {
                let outside = self.spare_port(&Tuple {
                    source: self.alias(),
                    destination: LOOPBACK,
                    ..*tuple
                })?;
                self.flows.insert(from, tuple, &outside, false).ok_or(DropReason::FlowsFull)?
            }
        };
        let flow = self.flows.get(handle);
        flow.see(kind, true, self.now);
        Ok((host, Some(flow.outside)))
    }
}

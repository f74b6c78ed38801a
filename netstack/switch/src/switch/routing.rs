//! Routes a unicast packet: by its flow, or else by a listening rule.

use core::net::Ipv4Addr;

use super::{Origin, PortId, Switch};
use crate::{
    DropReason, Protocol,
    claims::Claim,
    flows::FlowHandle,
    packet::{
        FiveTuple, PackedIp, service,
        transport::{PacketKind, RST},
    },
    route::Route,
};

const LOOPBACK: PackedIp = PackedIp::v4(Ipv4Addr::LOCALHOST);
/// The lowest source port that port translation picks.
const FIRST_NAT_PORT: u16 = 49_152;
const NAT_PORT_ATTEMPTS: u16 = 64;

impl Switch {
    /// Decides which switch port a unicast packet goes to, and whether it is translated.
    #[inline(always)]
    pub(super) fn route(
        &mut self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<Route, DropReason> {
        let (to, new) = if origin.port == PortId::UPLINK {
            self.check_inbound_addresses(origin, tuple.source, tuple.destination)?;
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

    /// The address at which endpoints reach the host's loopback.
    #[inline]
    pub(super) fn alias(&self) -> PackedIp {
        PackedIp::v4(self.config.alias)
    }

    /// Checks the source and destination addresses of a packet from the uplink.
    #[inline(always)]
    pub(super) fn check_inbound_addresses(
        &self,
        origin: Origin,
        source: PackedIp,
        destination: PackedIp,
    ) -> Result<(), DropReason> {
        match self.local_vlan(destination) {
            None => Err(DropReason::NotForUs),
            Some(vlan) if vlan != origin.vlan => Err(DropReason::WrongVlan),
            Some(_) => self.check_remote_source(origin, source),
        }
    }

    /// Checks that a packet from the uplink has a unicast source that is not a local address.
    #[inline]
    pub(super) fn check_remote_source(
        &self,
        origin: Origin,
        source: PackedIp,
    ) -> Result<(), DropReason> {
        let possible = source.is_unicast()
            && source != self.alias()
            && self.local_vlan(source) != Some(origin.vlan);
        if possible { Ok(()) } else { Err(DropReason::BadSource) }
    }

    /// Finds the endpoint for a packet to a local address, and the new 5-tuple if it is translated.
    #[inline(always)]
    fn inbound(
        &mut self,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<(PortId, Option<FiveTuple>), DropReason> {
        let outside = tuple.reversed();
        if kind != PacketKind::EchoRequest
            && let Some(handle) = self.flows.find(&outside, false, self.now)
        {
            let flow = self.flows.get(handle);
            // A SYN on a closed flow starts a new connection, perhaps to another member of the
            // group.
            if !(kind.is_syn() && flow.is_closed()) {
                flow.observe(kind, false, self.now);
                return Ok((handle.port, flow.inside.as_ref().map(|inside| inside.reversed())));
            }
            self.flows.remove(handle);
        }
        let Some(to) = self.listener(tuple).filter(|_| kind != PacketKind::EchoReply) else {
            return self
                .multicast_sender(outside)
                .map(|port| (port, None))
                .ok_or(DropReason::Unsolicited);
        };
        // If the flow table is full, the hash keeps the connection on this member until the group
        // changes.
        if self.endpoints[to].is_tracked()
            && (kind.is_syn() || kind == PacketKind::Udp)
            && let Some(handle) = self.flows.insert(to, &outside, &outside, true)
        {
            self.flows.get(handle).observe(kind, false, self.now);
        }
        Ok((to, None))
    }

    /// The endpoint whose rule matches a packet. A draining endpoint is chosen only if no other
    /// matches.
    #[inline(always)]
    pub(super) fn listener(&self, tuple: &FiveTuple) -> Option<PortId> {
        match self.claims.on(service(tuple.protocol, tuple.destination_port)) {
            [only] => only.matches(tuple, &self.endpoints).then_some(only.port),
            claims => self.pick_group_member(claims, *tuple),
        }
    }

    /// Chooses among several claims on one port.
    #[inline(never)]
    fn pick_group_member(&self, claims: &[Claim], tuple: FiveTuple) -> Option<PortId> {
        let candidates = claims
            .iter()
            .filter(|claim| claim.matches(&tuple, &self.endpoints))
            .map(|claim| claim.port);
        // Rendezvous hashing: when a member joins or leaves, only its own share of connections
        // moves.
        let hash = self.flows.hash(&tuple);
        let score = |port: PortId| {
            let mixed = (hash ^ u64::from(port.0).wrapping_mul(0x9e37_79b9_7f4a_7c15))
                .wrapping_mul(0xd6e8_feb8_6659_fd93);
            (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
        };
        candidates.max_by_key(|&port| (!self.endpoints[port].is_draining, score(port)))
    }

    /// Checks a packet from an endpoint, and updates its flow. Returns the new 5-tuple if it is
    /// translated.
    #[inline(always)]
    fn outbound(
        &mut self,
        from: PortId,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<Option<FiveTuple>, DropReason> {
        if !self.endpoints[from].has(tuple.source) || !tuple.destination.is_unicast() {
            return Err(DropReason::Spoofed);
        }
        let found = match self.flows.find_translated(from, tuple, self.now) {
            None => self.flows.find(tuple, true, self.now),
            translated => translated,
        };
        // A translated flow, this endpoint's or another's, may have this same tuple on the outside.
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
        flow.observe(kind, true, self.now);
        Ok(flow.inside.is_some().then_some(flow.outside))
    }

    /// Opens a flow for an outgoing packet that has none, unless a listening rule covers the
    /// replies. `taken` is whether another flow already has this tuple on the outside.
    #[inline]
    fn open(
        &mut self,
        from: PortId,
        tuple: &FiveTuple,
        kind: PacketKind,
        taken: bool,
    ) -> Result<Option<FlowHandle>, DropReason> {
        let (answer, endpoints) = (tuple.reversed(), &self.endpoints);
        let claims = self.claims.on(service(tuple.protocol, tuple.source_port));
        let listens =
            claims.iter().any(|claim| claim.port == from && claim.matches(&answer, endpoints));
        let (tracked, resets) = (
            endpoints[from].is_tracked(),
            matches!(kind, PacketKind::Tcp { flags, .. } if flags & RST != 0),
        );
        match kind {
            PacketKind::EchoReply => {
                return if listens { Ok(None) } else { Err(DropReason::Spoofed) };
            }
            PacketKind::EchoRequest => {}
            _ if listens && !taken && (!tracked || resets) => return Ok(None),
            _ if listens && !taken => return Ok(self.flows.insert(from, tuple, tuple, true)),
            _ => {}
        }
        let clashes =
            taken || kind != PacketKind::EchoRequest && self.is_claimed_by_other(from, tuple);
        let starts = kind.is_syn() || matches!(kind, PacketKind::Udp | PacketKind::EchoRequest);
        let outside = match (clashes, starts) {
            (false, _) if resets => return Ok(None),
            (false, _) => *tuple,
            (true, true) => self.with_free_port(tuple)?,
            (true, false) => return Err(DropReason::Spoofed),
        };
        self.flows.insert(from, tuple, &outside, false).map(Some).ok_or(DropReason::FlowsFull)
    }

    /// Whether another endpoint has claimed the port that a packet is sent from.
    #[inline]
    pub(super) fn is_claimed_by_other(&self, from: PortId, tuple: &FiveTuple) -> bool {
        let claims = self.claims.on(service(tuple.protocol, tuple.source_port));
        let holders = claims.iter().filter(|claim| claim.covers(tuple.source, &self.endpoints));
        holders
            .fold(None, |others, claim| Some(others.unwrap_or(true) && claim.port != from))
            .unwrap_or(false)
    }

    /// Returns `tuple` with a source port that no rule claims and no flow to that destination uses.
    fn with_free_port(&mut self, tuple: &FiveTuple) -> Result<FiveTuple, DropReason> {
        let mut tuple = *tuple;
        for attempt in 0..NAT_PORT_ATTEMPTS {
            let [low, high, ..] =
                self.flows.hash(&tuple).wrapping_add(self.now.micros()).to_le_bytes();
            tuple.source_port =
                u16::from_le_bytes([low, high]).wrapping_add(attempt) | FIRST_NAT_PORT;
            let claimed = tuple.protocol != Protocol::ICMP
                && !self.claims.on(service(tuple.protocol, tuple.source_port)).is_empty();
            if !claimed && self.flows.find(&tuple, true, self.now).is_none() {
                return Ok(tuple);
            }
        }
        Err(DropReason::FlowsFull)
    }

    /// Routes a packet to the alias address. The host sees it arrive on its loopback from the
    /// alias, and its replies are translated back.
    fn through_alias(
        &mut self,
        from: PortId,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<(PortId, Option<FiveTuple>), DropReason> {
        let host =
            self.host.filter(|_| tuple.protocol.has_ports()).ok_or(DropReason::NotGranted)?;
        if from == host {
            return self.inbound(tuple, kind).map_err(|_| DropReason::NotGranted);
        } else if !self.endpoints[from].has(tuple.source) {
            return Err(DropReason::Spoofed);
        }
        let grants = &self.endpoints[from].config.grants;
        if !grants
            .iter()
            .any(|it| (it.protocol, it.port) == (tuple.protocol, tuple.destination_port))
        {
            return Err(DropReason::NotGranted);
        }
        let handle = match self.flows.find_translated(from, tuple, self.now) {
            Some(handle) => handle,
            None => {
                let outside = self.with_free_port(&FiveTuple {
                    source: self.alias(),
                    destination: LOOPBACK,
                    ..*tuple
                })?;
                self.flows.insert(from, tuple, &outside, false).ok_or(DropReason::FlowsFull)?
            }
        };
        let flow = self.flows.get(handle);
        flow.observe(kind, true, self.now);
        Ok((host, Some(flow.outside)))
    }
}

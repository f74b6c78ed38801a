//! Routes a unicast packet: by its flow, or else by a listening rule.

use super::{Origin, PortId, Switch};
use crate::{
    DropReason, Protocol,
    flows::FlowHandle,
    packet::{
        FiveTuple, PackedIp, service,
        transport::{PacketKind, RST, SYN},
    },
    route::Route,
};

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
            self.through_alias(origin, tuple, kind)?
        } else if tuple.destination == tuple.source && Some(origin.port) == self.host {
            self.host_to_guest(origin, tuple, kind)?
        } else if self.local_vlan(tuple.destination) == Some(origin.vlan)
            || self.is_private(tuple.destination)
        {
            self.between_endpoints(origin, tuple, kind)?
        } else {
            (PortId::UPLINK, self.outbound(origin, tuple, kind)?)
        };
        Ok(Route { to, translation: new.map(|new| (*tuple, new)) })
    }

    /// Routes a packet from one endpoint to another.
    #[inline(always)]
    pub(super) fn between_endpoints(
        &mut self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<(PortId, Option<FiveTuple>), DropReason> {
        let outside = self.outbound(origin, tuple, kind)?;
        let (to, inside) = self.inbound(&outside.unwrap_or(*tuple), kind)?;
        Ok((to, inside.or(outside)))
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
            Some(_) if self.is_private(destination) => Err(DropReason::Private),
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
            && !self.is_private(source)
            && self.local_vlan(source) != Some(origin.vlan);
        if possible { Ok(()) } else { Err(DropReason::BadSource) }
    }

    /// Finds the endpoint for a packet to a local address, and the new 5-tuple if it is translated.
    #[inline(always)]
    pub(super) fn inbound(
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
                let to = self.bound.filter(|_| flow.is_bound).unwrap_or(handle.port);
                return Ok((to, flow.inside.as_ref().map(|inside| inside.reversed())));
            }
            self.flows.remove(handle);
        }
        let Some(to) = self.listener(tuple).filter(|_| kind != PacketKind::EchoReply) else {
            return self
                .multicast_sender(outside)
                .map(|port| (port, None))
                .ok_or(DropReason::Unsolicited);
        };
        if self.is_restarting()
            && tuple.protocol == Protocol::TCP
            && !kind.is_syn()
            && self.endpoints[to].config.group.is_some()
        {
            // The member that has this connection may be missing, and any other would reset it.
            return Err(DropReason::Restarting);
        }
        // If the flow table is full, the hash keeps the connection on this member until the group
        // changes.
        if self.endpoints[to].is_tracked
            && (kind.is_syn() || kind == PacketKind::Udp)
            && let Some(handle) = self.flows.insert(to, &outside, &outside, true)
        {
            self.flows.get(handle).observe(kind, false, self.now);
        }
        Ok((to, None))
    }

    /// The endpoint whose rule matches a packet.
    #[inline(always)]
    pub(super) fn listener(&self, tuple: &FiveTuple) -> Option<PortId> {
        match self.claims.on(service(tuple.protocol, tuple.destination_port)) {
            [only] => only.matches(tuple, &self.endpoints).then_some(only.port),
            claims => self.pick_group_member(claims, *tuple),
        }
    }

    /// Checks a packet from an endpoint, and updates its flow. Returns the new 5-tuple if it is
    /// translated.
    #[inline(always)]
    fn outbound(
        &mut self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<Option<FiveTuple>, DropReason> {
        let from = origin.port;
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
            None => match self.open(origin, tuple, kind, found.is_some())? {
                Some(handle) => handle,
                None => return Ok(None),
            },
        };
        let flow = self.flows.get(handle);
        flow.observe(kind, true, self.now);
        flow.next_hop = origin.destination.0;
        // The host's other sockets use the interface too, until its TAP has routes.
        flow.is_bound = origin.is_bound && (flow.is_bound || kind.opens_flow());
        Ok(flow.inside.is_some().then_some(flow.outside))
    }

    /// Opens a flow for an outgoing packet that has none, if it needs one.
    /// `taken` is whether another flow already has this tuple on the outside.
    #[inline]
    fn open(
        &mut self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
        taken: bool,
    ) -> Result<Option<FlowHandle>, DropReason> {
        let (from, listens) = (origin.port, self.listens(origin.port, tuple));
        let (tracked, resets) = (
            // An established connection needs a flow, so that it can be reset if the endpoint ends.
            self.endpoints[from].is_tracked
                || matches!(kind, PacketKind::Tcp { flags, .. } if flags & SYN == 0),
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
        // A bound socket's packet is on the wire already, so it is too late to translate it.
        let outside = match (clashes, kind.opens_flow() && !origin.is_bound) {
            (false, _) if resets => return Ok(None),
            (false, _) => *tuple,
            (true, true) => self.with_free_port(tuple)?,
            (true, false) => return Err(DropReason::Spoofed),
        };
        self.flows.insert(from, tuple, &outside, false).map(Some).ok_or(DropReason::FlowsFull)
    }

    /// Whether an endpoint has a rule that the answer to its packet would match.
    #[inline]
    pub(super) fn listens(&self, from: PortId, tuple: &FiveTuple) -> bool {
        let claims = self.claims.on(service(tuple.protocol, tuple.source_port));
        claims.iter().any(|it| it.port == from && it.matches(&tuple.reversed(), &self.endpoints))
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
}

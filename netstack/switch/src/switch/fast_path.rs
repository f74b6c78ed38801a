//! The fast path for TCP and UDP over IPv4: a packet does what the last of its 5-tuple did.
//!
//! Its headers are checked as any packet's are, and only its routing is skipped. Routing depends on the
//! addresses and the rules, any change to which clears the cache, and on the flows of that 5-tuple,
//! which remove its entries as they come and go. A debug build routes each packet both ways, and compares.

use super::{Origin, PortId, Switch};
use crate::{
    Protocol,
    flows::Flow,
    packet::{
        FiveTuple, IP_OFFSET, PackedIp,
        transport::{PacketKind, SYN},
    },
    route::Route,
};

/// Whether packets of this kind are all routed alike. A SYN can open a flow, or replace one.
#[inline(always)]
fn is_routine(kind: PacketKind) -> bool {
    kind == PacketKind::Udp || matches!(kind, PacketKind::Tcp { flags, .. } if flags & SYN == 0)
}

impl Switch {
    /// Routes an IPv4 packet and updates its flows, if its action is known.
    #[inline(always)]
    pub(super) fn route_as_before(
        &mut self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Option<PortId> {
        let action = self.flows.actions.get(tuple)?;
        if (action.from, action.vlan) != (origin.port, origin.vlan) || !is_routine(kind) {
            return None;
        }
        let [sent, received] = action.handles();
        // The general path removes a flow that has expired. What is done before that is harmless to repeat.
        if let Some(handle) = sent {
            let flow = self.flows.unexpired(handle, self.now)?;
            flow.observe(kind, true, self.now);
            flow.next_hop = origin.destination.0;
        }
        if let Some(handle) = received {
            self.flows.unexpired(handle, self.now)?.observe(kind, false, self.now);
        }
        debug_assert!(self.routing_agrees(origin, tuple, kind, action.to));
        Some(action.to)
    }

    /// Whether the general path sends a packet `to` the same port, and finds nothing to change in its flows.
    fn routing_agrees(
        &mut self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
        to: PortId,
    ) -> bool {
        let flows = |switch: &mut Self| -> [Option<Flow>; 2] {
            [*tuple, tuple.reversed()].map(|it| {
                switch.flows.find(&it, true, switch.now).map(|it| switch.flows.get(it).clone())
            })
        };
        let before = flows(self);
        self.route(origin, tuple, kind).is_ok_and(|it| it.to == to && it.translation.is_none())
            && flows(self) == before
    }

    /// Caches the route that a packet has just been given, if the next packet is sure to get it too.
    #[inline(always)]
    pub(super) fn remember(
        &mut self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
        route: &Route,
    ) {
        // The host's packets need more checks.
        let is_guests = |port| Some(port) != self.host && Some(port) != self.bound;
        if tuple.source.is_v4()
            && route.translation.is_none()
            && is_routine(kind)
            && is_guests(origin.port)
            && is_guests(route.to)
        {
            self.add_action(origin, *tuple, route.to);
        }
    }

    #[inline(never)]
    fn add_action(&mut self, origin: Origin, tuple: FiveTuple, to: PortId) -> Option<()> {
        let sent = if origin.port == PortId::UPLINK {
            None
        } else {
            Some(self.flows.find(&tuple, true, self.now)?)
        };
        let mut received = None;
        if to != PortId::UPLINK {
            // An endpoint that has sent nothing is probed with each packet.
            self.endpoints[to].mac?;
            received = self.flows.find(&tuple.reversed(), false, self.now);
            let is_settled = received.is_some()
                || !self.endpoints[to].is_tracked && self.listener(&tuple) == Some(to);
            is_settled.then_some(())?;
        }
        self.flows.add_action(&tuple, (origin.port, origin.vlan), to, [sent, received])
    }

    /// Starts to load the actions of a batch, and then their flows, so that the waits for memory overlap.
    #[inline(never)]
    pub(super) fn prefetch_batch(&mut self) {
        let flows = &self.flows;
        self.arrived.iter().filter_map(guess_tuple).for_each(|it| flows.actions.prefetch(&it));
        self.arrived.iter().filter_map(guess_tuple).for_each(|it| flows.prefetch(&it));
    }
}

/// A frame's 5-tuple if it is an ordinary one. Nothing is checked, since this only chooses what to prefetch.
#[inline(always)]
fn guess_tuple(frame: &[u8]) -> Option<FiveTuple> {
    let words: &[[u8; 4]; 6] = frame.get(IP_OFFSET..)?.as_chunks().0.first_chunk()?;
    let [_, _, [_, protocol, ..], source, destination, [a, b, c, d]] = *words;
    Some(FiveTuple {
        source: PackedIp::v4(source.into()),
        destination: PackedIp::v4(destination.into()),
        source_port: u16::from_be_bytes([a, b]),
        destination_port: u16::from_be_bytes([c, d]),
        protocol: Protocol(protocol),
    })
}

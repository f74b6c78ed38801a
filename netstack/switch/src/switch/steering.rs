//! Decides which worker routes a packet that the fast path has missed.
//!
//! A flow is in one worker's table, and that worker routes it in both directions. A connection that
//! an endpoint accepts is with the worker that has the endpoint's link, and any other flow is where a
//! hash of its ports says. But a NIC may put a packet on any queue, and groups and rules change while
//! connections last. So a packet whose flow is not here visits the other workers, the most likely
//! first. Only a SYN from the network goes straight to its worker.

use pinnace_dma::Packet;

use super::{Origin, PortId, Switch, dhcp, icmp_errors};
use crate::{
    DropReason, Protocol,
    packet::{
        FiveTuple, IP_OFFSET,
        ip::{Fragment, IpInfo},
        transport::{self, PacketKind},
    },
    worker::{Search, Task},
};

/// A frame that this worker is to route, or `None` if it has been handed over or held.
type Steered = Result<Option<Packet>, DropReason>;

impl Switch {
    /// Hands a packet to another worker, unless this one is to route it.
    #[inline(never)]
    pub(super) fn steer(&mut self, origin: Origin, frame: Packet, ip: &IpInfo) -> Steered {
        if let Some(fragment) = ip.fragment {
            return self.steer_fragment(origin, frame, ip, fragment);
        }
        let (tuple, kind) = transport::parse(ip, &frame[IP_OFFSET + ip.payload_start..])?;
        let tuple = match kind {
            PacketKind::IcmpError => icmp_errors::read_quote(&frame, ip)?.1.reversed(),
            _ if !kind.is_ordinary()
                || dhcp::is_dhcp(origin, &tuple)
                || self.is_multi_destination(ip.destination) =>
            {
                return self.steer_to_first_worker(origin, frame);
            }
            _ if self.answers_probe(origin.port, &tuple) => return Ok(Some(frame)),
            _ => tuple,
        };
        // The new connection may be for another member of the group, and so for another worker.
        if kind.is_syn()
            && origin.port == PortId::UPLINK
            && self.check_inbound_addresses(origin, ip.source, ip.destination).is_ok()
            && let Some(closed) = self.flows.find(&tuple.reversed(), false, self.now)
            && self.flows.get(closed).is_closed()
        {
            self.flows.remove(closed);
        }
        let search = self.search.map_or_else(|| self.begin_search(origin, &tuple, kind), Ok)?;
        self.continue_search(origin, frame, (&tuple, kind), search)
    }

    /// Hands a frame to the first worker, unless this is that worker.
    pub(super) fn steer_to_first_worker(&mut self, origin: Origin, frame: Packet) -> Steered {
        if self.worker.is_first() {
            return Ok(Some(frame));
        }
        self.hand_over(0, Task::Handle, origin, frame).map(|()| None)
    }

    /// Only a packet's first fragment has its ports. So the first worker collects the fragments, and
    /// sends each on the search that the first one has begun.
    fn steer_fragment(
        &mut self,
        origin: Origin,
        frame: Packet,
        ip: &IpInfo,
        fragment: Fragment,
    ) -> Steered {
        let tuple = |Search { ports: [source_port, destination_port], .. }| FiveTuple {
            source: ip.source,
            destination: ip.destination,
            source_port,
            destination_port,
            protocol: ip.protocol,
        };
        if let Some(search) = self.search {
            return self.continue_search(
                origin,
                frame,
                (&tuple(search), PacketKind::Other),
                search,
            );
        }
        let Some(frame) = self.steer_to_first_worker(origin, frame)? else { return Ok(None) };
        self.follow_first_fragment(
            origin,
            (frame, ip, fragment),
            |port| &mut port.unsteered_fragments,
            |switch, tuple, kind| switch.begin_search(origin, tuple, kind),
            |switch, frame, ip, search| {
                let here = switch.continue_search(
                    origin,
                    frame,
                    (&tuple(search), PacketKind::Other),
                    search,
                )?;
                here.zip(ip.fragment)
                    .map_or(Ok(()), |(frame, it)| switch.handle_fragment(origin, frame, ip, it))
            },
        )?;
        Ok(None)
    }

    /// Plans which workers a packet visits.
    fn begin_search(
        &self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<Search, DropReason> {
        let (is_inbound, here) = (origin.port == PortId::UPLINK, self.worker.index());
        let ports = [tuple.source_port, tuple.destination_port];
        let listener = if origin.is_bound {
            // The packet is on the wire already, so its flow must be there before the reply.
            return Ok(Search { likely: here, fallback: here, unasked: 0, ports });
        } else if is_inbound {
            self.check_inbound_addresses_for(origin, tuple, kind)?;
            self.listener(tuple)
        } else {
            let is_reply = self.is_remote(origin, tuple) && self.listens(origin.port, tuple);
            is_reply.then_some(origin.port)
        };
        let likely = listener.map_or(self.worker.by_ports(tuple), |it| self.worker_of(it));
        // The packet may answer a multicast, whose flow the first worker has.
        let may_answer_multicast = tuple.protocol == Protocol::UDP
            && self.local_vlan(tuple.destination).is_some()
            && self.listener(tuple).is_none();
        let fallback = if may_answer_multicast { 0 } else { likely };
        let unasked = if is_inbound && (kind.is_syn() || kind == PacketKind::EchoRequest) {
            1 << likely
        } else {
            u16::MAX >> (16 - self.worker.count())
        };
        Ok(Search { likely, fallback, unasked, ports })
    }

    /// Drops a packet from the uplink that no worker would route. An ICMP error is checked later,
    /// since its `tuple` is that of the packet which it quotes.
    fn check_inbound_addresses_for(
        &self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<(), DropReason> {
        match kind {
            PacketKind::IcmpError => Ok(()),
            _ => self.check_inbound_addresses(origin, tuple.source, tuple.destination),
        }
    }

    /// Whether a packet from an endpoint is for the uplink.
    fn is_remote(&self, origin: Origin, tuple: &FiveTuple) -> bool {
        tuple.destination != self.alias() && self.local_vlan(tuple.destination) != Some(origin.vlan)
    }

    /// Keeps a packet whose flow is here, and passes any other to the next worker of its search.
    fn continue_search(
        &mut self,
        origin: Origin,
        frame: Packet,
        (tuple, kind): (&FiveTuple, PacketKind),
        mut search: Search,
    ) -> Steered {
        let (here, is_outgoing) = (self.worker.index(), origin.port != PortId::UPLINK);
        let (flows, now) = (&mut self.flows, self.now);
        if let Some(handle) = flows.find(&tuple.reversed(), false, now) {
            if is_outgoing || !flows.get(handle).is_doubtful_for(kind) {
                return Ok(Some(frame));
            }
            search.fallback = here;
        } else if is_outgoing && flows.find_translated(origin.port, tuple, now).is_some() {
            return Ok(Some(frame));
        } else if is_outgoing && let Some(handle) = flows.find(tuple, true, now) {
            if handle.port == origin.port && flows.get(handle).inside.is_none() {
                return Ok(Some(frame));
            }
            // The packet clashes with that flow, unless another worker has translated it already.
            search.fallback = here;
        }
        search.unasked &= !(1 << here);
        let next = match search.unasked {
            0 => search.fallback,
            unasked if unasked & 1 << search.likely != 0 => search.likely,
            unasked => unasked.trailing_zeros().to_le_bytes()[0],
        };
        if next == here {
            return Ok(Some(frame));
        }
        self.hand_over(next, Task::Search(search), origin, frame).map(|()| None)
    }
}

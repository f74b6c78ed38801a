//! Broadcast and multicast: UDP for the endpoints that have claimed its port, and IGMP and MLD.

use alloc::vec::Vec;
use core::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use pinnace_discovery::membership::{Query, Version};
use pinnace_dma::{Mac, Packet};
use pinnace_wire::address::is_subnet_broadcast;

use super::{Origin, PortId, Switch};
use crate::{
    DropReason, Protocol,
    packet::{
        FiveTuple, PackedIp,
        ip::IpInfo,
        service,
        transport::{PacketKind, validate_for_host},
    },
};

/// The source of the switch's MLD queries, which must be a link-local address.
const QUERIER: PackedIp = PackedIp(0xfe80 << 112 | 0x70_696e_6e00);

fn with_any_destination(tuple: FiveTuple) -> FiveTuple {
    FiveTuple { destination: PackedIp(0), destination_port: 0, ..tuple }
}

impl Switch {
    /// Whether an address is multicast or broadcast, including the broadcast of a shared subnet.
    #[inline(always)]
    pub(super) fn is_multi_destination(&self, address: PackedIp) -> bool {
        let broadcasts = |net| is_subnet_broadcast(address.ip(), net);
        address.is_multi_destination()
            || address.0 & 3 == 3 && self.config.addresses.iter().any(broadcasts)
    }

    /// Copies a UDP multicast or broadcast to the uplink and to each endpoint with a matching rule.
    pub(super) fn handle_multicast(
        &mut self,
        origin: Origin,
        frame: Packet,
        ip: &IpInfo,
        tuple: &FiveTuple,
    ) -> Result<(), DropReason> {
        if tuple.protocol != Protocol::UDP {
            return Err(DropReason::Unsupported);
        } else if origin.port == PortId::UPLINK {
            self.check_remote_source(origin, tuple.source)?;
        } else if !self.endpoints[origin.port].has(tuple.source)
            || self.is_claimed_by_other(origin.port, tuple)
        {
            return Err(DropReason::Spoofed);
        } else {
            self.open_reply_flow(origin, tuple);
        }
        let claims =
            self.claims.on(service(Protocol::UDP, tuple.destination_port)).iter().filter(|claim| {
                let named = claim
                    .rule
                    .address
                    .map(PackedIp::from)
                    .filter(|&it| self.is_multi_destination(it));
                let wants = named.is_none_or(|it| it == tuple.destination)
                    && claim.rule.admits(|| tuple.source.ip(), tuple.source_port);
                wants && claim.port != origin.port && self.endpoints[claim.port].vlan == origin.vlan
            });
        let mut candidates: Vec<_> = claims
            .map(|claim| claim.port)
            .chain(Some(PortId::UPLINK).filter(|&it| it != origin.port))
            .collect();
        candidates.sort_unstable();
        candidates.dedup();
        let mut frame = frame;
        if self.host.is_some_and(|host| candidates.contains(&host)) {
            validate_for_host(&mut frame, ip)?;
        }
        self.deliver_copies(origin, candidates, &frame, tuple.destination.multicast_mac())
    }

    /// Opens a flow for the unicast replies to a multicast. Any host may reply, so the flow has a
    /// wildcard destination. Replies do not renew it.
    fn open_reply_flow(&mut self, origin: Origin, tuple: &FiveTuple) {
        let (from, wildcard) = (origin.port, with_any_destination(*tuple));
        let handle = self
            .flows
            .find(&wildcard, true, self.now)
            .or_else(|| self.flows.insert(from, &wildcard, &wildcard, false));
        if let Some(handle) = handle.filter(|it| it.port == from) {
            let flow = self.flows.get(handle);
            flow.observe(PacketKind::Udp, true, self.now);
            flow.is_bound = origin.is_bound;
        }
    }

    /// The endpoint that recently sent a multicast from the source address and port of `outside`.
    #[inline(never)]
    pub(super) fn multicast_sender(&mut self, outside: FiveTuple) -> Option<PortId> {
        let handle = self.flows.find(&with_any_destination(outside), false, self.now)?;
        Some(self.bound.filter(|_| self.flows.get(handle).is_bound).unwrap_or(handle.port))
    }

    /// Delivers a copy of a frame to each of `ports`.
    pub(super) fn deliver_copies(
        &mut self,
        origin: Origin,
        ports: Vec<PortId>,
        frame: &Packet,
        group: Mac,
    ) -> Result<(), DropReason> {
        for &port in &ports {
            let outcome = self.copy(frame).and_then(|mut copy| {
                *copy.offload_mut() = *frame.offload();
                self.deliver(origin, port, copy, Some(group))
            });
            self.count_drop(outcome);
        }
        if ports.is_empty() { Err(DropReason::Unsolicited) } else { Ok(()) }
    }

    /// Handles IGMP and MLD. An endpoint's report goes out unchanged. For any query from the
    /// uplink, the endpoints get a general query of the same version that the switch builds, so that they report again
    /// and snooping switches keep forwarding their groups.
    pub(super) fn handle_membership(
        &mut self,
        origin: Origin,
        frame: Packet,
        ip: &IpInfo,
        kind: PacketKind,
    ) -> Result<(), DropReason> {
        match (kind, origin.port) {
            _ if !ip.destination.is_multi_destination() || ip.hop_limit != 1 => {
                Err(DropReason::Malformed)
            }
            (PacketKind::GroupReport, PortId::UPLINK) => Err(DropReason::NotForUs),
            (PacketKind::GroupQuery, PortId::UPLINK) => {
                let (header, message) = ip.split(&frame)?;
                self.query(origin.vlan, ip.is_v6(), Query::parse(&header, message)?.version)
            }
            // An endpoint may have derived a link-local address from a MAC address of its own.
            (PacketKind::GroupReport, port)
                if self.endpoints[port].has(ip.source)
                    || ip.source.ip().is_unspecified()
                    || matches!(ip.source.ip(), IpAddr::V6(it) if it.is_unicast_link_local()) =>
            {
                self.deliver(origin, PortId::UPLINK, frame, Some(ip.destination.multicast_mac()))
            }
            _ => Err(DropReason::Spoofed),
        }
    }

    /// Sends a general query to every endpoint in a VLAN, subject to a rate limit.
    fn query(&mut self, vlan: u16, v6: bool, version: Version) -> Result<(), DropReason> {
        if !self.limits.queries[usize::from(v6)].allows(self.now, Duration::from_secs(1), 4) {
            return Err(DropReason::Unsolicited);
        }
        let source = if v6 { QUERIER.ip() } else { Ipv4Addr::UNSPECIFIED.into() };
        let ports: Vec<_> = self
            .endpoints
            .iter()
            .filter(|(_, it)| it.vlan == vlan && !it.is_private)
            .map(|(port, _)| port)
            .collect();
        ports.into_iter().try_for_each(|port| {
            self.send(port, vlan, Query::build_general(version, source, &self.pool))
        })
    }
}

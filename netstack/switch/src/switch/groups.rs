//! Broadcast and multicast: UDP for whoever has claimed its port, and group management.

use std::{net::Ipv4Addr, time::Duration};

use ipnet::IpNet;
use pinnace_dma::{Mac, Packet};

use super::{Origin, PortId, Switch, path::inspect};
use crate::{
    DropReason, Protocol,
    wire::{Address, Tuple, build::Envelope, ip::Ip, service, transport::Kind},
};

const ALL_HOSTS: Address = Address::v4(Ipv4Addr::new(224, 0, 0, 1));
pub(super) const ALL_NODES: Address = Address(0xff02 << 112 | 1);
/// A query comes from some router's link-local address.
const QUERIER: Address = Address(0xfe80 << 112 | 0x70_696e_6e00);
/// General queries of the newest versions, to be answered within a second.
const IGMP_QUERY: [u8; 12] = [0x11, 10, 0, 0, 0, 0, 0, 0, 2, 125, 0, 0];
const MLD_QUERY: [u8; 28] =
    [130, 0, 0, 0, 3, 0xe8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 125, 0, 0];

fn to_anybody(tuple: Tuple) -> Tuple {
    Tuple { destination: Address(0), destination_port: 0, ..tuple }
}

impl Switch {
    /// Whether an address names many machines. That includes a shared network's broadcast.
    #[inline(always)]
    pub(super) fn is_group(&self, address: Address) -> bool {
        let broadcasts = |net: &IpNet| matches!(net, IpNet::V4(net) if net.prefix_len() < 31 && Address::v4(net.broadcast()) == address);
        address.is_group() || address.0 & 3 == 3 && self.config.addresses.iter().any(broadcasts)
    }

    pub(super) fn multicast(
        &mut self,
        origin: Origin,
        frame: Packet,
        ip: &Ip,
        tuple: &Tuple,
    ) -> Result<(), DropReason> {
        if tuple.protocol != Protocol::UDP {
            return Err(DropReason::Unsupported);
        } else if origin.port == PortId::UPLINK {
            self.check_stranger(origin, tuple.source)?;
        } else if !self.endpoints[origin.port].has(tuple.source)
            || self.is_anothers(origin.port, tuple)
        {
            return Err(DropReason::Spoofed);
        } else {
            self.expect_answers(origin.port, tuple);
        }
        let claims =
            self.claims.on(service(Protocol::UDP, tuple.destination_port)).iter().filter(|claim| {
                let named = claim.rule.address.map(Address::from).filter(|&it| self.is_group(it));
                let wants = named.is_none_or(|it| it == tuple.destination)
                    && claim.rule.admits(|| tuple.source.ip(), tuple.source_port);
                wants && claim.port != origin.port && self.endpoints[claim.port].vlan == origin.vlan
            });
        let mut takers: Vec<_> = claims
            .map(|claim| claim.port)
            .chain(Some(PortId::UPLINK).filter(|&it| it != origin.port))
            .collect();
        takers.sort_unstable();
        takers.dedup();
        let mut frame = frame;
        if self.host.is_some_and(|host| takers.contains(&host)) {
            inspect(&mut frame, ip)?;
        }
        self.pass_to_each(origin, takers, &frame, tuple.destination.group_mac())
    }

    /// Anybody may answer a call to a group, so its flow has no other end. Answers do not renew it.
    fn expect_answers(&mut self, from: PortId, tuple: &Tuple) {
        let ends = to_anybody(*tuple);
        let handle = self
            .flows
            .find(&ends, true, self.now)
            .or_else(|| self.flows.insert(from, &ends, &ends, false));
        if let Some(handle) = handle.filter(|it| it.port == from) {
            self.flows.get(handle).see(Kind::Udp, true, self.now);
        }
    }

    /// The endpoint that has lately called a group from the source of `outside`.
    #[inline(never)]
    pub(super) fn caller(&mut self, outside: Tuple) -> Option<PortId> {
        self.flows.find(&to_anybody(outside), false, self.now).map(|it| it.port)
    }

    pub(super) fn pass_to_each(
        &mut self,
        origin: Origin,
        ports: Vec<PortId>,
        frame: &Packet,
        group: Mac,
    ) -> Result<(), DropReason> {
        for &port in &ports {
            let outcome = self.copy(frame).and_then(|mut copy| {
                *copy.offload_mut() = *frame.offload();
                self.pass(origin, port, copy, Some(group))
            });
            self.note(outcome);
        }
        if ports.is_empty() { Err(DropReason::Unsolicited) } else { Ok(()) }
    }

    /// Reports go out as they are. For any query that comes in, the endpoints get a
    /// general one of the switch's own, so that switches which snoop keep sending.
    pub(super) fn membership(
        &mut self,
        origin: Origin,
        frame: Packet,
        ip: &Ip,
        kind: Kind,
    ) -> Result<(), DropReason> {
        match (kind, origin.port) {
            _ if !ip.destination.is_group() || ip.hop_limit != 1 => Err(DropReason::Malformed),
            (Kind::GroupReport, PortId::UPLINK) => Err(DropReason::NotForUs),
            (Kind::GroupQuery, PortId::UPLINK) => self.query(origin.vlan, ip.is_v6()),
            (Kind::GroupReport, port)
                if self.endpoints[port].has(ip.source)
                    || ip.source.ip().is_unspecified()
                    || ip.source == self.link_local() =>
            {
                self.pass(origin, PortId::UPLINK, frame, Some(ip.destination.group_mac()))
            }
            _ => Err(DropReason::Spoofed),
        }
    }

    fn query(&mut self, vlan: u16, v6: bool) -> Result<(), DropReason> {
        if !self.limits.queries[usize::from(v6)].allows(self.now, Duration::from_secs(1), 4) {
            return Err(DropReason::Unsolicited);
        }
        let (source, destination, protocol, query) = match v6 {
            true => (QUERIER, ALL_NODES, Protocol::ICMP, &MLD_QUERY[..]),
            false => {
                (Address::v4(Ipv4Addr::UNSPECIFIED), ALL_HOSTS, Protocol::IGMP, &IGMP_QUERY[..])
            }
        };
        let ports: Vec<_> =
            self.endpoints.iter().filter(|(_, it)| it.vlan == vlan).map(|(port, _)| port).collect();
        ports.into_iter().try_for_each(|port| {
            let frame = Envelope { source, destination, protocol, hop_limit: 1 }.around(
                &self.pool,
                query,
                &[],
            )?;
            self.emit(port, vlan, destination.group_mac(), frame)
        })
    }
}

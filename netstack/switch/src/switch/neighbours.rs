//! ARP and neighbour discovery. The switch forwards no such frame: it parses each, and builds its
//! own. So the network sees one MAC address, and the host's kernel parses no remote ARP or
//! discovery message.

use alloc::vec::Vec;
use core::{net::Ipv4Addr, time::Duration};

use pinnace_dma::{Mac, Packet};
use pinnace_wire::address::stand_in_router;
use smoltcp::wire::{ArpOperation, ArpPacket, ArpRepr};

use super::{INNER_MAC, Origin, PortId, Switch, multicast::ALL_NODES};
use crate::{
    DropReason, Protocol,
    endpoint::NeighbourQuery,
    packet::{
        ARP, PackedIp,
        build::{self, IpBuilder},
        ip::IpInfo,
    },
};

const MAX_QUERIES: usize = 4096;
const UNANSWERED_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an endpoint is told of changes to a neighbour's MAC address, as in a router failover.
const RESOLVED_TIMEOUT: Duration = Duration::from_secs(7200);

const ARP_REQUEST: u8 = 1;
const ARP_REPLY: u8 = 2;

const SOLICITED_NODES: u128 = 0xff02 << 112 | 0x1_ff00_0000;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
pub(super) const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;
const IS_ROUTER: u8 = 0x80;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;

/// An IP address and its MAC address.
#[derive(Clone, Copy)]
struct Neighbour {
    address: PackedIp,
    mac: Mac,
}

impl Switch {
    pub(super) fn handle_arp(&mut self, origin: Origin, bytes: &[u8]) -> Result<(), DropReason> {
        let ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr,
            source_protocol_addr,
            target_protocol_addr,
            ..
        } = ArpRepr::parse(&ArpPacket::new_checked(bytes)?)?
        else {
            return Err(DropReason::Unsupported);
        };
        let sender = Neighbour {
            address: PackedIp::v4(source_protocol_addr),
            mac: Mac(source_hardware_addr.0),
        };
        let target = PackedIp::v4(target_protocol_addr);
        match operation {
            _ if sender.mac.is_multicast() => Err(DropReason::Malformed),
            ArpOperation::Request => {
                let resolved = origin.port == PortId::UPLINK
                    && self.handle_advertisement(origin, sender, 0).is_ok();
                self.handle_request(origin, sender, target)
                    .or_else(|why| if resolved { Ok(()) } else { Err(why) })
            }
            ArpOperation::Reply => self.handle_advertisement(origin, sender, 0),
            ArpOperation::Unknown(_) => Err(DropReason::Unsupported),
        }
    }

    /// Handles an IPv6 neighbour solicitation or advertisement.
    pub(super) fn handle_discovery(
        &mut self,
        origin: Origin,
        ip: &IpInfo,
        message: &[u8],
    ) -> Result<(), DropReason> {
        let (&[kind, code, _, _, flags, _, _, _, ref target @ ..], options) =
            message.split_first_chunk::<24>().ok_or(DropReason::Malformed)?;
        let target = PackedIp(u128::from_be_bytes(*target));
        let wanted = if kind == SOLICITATION { SOURCE_OPTION } else { TARGET_OPTION };
        let mac = link_address(options, wanted)?.unwrap_or(origin.mac);
        if ip.hop_limit != u8::MAX || code != 0 || target.is_v4() || mac.is_multicast() {
            Err(DropReason::Malformed)
        } else if kind == SOLICITATION {
            self.handle_request(origin, Neighbour { address: ip.source, mac }, target)
        } else {
            self.handle_advertisement(origin, Neighbour { address: target, mac }, flags & IS_ROUTER)
        }
    }

    /// Handles an ARP request or a neighbour solicitation for `target`. The switch answers for
    /// local addresses, and asks the uplink for any other that an endpoint wants.
    fn handle_request(
        &mut self,
        origin: Origin,
        requester: Neighbour,
        target: PackedIp,
    ) -> Result<(), DropReason> {
        let is_local = self.local_vlan(target) == Some(origin.vlan);
        if origin.port == PortId::UPLINK {
            // An address probe is answered too, so that its sender does not take the address.
            return if !is_local {
                Err(DropReason::NotForUs)
            } else if self.local_vlan(requester.address) == Some(origin.vlan) {
                Err(DropReason::BadSource)
            } else {
                self.send_advertisement(
                    origin.port,
                    origin.vlan,
                    requester,
                    Neighbour { address: target, mac: self.config.mac },
                    0,
                )
            };
        }
        let (alias, link_local, known_as) = (self.alias(), self.link_local(), target);
        let real = self.real_router(target).unwrap_or(target);
        let endpoint = &mut self.endpoints[origin.port];
        // An endpoint's announcements and probes are ignored, since the switch sends its own.
        if endpoint.has(target)
            || target == requester.address
            || !requester.address.is_unicast() && target != alias
        {
            return Ok(());
        } else if is_local || target == alias {
            return self.send_advertisement(
                origin.port,
                origin.vlan,
                requester,
                Neighbour { address: target, mac: INNER_MAC },
                0,
            );
        }
        let target = real;
        let source = match endpoint.addresses.iter().find(|it| it.is_v4() == target.is_v4()) {
            _ if endpoint.has(requester.address) => requester.address,
            // The source may be a link-local address that the endpoint derived from its own MAC
            // address.
            Some(&own) if !target.is_v4() => own,
            None if !target.is_v4() && origin.vlan == self.config.vlan => link_local,
            _ => return Err(DropReason::Spoofed),
        };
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
                from: requester.address,
                known_as,
                resolved: None,
                until: self.now + UNANSWERED_TIMEOUT,
            },
        );
        self.send_request(PortId::UPLINK, origin.vlan, source, target)
    }

    /// The real gateway, if `target` is a [stand-in](stand_in_router) for one.
    fn real_router(&self, target: PackedIp) -> Option<PackedIp> {
        self.config
            .addresses
            .iter()
            .filter_map(|&net| stand_in_router(net))
            .find(|(_, it)| *it == target.ip())?;
        self.config
            .gateways
            .iter()
            .map(|&it| PackedIp::from(it))
            .find(|it| it.is_v4() == target.is_v4())
    }

    /// Handles a neighbour's MAC address, and passes it to the endpoints that have asked for it.
    fn handle_advertisement(
        &mut self,
        origin: Origin,
        neighbour: Neighbour,
        router: u8,
    ) -> Result<(), DropReason> {
        if origin.port != PortId::UPLINK {
            // An endpoint's reply only serves to show its MAC address, which is already recorded.
            return Ok(());
        }
        self.check_remote_source(origin, neighbour.address)?;
        let mut requesters = Vec::new();
        for (number, endpoint) in (0..).zip(&mut self.endpoints.0) {
            if let Some(endpoint) = endpoint.as_mut().filter(|it| it.vlan == origin.vlan)
                && let Some(query) = endpoint.queries.get_mut(&neighbour.address)
                && query.resolved.replace(neighbour.mac) != Some(neighbour.mac)
            {
                query.until = self.now + RESOLVED_TIMEOUT;
                requesters.push((
                    PortId(number),
                    Neighbour { address: query.from, mac: endpoint.mac.unwrap_or(Mac::BROADCAST) },
                    Neighbour { address: query.known_as, ..neighbour },
                ));
            }
        }
        if requesters.is_empty() {
            return Err(DropReason::Unsolicited);
        }
        requesters.into_iter().try_for_each(|(port, requester, neighbour)| {
            self.send_advertisement(port, origin.vlan, requester, neighbour, router)
        })
    }

    /// Sends an ARP request or a neighbour solicitation for `target`.
    fn send_request(
        &mut self,
        to: PortId,
        vlan: u16,
        source: PackedIp,
        target: PackedIp,
    ) -> Result<(), DropReason> {
        let sender = Neighbour { address: source, mac: self.config.mac };
        if target.is_v4() {
            let frame = self.arp_frame(
                ARP_REQUEST,
                sender,
                Neighbour { address: target, mac: Mac([0; 6]) },
            )?;
            return self.emit(to, vlan, Mac::BROADCAST, frame);
        }
        let group = PackedIp(SOLICITED_NODES | target.0 & 0xff_ffff);
        let frame = self.discovery_frame(
            [SOLICITATION, 0, SOURCE_OPTION],
            source,
            group,
            Neighbour { address: target, ..sender },
        )?;
        self.emit(to, vlan, group.multicast_mac(), frame)
    }

    /// Sends `requester` an ARP reply or a neighbour advertisement. `router` is the router flag.
    fn send_advertisement(
        &mut self,
        to: PortId,
        vlan: u16,
        requester: Neighbour,
        answer: Neighbour,
        router: u8,
    ) -> Result<(), DropReason> {
        let (mac, frame) = if answer.address.is_v4() {
            (requester.mac, self.arp_frame(ARP_REPLY, answer, requester)?)
        } else {
            let (mac, destination, flags) = match requester.address.is_unicast() {
                true => (requester.mac, requester.address, router | SOLICITED | OVERRIDE),
                false => (ALL_NODES.multicast_mac(), ALL_NODES, OVERRIDE),
            };
            (
                mac,
                self.discovery_frame(
                    [ADVERTISEMENT, flags, TARGET_OPTION],
                    answer.address,
                    destination,
                    answer,
                )?,
            )
        };
        self.emit(to, vlan, mac, frame)
    }

    /// Announces every local address on the uplink. Call this when the link is up again.
    pub fn announce_all(&mut self) {
        self.local.clone().into_iter().for_each(|(address, vlan)| self.announce(address, vlan));
    }

    /// Sends a gratuitous ARP or an unsolicited neighbour advertisement on the uplink.
    pub(super) fn announce(&mut self, address: PackedIp, vlan: u16) {
        let everyone = Neighbour { address: PackedIp(0), mac: Mac::BROADCAST };
        let outcome = match address.is_v4() {
            true => self.send_request(PortId::UPLINK, vlan, address, address),
            false => self.send_advertisement(
                PortId::UPLINK,
                vlan,
                everyone,
                Neighbour { address, mac: self.config.mac },
                0,
            ),
        };
        self.count_drop(outcome);
    }

    /// Sends an ARP probe to an endpoint that has sent nothing yet, to learn its MAC address.
    pub(super) fn probe(&mut self, port: PortId) {
        let Some(&address) = self.endpoints[port].addresses.iter().find(|it| it.is_v4()) else {
            return;
        };
        let sender = Neighbour { address: PackedIp::v4(Ipv4Addr::UNSPECIFIED), mac: INNER_MAC };
        let frame = self.arp_frame(ARP_REQUEST, sender, Neighbour { address, mac: Mac([0; 6]) });
        let outcome = frame.and_then(|frame| self.emit(port, 0, Mac::BROADCAST, frame));
        self.count_drop(outcome);
    }

    fn arp_frame(
        &self,
        operation: u8,
        sender: Neighbour,
        target: Neighbour,
    ) -> Result<Packet, DropReason> {
        let [from, to] = [sender, target].map(|it| it.address.0.to_be_bytes());
        build::frame(
            &self.pool,
            ARP,
            &[
                &[0, 1, 8, 0, 6, 4, 0, operation],
                &sender.mac.0,
                &from[12..],
                &target.mac.0,
                &to[12..],
            ],
        )
    }

    fn discovery_frame(
        &self,
        [kind, flags, option]: [u8; 3],
        source: PackedIp,
        destination: PackedIp,
        about: Neighbour,
    ) -> Result<Packet, DropReason> {
        let body = [&about.address.0.to_be_bytes()[..], &[option, 1], &about.mac.0].concat();
        IpBuilder { source, destination, protocol: Protocol::ICMP, hop_limit: u8::MAX }.build(
            &self.pool,
            &[kind, 0, 0, 0, flags, 0, 0, 0],
            &body,
        )
    }
}

/// Validates neighbour discovery options, and returns the MAC address in the option of type
/// `wanted`.
pub(super) fn link_address(mut options: &[u8], wanted: u8) -> Result<Option<Mac>, DropReason> {
    let mut found = None;
    while let &[kind, units, ..] = options {
        let (option, rest) = options
            .split_at_checked(8 * usize::from(units))
            .filter(|_| units > 0)
            .ok_or(DropReason::Malformed)?;
        found = found.or(option[2..].try_into().ok().filter(|_| kind == wanted).map(Mac));
        options = rest;
    }
    if options.is_empty() { Ok(found) } else { Err(DropReason::Malformed) }
}

//! ARP and neighbour discovery. No such frame passes through: the switch reads what each
//! says, and makes its own. So the wire sees one station, and the kernel no stranger's frame.

use std::{net::Ipv4Addr, time::Duration};

use pinnace_dma::{Mac, Packet};
use pinnace_wire::address::stand_in_router;
use smoltcp::wire::{ArpOperation, ArpPacket, ArpRepr};

use super::{INNER_MAC, Origin, PortId, Switch, groups::ALL_NODES};
use crate::{
    DropReason, Protocol,
    endpoint::Asked,
    wire::{
        ARP, Address,
        build::{self, Envelope},
        ip::Ip,
    },
};

const MAX_ASKED: usize = 4096;
const UNANSWERED: Duration = Duration::from_secs(5);
/// For so long an endpoint hears of a neighbour's new address, as when routers fail over.
const REMEMBERED: Duration = Duration::from_secs(7200);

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

/// An address, and the station that has it.
#[derive(Clone, Copy)]
struct Station {
    address: Address,
    mac: Mac,
}

impl Switch {
    pub(super) fn arp(&mut self, origin: Origin, bytes: &[u8]) -> Result<(), DropReason> {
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
        let sender = Station {
            address: Address::v4(source_protocol_addr),
            mac: Mac(source_hardware_addr.0),
        };
        let target = Address::v4(target_protocol_addr);
        match operation {
            _ if sender.mac.is_multicast() => Err(DropReason::Malformed),
            ArpOperation::Request => {
                let told = origin.port == PortId::UPLINK && self.hear(origin, sender, 0).is_ok();
                self.question(origin, sender, target)
                    .or_else(|why| if told { Ok(()) } else { Err(why) })
            }
            ArpOperation::Reply => self.hear(origin, sender, 0),
            ArpOperation::Unknown(_) => Err(DropReason::Unsupported),
        }
    }

    pub(super) fn discovery(
        &mut self,
        origin: Origin,
        ip: &Ip,
        message: &[u8],
    ) -> Result<(), DropReason> {
        let (&[kind, code, _, _, flags, _, _, _, ref target @ ..], options) =
            message.split_first_chunk::<24>().ok_or(DropReason::Malformed)?;
        let target = Address(u128::from_be_bytes(*target));
        let wanted = if kind == SOLICITATION { SOURCE_OPTION } else { TARGET_OPTION };
        let mac = link_address(options, wanted)?.unwrap_or(origin.mac);
        if ip.hop_limit != u8::MAX || code != 0 || target.is_v4() || mac.is_multicast() {
            Err(DropReason::Malformed)
        } else if kind == SOLICITATION {
            self.question(origin, Station { address: ip.source, mac }, target)
        } else {
            self.hear(origin, Station { address: target, mac }, flags & IS_ROUTER)
        }
    }

    /// Somebody asks who has `target`.
    fn question(
        &mut self,
        origin: Origin,
        asker: Station,
        target: Address,
    ) -> Result<(), DropReason> {
        let is_local = self.local_vlan(target) == Some(origin.vlan);
        if origin.port == PortId::UPLINK {
            // A probe has no source, and is answered so that the prober leaves the address alone.
            return if !is_local {
                Err(DropReason::NotForUs)
            } else if self.local_vlan(asker.address) == Some(origin.vlan) {
                Err(DropReason::BadSource)
            } else {
                self.tell(
                    origin.port,
                    origin.vlan,
                    asker,
                    Station { address: target, mac: self.config.mac },
                    0,
                )
            };
        }
        let (alias, link_local, known_as) = (self.alias(), self.link_local(), target);
        let real = self.stood_in_for(target).unwrap_or(target);
        let endpoint = &mut self.endpoints[origin.port];
        // It announces or probes an address, which is the switch's business.
        if endpoint.has(target)
            || target == asker.address
            || !asker.address.is_unicast() && target != alias
        {
            return Ok(());
        } else if is_local || target == alias {
            return self.tell(
                origin.port,
                origin.vlan,
                asker,
                Station { address: target, mac: INNER_MAC },
                0,
            );
        }
        let target = real;
        let source = match endpoint.addresses.iter().find(|it| it.is_v4() == target.is_v4()) {
            _ if endpoint.has(asker.address) => asker.address,
            // An endpoint with an Ethernet address of its own has a link-local one to match.
            Some(&own) if !target.is_v4() => own,
            None if !target.is_v4() && origin.vlan == self.config.vlan => link_local,
            _ => return Err(DropReason::Spoofed),
        };
        if endpoint.asked.len() >= MAX_ASKED && !endpoint.asked.contains_key(&target) {
            // One that has been answered makes way, and will be asked for again if it is needed.
            let known = endpoint
                .asked
                .iter()
                .take(64)
                .find(|(_, it)| it.told.is_some())
                .map(|(&address, _)| address);
            endpoint.asked.remove(&known.ok_or(DropReason::NeighboursFull)?);
        }
        endpoint.asked.insert(
            target,
            Asked { from: asker.address, known_as, told: None, until: self.now + UNANSWERED },
        );
        self.ask(PortId::UPLINK, origin.vlan, source, target)
    }

    /// The router that an address [stands in](stand_in_router) for.
    fn stood_in_for(&self, target: Address) -> Option<Address> {
        self.config
            .addresses
            .iter()
            .filter_map(|&net| stand_in_router(net))
            .find(|(_, it)| *it == target.ip())?;
        self.config
            .gateways
            .iter()
            .map(|&it| Address::from(it))
            .find(|it| it.is_v4() == target.is_v4())
    }

    /// A station on the wire says where it is. Those who have asked are told.
    fn hear(&mut self, origin: Origin, station: Station, router: u8) -> Result<(), DropReason> {
        if origin.port != PortId::UPLINK {
            // It has shown its Ethernet address, which is all that is wanted of it.
            return Ok(());
        }
        self.check_stranger(origin, station.address)?;
        let mut askers = Vec::new();
        for (number, endpoint) in (0..).zip(&mut self.endpoints.0) {
            if let Some(endpoint) = endpoint.as_mut().filter(|it| it.vlan == origin.vlan)
                && let Some(asked) = endpoint.asked.get_mut(&station.address)
                && asked.told.replace(station.mac) != Some(station.mac)
            {
                asked.until = self.now + REMEMBERED;
                askers.push((
                    PortId(number),
                    Station { address: asked.from, mac: endpoint.mac.unwrap_or(Mac::BROADCAST) },
                    Station { address: asked.known_as, ..station },
                ));
            }
        }
        if askers.is_empty() {
            return Err(DropReason::Unsolicited);
        }
        askers.into_iter().try_for_each(|(port, asker, station)| {
            self.tell(port, origin.vlan, asker, station, router)
        })
    }

    fn ask(
        &mut self,
        to: PortId,
        vlan: u16,
        source: Address,
        target: Address,
    ) -> Result<(), DropReason> {
        let sender = Station { address: source, mac: self.config.mac };
        if target.is_v4() {
            let frame =
                self.arp_frame(ARP_REQUEST, sender, Station { address: target, mac: Mac([0; 6]) })?;
            return self.emit(to, vlan, Mac::BROADCAST, frame);
        }
        let group = Address(SOLICITED_NODES | target.0 & 0xff_ffff);
        let frame = self.discovery_frame(
            [SOLICITATION, 0, SOURCE_OPTION],
            source,
            group,
            Station { address: target, ..sender },
        )?;
        self.emit(to, vlan, group.group_mac(), frame)
    }

    fn tell(
        &mut self,
        to: PortId,
        vlan: u16,
        asker: Station,
        answer: Station,
        router: u8,
    ) -> Result<(), DropReason> {
        let (mac, frame) = if answer.address.is_v4() {
            (asker.mac, self.arp_frame(ARP_REPLY, answer, asker)?)
        } else {
            let (mac, destination, flags) = match asker.address.is_unicast() {
                true => (asker.mac, asker.address, router | SOLICITED | OVERRIDE),
                false => (ALL_NODES.group_mac(), ALL_NODES, OVERRIDE),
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

    /// Tells the wire that every address is here, as is needed when the link has come back.
    pub fn announce_all(&mut self) {
        self.local.clone().into_iter().for_each(|(address, vlan)| self.announce(address, vlan));
    }

    pub(super) fn announce(&mut self, address: Address, vlan: u16) {
        let nobody = Station { address: Address(0), mac: Mac::BROADCAST };
        let outcome = match address.is_v4() {
            true => self.ask(PortId::UPLINK, vlan, address, address),
            false => self.tell(
                PortId::UPLINK,
                vlan,
                nobody,
                Station { address, mac: self.config.mac },
                0,
            ),
        };
        self.note(outcome);
    }

    /// Asks an endpoint that has sent nothing yet for its Ethernet address.
    pub(super) fn probe(&mut self, port: PortId) {
        let Some(&address) = self.endpoints[port].addresses.iter().find(|it| it.is_v4()) else {
            return;
        };
        let sender = Station { address: Address::v4(Ipv4Addr::UNSPECIFIED), mac: INNER_MAC };
        let frame = self.arp_frame(ARP_REQUEST, sender, Station { address, mac: Mac([0; 6]) });
        let outcome = frame.and_then(|frame| self.emit(port, 0, Mac::BROADCAST, frame));
        self.note(outcome);
    }

    fn arp_frame(
        &self,
        operation: u8,
        sender: Station,
        target: Station,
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
        source: Address,
        destination: Address,
        about: Station,
    ) -> Result<Packet, DropReason> {
        let body = [&about.address.0.to_be_bytes()[..], &[option, 1], &about.mac.0].concat();
        Envelope { source, destination, protocol: Protocol::ICMP, hop_limit: u8::MAX }.around(
            &self.pool,
            &[kind, 0, 0, 0, flags, 0, 0, 0],
            &body,
        )
    }
}

/// Checks a list of options, and returns the Ethernet address in that of one kind.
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

//! The messages that map an IP address to a MAC address: ARP (RFC 826) for IPv4, and neighbour
//! solicitations and advertisements (RFC 4861, 7.1 and 7.2) for IPv6.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pinnace_dma::{Mac, Pool};
use pinnace_wire::{
    IpHeader,
    address::{ALL_NODES, is_unicast, solicited_node, unspecified_like},
    build_frame,
};
use smoltcp::wire::{ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetProtocol};

use crate::{
    Frame, Invalid, array_at,
    options::{self, Options, SOURCE_ADDRESS, TARGET_ADDRESS},
};

/// The ICMPv6 type of a neighbour solicitation.
pub const SOLICITATION: u8 = 135;
/// The ICMPv6 type of a neighbour advertisement.
pub const ADVERTISEMENT: u8 = 136;

const IS_ROUTER: u8 = 0x80;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const UNKNOWN: Mac = Mac([0; 6]);

/// A valid ARP or neighbour message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// An ARP request or a neighbour solicitation.
    Request(Request),
    /// An ARP reply or a neighbour advertisement.
    Advert(Advert),
}

/// Asks who has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// The sender's address. It is unspecified in a probe, and equals `target` in a gratuitous ARP.
    pub source: IpAddr,
    /// The sender's MAC address, if the message names it.
    pub mac: Option<Mac>,
    /// The address in question.
    pub target: IpAddr,
}

/// Says who has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advert {
    /// The sender's address.
    pub target: IpAddr,
    /// The sender's MAC address, if the message names it.
    pub mac: Option<Mac>,
    /// Whether the sender is an IPv6 router.
    pub is_router: bool,
    /// Whether this answers a request, and so shows that the sender can be reached.
    pub is_solicited: bool,
    /// Whether `mac` replaces a different one that is cached.
    pub overrides: bool,
}

impl Message {
    /// Parses the payload of an ARP frame.
    pub fn parse_arp(bytes: &[u8]) -> Result<Self, Invalid> {
        let Ok(ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr,
            source_protocol_addr,
            target_protocol_addr,
            ..
        }) = ArpPacket::new_checked(bytes).and_then(|packet| ArpRepr::parse(&packet))
        else {
            return Err(Invalid);
        };
        let mac = Some(Mac(source_hardware_addr.0)).filter(|it| !it.is_multicast());
        let (source, target) = (source_protocol_addr.into(), target_protocol_addr.into());
        match operation {
            _ if mac.is_none() => Err(Invalid),
            // Linux asks from a loopback address on behalf of a socket that is bound to one.
            ArpOperation::Request
                if is_unicast(source) || source.is_unspecified() || source.is_loopback() =>
            {
                Ok(Self::Request(Request { source, mac, target }))
            }
            ArpOperation::Reply if is_unicast(source) => Ok(Self::Advert(Advert {
                target: source,
                mac,
                is_router: false,
                is_solicited: source != target,
                overrides: true,
            })),
            _ => Err(Invalid),
        }
    }

    /// Parses an ICMPv6 message of type [`SOLICITATION`] or [`ADVERTISEMENT`].
    pub fn parse_v6(header: &IpHeader, message: &[u8]) -> Result<Self, Invalid> {
        let (fixed, options) = Options::split::<24>(header, message)?;
        let (flags, address) = (fixed[4], Ipv6Addr::from(array_at::<16>(fixed, 8)?));
        let (source, target) = (header.source, address.into());
        match fixed[0] {
            _ if !is_unicast(target) => Err(Invalid),
            SOLICITATION => {
                let mac = options.link_address(SOURCE_ADDRESS)?;
                let is_probe = source.is_unspecified()
                    && mac.is_none()
                    && header.destination == solicited_node(address);
                let request = Self::Request(Request { source, mac, target });
                if is_probe || is_unicast(source) { Ok(request) } else { Err(Invalid) }
            }
            ADVERTISEMENT if flags & SOLICITED == 0 || !header.destination.is_multicast() => {
                Ok(Self::Advert(Advert {
                    target,
                    mac: options.link_address(TARGET_ADDRESS)?,
                    is_router: flags & IS_ROUTER != 0,
                    is_solicited: flags & SOLICITED != 0,
                    overrides: flags & OVERRIDE != 0,
                }))
            }
            _ => Err(Invalid),
        }
    }
}

impl Request {
    /// A probe from `mac` for another user of `target`. It changes no cache.
    pub fn probe(target: IpAddr, mac: Mac) -> Self {
        Self { source: unspecified_like(target), mac: target.is_ipv4().then_some(mac), target }
    }

    /// Whether the sender has no address yet, and asks if `target` is free.
    pub fn is_probe(&self) -> bool {
        self.source.is_unspecified()
    }

    /// Builds the request, for the MAC address `to` or else for whoever has the target. Like every
    /// builder here, this returns `None` if `pool` is empty.
    pub fn build(&self, to: Option<Mac>, pool: &Pool) -> Option<Frame> {
        match (self.source, self.target) {
            (IpAddr::V4(source), IpAddr::V4(target)) => {
                let ends = [(source, self.mac?), (target, UNKNOWN)];
                arp(ArpOperation::Request, ends, to.unwrap_or(Mac::BROADCAST), pool)
            }
            (IpAddr::V6(_), IpAddr::V6(target)) => {
                let destination = if to.is_some() { self.target } else { solicited_node(target) };
                let (fixed, option) =
                    (fixed(SOLICITATION, 0, target), self.mac.map(|mac| (SOURCE_ADDRESS, mac)));
                options::build([self.source, destination], to, &fixed, option, pool)
            }
            _ => None,
        }
    }

    /// Builds the answer that the target is at `mac`. `from` is the source of the request's frame.
    /// A probe is answered too, so that its sender does not take the address.
    pub fn reply(&self, from: Mac, mac: Mac, is_router: bool, pool: &Pool) -> Option<Frame> {
        let to = self.mac.unwrap_or(from);
        match (self.source, self.target) {
            (IpAddr::V4(source), IpAddr::V4(target)) => {
                arp(ArpOperation::Reply, [(target, mac), (source, to)], to, pool)
            }
            _ if self.is_probe() => announcement(self.target, mac, pool),
            (IpAddr::V6(_), IpAddr::V6(target)) => {
                let flags = SOLICITED | OVERRIDE | if is_router { IS_ROUTER } else { 0 };
                let (fixed, option) = (fixed(ADVERTISEMENT, flags, target), (TARGET_ADDRESS, mac));
                options::build([self.target, self.source], Some(to), &fixed, Some(option), pool)
            }
            _ => None,
        }
    }
}

/// Builds a gratuitous ARP or an unsolicited advertisement, which corrects stale caches.
pub fn announcement(address: IpAddr, mac: Mac, pool: &Pool) -> Option<Frame> {
    let IpAddr::V6(target) = address else {
        return Request { source: address, mac: Some(mac), target: address }.build(None, pool);
    };
    let fixed = fixed(ADVERTISEMENT, OVERRIDE, target);
    options::build([address, ALL_NODES], None, &fixed, Some((TARGET_ADDRESS, mac)), pool)
}

/// The part of a solicitation or an advertisement that comes before its options.
fn fixed(kind: u8, flags: u8, target: Ipv6Addr) -> [u8; 24] {
    let mut bytes = [0; 24];
    (bytes[0], bytes[4]) = (kind, flags);
    bytes[8..].copy_from_slice(&target.octets());
    bytes
}

fn arp(
    operation: ArpOperation,
    [sender, target]: [(Ipv4Addr, Mac); 2],
    to: Mac,
    pool: &Pool,
) -> Option<Frame> {
    let mut bytes = [0; 28];
    ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: EthernetAddress(sender.1.0),
        source_protocol_addr: sender.0,
        target_hardware_addr: EthernetAddress(target.1.0),
        target_protocol_addr: target.0,
    }
    .emit(&mut ArpPacket::new_unchecked(&mut bytes[..]));
    Some(Frame { to, packet: build_frame(pool, EthernetProtocol::Arp.into(), &[&bytes])? })
}

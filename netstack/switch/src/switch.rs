//! The switch as a whole: frames and time go in, frames come out.
//!
//! An ordinary packet's path is inlined whole. Passing its headers between functions
//! through memory took a third of the time.

mod answers;
mod attach;
mod dhcp;
mod errors;
mod groups;
mod neighbours;
mod route;

use std::{net::Ipv6Addr, time::Duration};

use pinnace_dma::{Batch, Checksum, Link, LinkError, Mac, Packet, Pool};
use pinnace_time::Instant;
pub use route::Route;

use crate::{
    Config, DropReason, Drops, Protocol,
    claims::Claims,
    endpoint::Endpoints,
    flows::Flows,
    fragments::Fragments,
    outbox::Outbox,
    wire::{
        ARP, Address, ETHERNET, IPV4, IPV6, VLAN,
        ip::{Fragment, Ip},
        rewrite,
        transport::{self, Kind},
    },
};

/// The uplink and the endpoints.
pub const MAX_PORTS: usize = 256;
const BATCH: usize = 64;
/// What endpoints take the switch, and each other, to be.
const INNER_MAC: Mac = Mac([0x02, 0x70, 0x69, 0x6e, 0x6e, 0x00]);
/// How long the endpoints wait for an uplink that takes nothing.
const UPLINK_PATIENCE: Duration = Duration::from_millis(100);

/// A port of the switch. An endpoint's is its own until it is detached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortId(pub(crate) u16);

impl PortId {
    /// The way to the wire.
    pub const UPLINK: Self = Self(0);

    /// Its number, which is below 256.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// What the uplink and the endpoints have alike.
struct Port {
    outbox: Outbox,
    fragments: Fragments,
    frames_from: u64,
}

/// Sees a frame that has come in, or that the switch has made.
type Capture = Box<dyn FnMut(&[u8])>;

/// One uplink and its endpoints.
///
/// For each port in turn, call [`receive`](Self::receive), and then
/// [`transmit`](Self::transmit) for each port that [is due](Self::next_due).
pub struct Switch {
    config: Config,
    /// The shared addresses with the uplink's link-local one, which is the last.
    shared: Vec<Address>,
    /// Every address that leads here, with its VLAN, in order.
    local: Vec<(Address, u16)>,
    endpoints: Endpoints,
    host: Option<PortId>,
    ports: Vec<Port>,
    claims: Claims,
    flows: Flows,
    /// The ports that have been given frames.
    due: Vec<PortId>,
    arrived: Batch,
    pool: Pool,
    now: Instant,
    /// When the uplink last had nothing waiting, or took something.
    uplink_moved: Instant,
    limits: answers::Limits,
    drops: Drops,
    capture: Option<Capture>,
}

impl Switch {
    /// How often to call [`tick`](Self::tick).
    pub const TICK: Duration = Duration::from_secs(1);

    /// A switch with no endpoint.
    pub fn new(config: Config, now: Instant) -> Self {
        let link_local = pinnace_stack::link_local(config.mac);
        let others = config.addresses.iter().filter(|net| net.addr() != link_local.addr());
        let port =
            |_| Port { outbox: Outbox::new(), fragments: Fragments::default(), frames_from: 0 };
        let mut switch = Self {
            shared: others.chain([&link_local]).map(|net| net.addr().into()).collect(),
            local: Vec::new(),
            endpoints: Endpoints((0..MAX_PORTS).map(|_| None).collect()),
            host: None,
            ports: (0..MAX_PORTS).map(port).collect(),
            claims: Claims::new(),
            flows: Flows::new(&config.seed, config.max_flows),
            due: Vec::new(),
            arrived: Batch::new(BATCH),
            // The uplink's queue, and a batch on its way to another port.
            pool: Pool::new(1024, 2 * BATCH),
            now,
            uplink_moved: now,
            limits: answers::Limits::default(),
            drops: Drops::default(),
            capture: None,
            config,
        };
        switch.list_addresses();
        switch.announce_all();
        switch
    }

    /// Shows `capture` every frame that comes in by any port, and each that the switch makes.
    pub fn capture(&mut self, capture: impl FnMut(&[u8]) + 'static) {
        self.capture = Some(Box::new(capture));
    }

    /// Takes in one batch, and returns how many frames it had. While the uplink is behind
    /// it takes none from an endpoint, which then has to wait as it would for a card.
    pub fn receive(
        &mut self,
        from: PortId,
        link: &mut dyn Link,
        now: Instant,
    ) -> Result<usize, LinkError> {
        self.now = now;
        if from != PortId::UPLINK && self.is_held_back() {
            return Ok(0);
        }
        let outcome = link.receive(&self.pool, &mut self.arrived);
        let count = BATCH - self.arrived.room();
        self.ports[from.index()].frames_from += count as u64;
        while let Some(frame) = self.arrived.pop() {
            self.capture.iter_mut().for_each(|capture| capture(&frame));
            let outcome = self.frame(from, frame);
            self.note(outcome);
        }
        outcome.map(|()| count)
    }

    /// Whether frames wait for room in the uplink.
    #[inline]
    pub fn is_held_back(&self) -> bool {
        !self.ports[0].outbox.is_empty()
    }

    /// A port that has been given frames since it last transmitted.
    #[inline]
    pub fn next_due(&mut self) -> Option<PortId> {
        self.due.pop()
    }

    /// Sends a port's frames. What an endpoint has no room for is dropped, so that it can
    /// hold up no other. With no link, all of them are.
    pub fn transmit(&mut self, to: PortId, link: Option<&mut dyn Link>) -> Result<(), LinkError> {
        let outbox = &mut self.ports[to.index()].outbox;
        let sent = outbox.sent;
        let outcome = link.map_or(Ok(()), |link| outbox.flush(link, &self.pool, &mut self.drops));
        if to == PortId::UPLINK && (outbox.is_empty() || outbox.sent != sent) {
            self.uplink_moved = self.now;
        } else if !outbox.is_empty()
            && (to != PortId::UPLINK || self.now.since(self.uplink_moved) > UPLINK_PATIENCE)
        {
            (0..outbox.clear()).for_each(|_| self.drops.count(DropReason::QueueFull));
        }
        outcome
    }

    /// Lets flows, fragments and neighbours expire.
    pub fn tick(&mut self, now: Instant) {
        self.now = now;
        for (number, port) in (0..).zip(&mut self.ports) {
            port.fragments.expire(now);
            (0..std::mem::take(&mut port.fragments.lost))
                .for_each(|_| self.drops.count(DropReason::LoneFragment));
            if let Some(endpoint) = &mut self.endpoints.0[usize::from(number)] {
                endpoint.asked.retain(|_, asked| asked.until > now);
                self.flows.sweep(PortId(number), now);
            }
        }
    }

    /// What has been dropped, by reason.
    pub fn drops(&self) -> &Drops {
        &self.drops
    }

    /// The frames that came from a port, and those that it was given.
    pub fn frames(&self, port: PortId) -> [u64; 2] {
        [self.ports[port.index()].frames_from, self.ports[port.index()].outbox.sent]
    }

    #[inline]
    fn note(&mut self, outcome: Result<(), DropReason>) {
        if let Err(reason) = outcome {
            self.drops.count(reason);
        }
    }

    #[inline(always)]
    fn frame(&mut self, from: PortId, mut frame: Packet) -> Result<(), DropReason> {
        let tag = if from == PortId::UPLINK { rewrite::untag(&mut frame)? } else { 0 };
        let &[a, b, c, d, e, f, g, h, i, j, k, l, high, low] =
            frame.first_chunk().ok_or(DropReason::Malformed)?;
        let (destination, source) = (Mac([a, b, c, d, e, f]), Mac([g, h, i, j, k, l]));
        if source.is_multicast() {
            return Err(DropReason::Malformed);
        }
        let vlan = if from == PortId::UPLINK {
            if destination != self.config.mac && !destination.is_multicast() {
                return Err(DropReason::NotForUs);
            }
            tag
        } else {
            // An endpoint's word is not taken for a checksum.
            if frame.offload().checksum == Checksum::Verified {
                frame.offload_mut().checksum = Checksum::Unverified;
            }
            let endpoint = &mut self.endpoints[from];
            endpoint.mac = Some(source);
            endpoint.vlan
        };
        let origin = Origin { port: from, vlan, mac: source };
        match u16::from_be_bytes([high, low]) {
            ethertype @ (IPV4 | IPV6) => self.packet(origin, frame, ethertype == IPV6),
            ARP => self.arp(origin, &frame[ETHERNET..]),
            VLAN => Err(DropReason::WrongVlan),
            _ => Err(DropReason::Unsupported),
        }
    }

    #[inline(always)]
    fn packet(&mut self, origin: Origin, mut frame: Packet, v6: bool) -> Result<(), DropReason> {
        let ip = Ip::parse(&frame[ETHERNET..], v6)?;
        let mut offload = *frame.offload();
        let payload =
            frame.get(ETHERNET + ip.payload..ETHERNET + ip.end).ok_or(DropReason::Malformed)?;
        transport::check_offload(&ip, payload, &mut offload)?;
        *frame.offload_mut() = offload;
        frame.truncate(ETHERNET + ip.end);
        if let Some(fragment) = ip.fragment {
            return self.fragment(origin, frame, &ip, fragment);
        }
        let (tuple, kind) = transport::parse(&ip, &frame[ETHERNET + ip.payload..])?;
        match kind {
            Kind::GroupQuery | Kind::GroupReport => {
                return self.membership(origin, frame, &ip, kind);
            }
            _ if ip.router_alert => return Err(DropReason::Unsupported),
            Kind::Neighbour => return self.discovery(origin, &ip, &frame[ETHERNET + ip.payload..]),
            Kind::RouterSolicitation | Kind::RouterAdvertisement => {
                return self.routers(origin, &frame, &ip, kind);
            }
            Kind::Error => return self.icmp_error(origin, frame, &ip),
            Kind::Udp if dhcp::is_dhcp(origin, &tuple) => return self.dhcp(origin, frame, &ip),
            _ if self.is_group(ip.destination) => {
                return self.multicast(origin, frame, &ip, &tuple);
            }
            _ => {}
        }
        match self.route(origin, &tuple, kind) {
            Ok(route) => self.forward(origin, frame, &ip, &route),
            Err(DropReason::Unsolicited) => self.unwanted(origin, &frame, &ip, &tuple, kind),
            Err(reason) => Err(reason),
        }
    }

    fn fragment(
        &mut self,
        origin: Origin,
        frame: Packet,
        ip: &Ip,
        fragment: Fragment,
    ) -> Result<(), DropReason> {
        // The table is lent out, so that routing can use the rest.
        let mut fragments = std::mem::take(&mut self.ports[origin.port.index()].fragments);
        let datagram = fragments.admit(ip, fragment, self.now);
        if datagram.route.is_none() && fragment.offset == 0 {
            let header = transport::parse(ip, &frame[ETHERNET + ip.payload..]).ok().filter(
                |(tuple, kind)| {
                    let plain = matches!(
                        kind,
                        Kind::Tcp { .. }
                            | Kind::Udp
                            | Kind::EchoRequest
                            | Kind::EchoReply
                            | Kind::Other
                    );
                    plain
                        && !dhcp::is_dhcp(origin, tuple)
                        && !ip.router_alert
                        && !self.is_group(ip.destination)
                },
            );
            let header = header.ok_or(DropReason::BadFragment);
            datagram.route =
                Some(header.and_then(|(tuple, kind)| self.route(origin, &tuple, kind)));
        }
        let outcome = match datagram.route {
            None => {
                datagram.held.push(frame.to_vec());
                Ok(())
            }
            Some(route) => {
                let outcome = route.and_then(|route| self.forward(origin, frame, ip, &route));
                for held in datagram.held.drain(..) {
                    let outcome = route.and_then(|route| {
                        self.forward(
                            origin,
                            self.copy(&held)?,
                            &Ip::parse(&held[ETHERNET..], ip.is_v6())?,
                            &route,
                        )
                    });
                    self.note(outcome);
                }
                outcome
            }
        };
        self.ports[origin.port.index()].fragments = fragments;
        outcome
    }

    fn copy(&self, bytes: &[u8]) -> Result<Packet, DropReason> {
        let mut copy = self.pool.take(bytes.len()).ok_or(DropReason::NoBuffer)?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    #[inline(always)]
    fn forward(
        &mut self,
        origin: Origin,
        mut frame: Packet,
        ip: &Ip,
        route: &Route,
    ) -> Result<(), DropReason> {
        if Some(route.to) == self.host {
            inspect(&mut frame, ip)?;
        }
        if let Some((old, new)) = &route.translation {
            let partial = matches!(frame.offload().checksum, Checksum::Partial { .. });
            rewrite::translate(&mut frame[ETHERNET..], ip, old, new, partial);
        }
        if self.endpoint_mac(route.to) == Some(Mac::BROADCAST) {
            self.probe(route.to);
        }
        self.pass(origin, route.to, frame, None)
    }

    /// Passes a frame on, to a `group` of stations or to one.
    #[inline(always)]
    fn pass(
        &mut self,
        origin: Origin,
        to: PortId,
        mut frame: Packet,
        group: Option<Mac>,
    ) -> Result<(), DropReason> {
        // An endpoint has picked its next hop on the wire itself.
        if let Some(mac) = group.or_else(|| self.endpoint_mac(to)) {
            frame[..6].copy_from_slice(&mac.0);
        }
        let source = if origin.port == PortId::UPLINK { origin.mac } else { INNER_MAC };
        self.enqueue(to, origin.vlan, source, frame)
    }

    /// An endpoint that has never sent anything is reached by broadcast.
    #[inline]
    fn endpoint_mac(&self, port: PortId) -> Option<Mac> {
        self.endpoints.0[port.index()].as_ref().map(|it| it.mac.unwrap_or(Mac::BROADCAST))
    }

    /// Sends a frame of the switch's own making.
    fn emit(
        &mut self,
        to: PortId,
        vlan: u16,
        destination: Mac,
        mut frame: Packet,
    ) -> Result<(), DropReason> {
        frame[..6].copy_from_slice(&destination.0);
        frame[6..12]
            .copy_from_slice(&if to == PortId::UPLINK { self.config.mac } else { INNER_MAC }.0);
        self.capture.iter_mut().for_each(|capture| capture(&frame));
        self.enqueue(to, vlan, INNER_MAC, frame)
    }

    #[inline(always)]
    fn enqueue(
        &mut self,
        to: PortId,
        vlan: u16,
        source: Mac,
        mut frame: Packet,
    ) -> Result<(), DropReason> {
        let uplink = to == PortId::UPLINK;
        frame[6..12].copy_from_slice(&if uplink { self.config.mac } else { source }.0);
        if uplink && vlan != 0 {
            rewrite::tag(&mut frame, vlan);
        }
        let outbox = &mut self.ports[to.index()].outbox;
        if outbox.is_empty() {
            self.due.push(to);
        }
        if outbox.waiting.push(frame) { Ok(()) } else { Err(DropReason::QueueFull) }
    }

    /// The VLAN of an address that leads here.
    #[inline(always)]
    fn local_vlan(&self, address: Address) -> Option<u16> {
        // Most switches have a handful, and for those a scan is quicker.
        let near = if self.local.len() > 8 {
            self.local.partition_point(|&(it, _)| it < address)
        } else {
            0
        };
        self.local[near..].iter().take(8).find(|&&(it, _)| it == address).map(|&(_, vlan)| vlan)
    }

    fn link_local(&self) -> Address {
        self.shared.last().copied().unwrap_or(Address(Ipv6Addr::UNSPECIFIED.to_bits()))
    }
}

/// Where a frame came from.
#[derive(Clone, Copy)]
struct Origin {
    port: PortId,
    vlan: u16,
    mac: Mac,
}

/// The checks that only the host's kernel is spared: other stacks make their own in safe code.
fn inspect(frame: &mut Packet, ip: &Ip) -> Result<(), DropReason> {
    let payload = &frame[ETHERNET + ip.payload..];
    if ip.protocol == Protocol::TCP && ip.fragment.is_none_or(|it| it.offset == 0) {
        transport::check_options(payload)?;
    }
    if ip.protocol.has_ports()
        && ip.fragment.is_none()
        && frame.offload().checksum == Checksum::Unverified
    {
        transport::verify(ip, payload)?;
        frame.offload_mut().checksum = Checksum::Verified;
    }
    Ok(())
}

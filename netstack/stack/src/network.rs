//! Everything below TCP and UDP: takes a segment or datagram to its next hop.
//!
//! `neighbours` resolves next hops and watches routers, `maintenance` keeps our own addresses and groups
//! alive, and `settings` merges what the configuration, a lease and routers say about the link.

mod fragments;
mod maintenance;
mod neighbours;
mod settings;

use alloc::{collections::VecDeque, vec::Vec};
use core::net::{IpAddr, SocketAddr};

use chacha20::{ChaCha20Rng, rand_core::Rng};
use pinnace_discovery::{cache::NeighbourCache, membership::Membership};
use pinnace_dma::{Link, Packet};
use pinnace_time::{Instant, RateLimiter};
use pinnace_wire::{IpBuilder, address::link_local};
use siphasher::sip::SipHasher13;
use smoltcp::wire::{ETHERNET_HEADER_LEN, IpProtocol};

use self::{neighbours::PendingFrame, settings::Settings};
use crate::{
    Config, DropReason, Error, Event,
    addresses::{Addresses, Origin},
    egress::{AddressPair, Egress, HOP_LIMIT, MAX_PENDING},
    routes::{Route, Routes},
};

const MAX_EVENTS: usize = 16;

/// The options for sending one UDP datagram.
#[derive(Clone, Copy, Debug)]
pub struct SendOptions {
    /// The time to live, or the IPv6 hop limit.
    pub hop_limit: u8,
    /// Whether this stack also receives the datagram, if it is a broadcast or a multicast.
    pub loopback: bool,
}

/// The IP layer: addresses, routes, neighbours and the transmit queue.
pub struct Network {
    pub now: Instant,
    pub addresses: Addresses,
    pub addresses_changed: bool,
    pub routes: Routes,
    pub settings: Settings,
    pub neighbours: NeighbourCache,
    pub membership: Membership,
    /// The multicast groups that sockets have joined.
    pub socket_groups: Vec<IpAddr>,
    pub events: VecDeque<Event>,
    pub icmp_errors: RateLimiter,
    /// When a timer is due, other than TCP's and the neighbour cache's.
    pub maintenance_at: Instant,
    /// When routers that have stopped answering are next asked.
    retry_routers_at: Instant,
    generator: ChaCha20Rng,
    pending: VecDeque<PendingFrame>,
    /// The latest hop that had too many frames waiting, and whether it has answered since.
    overflowed_hop: Option<(IpAddr, bool)>,
    /// Declared after `pending`, whose frames must be dropped before their pool is.
    pub egress: Egress,
}

impl Network {
    /// Applies the static part of `config`, and queues its announcements.
    pub fn new(
        config: &Config,
        egress: Egress,
        hasher: SipHasher13,
        generator: ChaCha20Rng,
        now: Instant,
    ) -> Self {
        let own = link_local(egress.link.mac);
        let mut network = Self {
            now,
            addresses: Addresses::default(),
            addresses_changed: false,
            routes: Routes::default(),
            settings: Settings::new(config, egress.link.mtu),
            neighbours: NeighbourCache::new(hasher),
            membership: Membership::default(),
            socket_groups: Vec::new(),
            events: VecDeque::new(),
            icmp_errors: RateLimiter::default(),
            maintenance_at: now,
            retry_routers_at: Instant::NEVER,
            generator,
            pending: VecDeque::with_capacity(MAX_PENDING),
            overflowed_hop: None,
            egress,
        };
        for &net in config.addresses.iter().take(Config::MAX_ADDRESSES).chain([&own]) {
            if network.add_address(net, Origin::Static).is_some() {
                network.routes.set(Route::new(net, None, Origin::Static));
            }
        }
        network.apply_addresses();
        for &gateway in config.gateways.iter().filter(|&&it| network.addresses.is_peer(it)) {
            network.routes.set(Route::default_via(gateway, Origin::Static));
        }
        // The probes go first, since another user of an address would not answer them afterwards.
        network.poll();
        network.announce();
        network
    }

    /// Counts a drop.
    #[inline]
    pub fn count(&mut self, reason: DropReason) {
        self.egress.drops.count(reason);
    }

    /// Keeps an event for the stack's owner, in place of the oldest if nobody takes them.
    pub fn report(&mut self, event: Event) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }

    pub fn random(&mut self) -> u32 {
        self.generator.next_u32()
    }

    /// When the stack must next run its maintenance.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.maintenance_at.min(self.neighbours.deadline())
    }

    /// Runs the timers that are due, and returns when to do so again.
    pub fn poll(&mut self) -> Instant {
        let now = self.now;
        self.routes.remove(|route| route.until <= now);
        let deadlines = [self.poll_addresses(), self.poll_neighbours(), self.settings.expire(now)];
        deadlines.into_iter().fold(self.routes.deadline(), Instant::min)
    }

    /// The largest packet to send to `destination`.
    pub fn mtu(&self, destination: IpAddr) -> u16 {
        self.settings.mtu(destination.is_ipv6())
    }

    /// The default hop limit of packets to `destination`.
    #[inline]
    pub fn hop_limit(&self, destination: IpAddr) -> u8 {
        if destination.is_ipv6() { self.settings.hop_limit_v6 } else { HOP_LIMIT }
    }

    /// Whether a packet to `destination` is for this interface.
    pub fn accepts(&self, destination: IpAddr) -> bool {
        match destination.is_multicast() {
            true => self.membership.groups().any(|group| group == destination),
            false => {
                self.addresses.is_ours(destination)
                    || self.addresses.group_mac(destination).is_some()
            }
        }
    }

    /// The source address for traffic that we start to `remote`. Fails if there is no route.
    pub fn source_for(&self, remote: SocketAddr) -> Result<IpAddr, Error> {
        let address = remote.ip();
        let routed = remote.port() != 0
            && self.addresses.is_peer(address)
            && self.routes.next_hop(address).is_some();
        self.addresses.source(address).filter(|_| routed).ok_or(Error::Unreachable)
    }

    /// Sends a TCP segment or UDP datagram, whose checksum is filled in here.
    #[inline]
    pub fn send(
        &mut self,
        mut packet: Packet,
        ips: AddressPair,
        protocol: IpProtocol,
        hop_limit: u8,
    ) {
        self.egress.frame_transport(&mut packet, 0, ips, protocol, hop_limit);
        self.send_frame(packet, ips.destination);
    }

    /// Sends a frame that lacks only its destination MAC address.
    #[inline]
    fn send_frame(&mut self, frame: Packet, destination: IpAddr) {
        let Some((hop, is_router)) = self.routes.next_hop(destination) else {
            return self.count(DropReason::NoRoute);
        };
        match self.resolve(hop, is_router) {
            Some(mac) => self.egress.push_to(frame, mac),
            None => self.hold(hop, frame),
        }
    }

    /// Hands a TCP header and its `data` straight to `link`. Returns false if the segment must go by
    /// [`send`](Self::send) instead.
    pub fn send_parts(
        &mut self,
        mut header: Packet,
        data: [&[u8]; 2],
        ips: AddressPair,
        hop_limit: u8,
        link: &mut dyn Link,
    ) -> bool {
        let hop = self.routes.next_hop(ips.destination);
        let Some(mac) = hop.and_then(|(hop, is_router)| self.resolve(hop, is_router)) else {
            return false;
        };
        let len = data[0].len() + data[1].len();
        self.egress.frame_transport(&mut header, len, ips, IpProtocol::Tcp, hop_limit);
        header[..6].copy_from_slice(&mac.0);
        // Frames that are queued go first, so that none is overtaken.
        let queue = &mut self.egress.queue;
        (queue.is_empty() || link.transmit(queue).is_ok() && queue.is_empty())
            && link.transmit_parts(&header, data)
    }

    /// Sends an ICMP or DHCP message, in fragments if it is longer than `mtu` or than the link allows.
    pub fn send_control(&mut self, builder: IpBuilder, head: &[u8], body: &[u8], mtu: usize) {
        let (destination, frame) =
            (builder.destination, builder.build(&self.egress.pool, head, body));
        let Some(frame) = self.egress.adopt(frame) else { return };
        let mtu = mtu.min(self.mtu(destination).into());
        if let Some(mac) = self.addresses.group_mac(destination) {
            return self.egress.push_to(frame, mac);
        } else if frame.len() <= ETHERNET_HEADER_LEN + mtu {
            return self.send_frame(frame, destination);
        }
        let (id, pool) = (self.random(), self.egress.pool.clone());
        for fragment in fragments::split(&frame, destination.is_ipv6(), mtu, id, &pool) {
            let Some(fragment) = self.egress.adopt(fragment) else { return };
            self.send_frame(fragment, destination);
        }
    }
}

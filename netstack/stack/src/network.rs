//! Everything below TCP and UDP: takes a segment or datagram to its next hop.

use core::net::{IpAddr, SocketAddr};

use pinnace_dma::{Link, Mac, Packet};
use pinnace_time::Instant;
use pinnace_wire::complete_checksum;
use smoltcp::wire::IpProtocol;

use crate::{
    DropReason, Error,
    addresses::Addresses,
    egress::{AddressPair, Egress},
    hops::{self, NextHopCache},
    interface::Interface,
};

/// The options for sending one UDP datagram.
#[derive(Clone, Copy, Debug)]
pub struct SendOptions {
    /// The time to live, or the IPv6 hop limit.
    pub hop_limit: u8,
    /// Whether this stack also receives the datagram, if it is a broadcast or a multicast.
    pub loopback: bool,
}

/// The IP layer: addresses, next hops, smoltcp's interface and the transmit queue.
pub struct Network {
    pub now: Instant,
    pub addresses: Addresses,
    pub addresses_changed: bool,
    pub interface: Interface,
    pub hops: NextHopCache,
    /// Declared after `hops`, whose pending frames must be dropped before their pool is.
    pub egress: Egress,
    /// When [`poll_next_hops`](Self::poll_next_hops) is next due.
    pub hops_deadline: Instant,
}

impl Network {
    /// Counts a drop.
    #[inline]
    pub fn count(&mut self, reason: DropReason) {
        self.egress.drops.count(reason);
    }

    /// Applies a change to `addresses`.
    pub fn reconfigure(&mut self) {
        self.interface.configure(&self.addresses);
        self.addresses_changed = true;
        self.announce();
    }

    /// Announces our addresses on the link, and starts to resolve the gateways.
    pub fn announce(&mut self) {
        for net in self.addresses.nets() {
            self.egress.announce(net.addr());
        }
        for gateway in self.addresses.gateways() {
            self.solicit(gateway);
            self.hops_deadline = self.hops_deadline.min(self.now + hops::REFRESH_INTERVAL);
        }
    }

    /// The source address for traffic that we start to `remote`. Fails if there is no route.
    pub fn source_for(&self, remote: SocketAddr) -> Result<IpAddr, Error> {
        let (addresses, address) = (&self.addresses, remote.ip());
        let routed = remote.port() != 0
            && addresses.is_peer(address)
            && addresses.next_hop(address).is_some();
        addresses.source(address).filter(|_| routed).ok_or(Error::Unreachable)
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
        let Some(hop) = self.addresses.next_hop(ips.destination) else {
            return self.count(DropReason::NoRoute);
        };
        self.egress.frame_transport(&mut packet, 0, ips, protocol, hop_limit);
        if let Some(mac) = self.resolve(hop) {
            return self.egress.push_to(packet, mac);
        }
        if !self.hops.hold(hop, packet, self.now) {
            self.count(DropReason::NoNeighbour);
        }
        self.hops_deadline = self.hops_deadline.min(self.now + hops::RETRY_INTERVAL);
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
        let hop = self.addresses.next_hop(ips.destination);
        let Some(mac) = hop.and_then(|hop| self.resolve(hop)) else { return false };
        let len = data[0].len() + data[1].len();
        self.egress.frame_transport(&mut header, len, ips, IpProtocol::Tcp, hop_limit);
        header[..6].copy_from_slice(&mac.0);
        // Frames that are queued go first, so that none is overtaken.
        let queue = &mut self.egress.queue;
        (queue.is_empty() || link.transmit(queue).is_ok() && queue.is_empty())
            && link.transmit_parts(&header, data)
    }

    /// Sends a broadcast or multicast UDP datagram to the MAC address `mac`.
    pub fn send_to_group(
        &mut self,
        mut packet: Packet,
        ips: AddressPair,
        mac: Mac,
        options: SendOptions,
    ) {
        self.egress.frame_transport(&mut packet, 0, ips, IpProtocol::Udp, options.hop_limit);
        packet[..6].copy_from_slice(&mac.0);
        if options.loopback {
            complete_checksum(&mut packet);
            self.interface.input(&packet, &mut self.egress, self.now);
        }
        self.egress.push(packet);
    }

    /// The cached MAC address of a next hop. Sends a request for it if one is due.
    #[inline]
    fn resolve(&mut self, address: IpAddr) -> Option<Mac> {
        let mut hop = self.hops.entry(address);
        if hop.is_new() {
            // smoltcp already knows a neighbour that has just asked for our address.
            self.learn(address);
            hop = self.hops.entry(address);
        }
        let (solicit, mac) = (hop.should_solicit(self.now), hop.mac);
        if solicit {
            self.solicit(address);
        }
        mac
    }

    fn solicit(&mut self, hop: IpAddr) {
        if let Some(source) = self.addresses.source(hop) {
            self.egress.solicit(source, hop);
        }
    }

    /// Copies a next hop's MAC address from smoltcp's cache, and sends the frames that waited for
    /// it.
    pub fn learn(&mut self, address: IpAddr) {
        let Some(hop) = self.hops.find(address) else { return };
        let Some(source) = self.addresses.source(address) else { return };
        let ips = AddressPair { source, destination: address };
        let Some(mac) = self.interface.neighbour(ips, &mut self.egress, self.now) else { return };
        hop.confirm(mac, self.now);
        for _ in 0..self.hops.pending.len() {
            match self.hops.pending.pop_front() {
                Some(pending) if pending.hop == address => self.egress.push_to(pending.frame, mac),
                other => self.hops.pending.extend(other),
            }
        }
    }

    /// Repeats requests for unresolved hops, refreshes the gateways, and drops expired frames.
    pub fn poll_next_hops(&mut self) {
        while self.hops.pending.pop_front_if(|pending| pending.until <= self.now).is_some() {
            self.count(DropReason::NoNeighbour);
        }
        for index in 0..self.hops.pending.len() {
            if let Some(pending) = self.hops.pending.get(index) {
                self.resolve(pending.hop);
            }
        }
        let mut deadline = Instant::NEVER;
        // smoltcp drops its reply to a ping if it has forgotten the router meanwhile.
        for gateway in self.addresses.gateways() {
            if self.hops.entry(gateway).should_solicit(self.now) {
                self.solicit(gateway);
            }
            deadline = self.now + hops::REFRESH_INTERVAL + hops::RETRY_INTERVAL;
        }
        self.hops_deadline =
            if self.hops.pending.is_empty() { deadline } else { self.now + hops::RETRY_INTERVAL };
    }
}

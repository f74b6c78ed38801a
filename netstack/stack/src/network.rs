//! Everything below TCP and UDP: takes a segment or datagram to its next hop.

use core::net::{IpAddr, SocketAddr};

use pinnace_dma::{Mac, Packet};
use pinnace_time::Instant;
use pinnace_wire::complete_checksum;
use smoltcp::wire::IpProtocol;

use crate::{
    DropReason, Error, SendOptions,
    addresses::Addresses,
    egress::{Egress, Path},
    hops::{self, Hops},
    interface::Interface,
};

pub struct Network {
    pub now: Instant,
    pub addresses: Addresses,
    pub addresses_changed: bool,
    pub interface: Interface,
    pub hops: Hops,
    /// Dropped after `hops`, which holds packets of its pool.
    pub egress: Egress,
    /// When [`tend_hops`](Self::tend_hops) has work.
    pub hops_deadline: Instant,
}

impl Network {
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

    /// Tells the link who we are, and asks for its routers.
    pub fn announce(&mut self) {
        for net in self.addresses.nets() {
            self.egress.announce(net.addr());
        }
        for gateway in self.addresses.gateways() {
            self.solicit(gateway);
            self.hops_deadline = self.hops_deadline.min(self.now + hops::FRESH);
        }
    }

    /// Our address for a conversation that we start with `remote`.
    pub fn source_for(&self, remote: SocketAddr) -> Result<IpAddr, Error> {
        let (addresses, address) = (&self.addresses, remote.ip());
        let routed = remote.port() != 0
            && addresses.is_peer(address)
            && addresses.next_hop(address).is_some();
        addresses.source(address).filter(|_| routed).ok_or(Error::Unreachable)
    }

    /// Sends a TCP segment or UDP datagram, whose checksum is filled in here.
    #[inline]
    pub fn send(&mut self, mut packet: Packet, path: Path, protocol: IpProtocol, hop_limit: u8) {
        let Some(hop) = self.addresses.next_hop(path.destination) else {
            return self.count(DropReason::NoRoute);
        };
        self.egress.frame_transport(&mut packet, path, protocol, hop_limit);
        if let Some(mac) = self.resolve(hop) {
            return self.egress.push_to(packet, mac);
        }
        if !self.hops.hold(hop, packet, self.now) {
            self.count(DropReason::NoNeighbour);
        }
        self.hops_deadline = self.hops_deadline.min(self.now + hops::RETRY);
    }

    /// Sends a UDP datagram to all who listen for `mac`.
    pub fn send_to_group(
        &mut self,
        mut packet: Packet,
        path: Path,
        mac: Mac,
        send_options: SendOptions,
    ) {
        self.egress.frame_transport(&mut packet, path, IpProtocol::Udp, send_options.hop_limit);
        packet[..6].copy_from_slice(&mac.0);
        if send_options.loopback {
            complete_checksum(&mut packet);
            self.interface.input(&packet, &mut self.egress, self.now);
        }
        self.egress.push(packet);
    }

    #[inline]
    fn resolve(&mut self, address: IpAddr) -> Option<Mac> {
        let mut hop = self.hops.entry(address);
        if hop.was_never_asked() {
            // A neighbour that has just asked for us is known already.
            self.learn(address);
            hop = self.hops.entry(address);
        }
        let (ask, mac) = (hop.should_ask(self.now), hop.mac);
        if ask {
            self.solicit(address);
        }
        mac
    }

    fn solicit(&mut self, hop: IpAddr) {
        if let Some(source) = self.addresses.source(hop) {
            self.egress.solicit(source, hop);
        }
    }

    /// Takes over what smoltcp knows about a hop in use, and sends what waited for it.
    pub fn learn(&mut self, address: IpAddr) {
        let Some(hop) = self.hops.find(address) else { return };
        let Some(source) = self.addresses.source(address) else { return };
        let path = Path { source, destination: address };
        let Some(mac) = self.interface.neighbour(path, &mut self.egress, self.now) else { return };
        hop.confirm(mac, self.now);
        for _ in 0..self.hops.held.len() {
            match self.hops.held.pop_front() {
                Some(held) if held.hop == address => self.egress.push_to(held.frame, mac),
                other => self.hops.held.extend(other),
            }
        }
    }

    /// Asks again for hops that frames wait on, and drops frames that waited too long.
    pub fn tend_hops(&mut self) {
        while self.hops.held.pop_front_if(|held| held.until <= self.now).is_some() {
            self.count(DropReason::NoNeighbour);
        }
        for index in 0..self.hops.held.len() {
            if let Some(held) = self.hops.held.get(index) {
                self.resolve(held.hop);
            }
        }
        let mut deadline = Instant::NEVER;
        // smoltcp drops its reply to a ping if it has forgotten the router meanwhile.
        for gateway in self.addresses.gateways() {
            if self.hops.entry(gateway).should_ask(self.now) {
                self.solicit(gateway);
            }
            deadline = self.now + hops::FRESH + hops::RETRY;
        }
        self.hops_deadline =
            if self.hops.held.is_empty() { deadline } else { self.now + hops::RETRY };
    }
}

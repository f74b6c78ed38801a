//! The [`Stack`], and its receive and transmit paths.

mod udp_calls;

use alloc::{vec, vec::Vec};
use core::{
    net::{IpAddr, SocketAddr},
    ops::Range,
    task::Waker,
    time::Duration,
};

use chacha20::{
    ChaCha20Rng,
    rand_core::{Rng, SeedableRng},
};
use ipnet::IpNet;
use pinnace_dma::{Batch, Checksum, Link, LinkError, LinkInfo, Mac, Packet, Pool, checksum};
use pinnace_tcp::SecretKey;
use pinnace_time::Instant;
use pinnace_wire::{
    Protocol,
    address::{link_local, multicast_mac},
    complete_checksum,
};
use siphasher::sip::SipHasher13;
use slab::Slab;
use smoltcp::{
    iface::SocketHandle,
    socket::raw,
    wire::{IpProtocol, IpVersion},
};

use crate::{
    Config, DropReason, Drops, Error, Tcp,
    addresses::Addresses,
    dhcp::Dhcp,
    egress::{self, AddressPair, Egress},
    hops::NextHopCache,
    icmp::IcmpError,
    ingress::{self, FrameKind},
    interface::Interface,
    network::Network,
    slaac::Slaac,
    tcp::{self, ConnectionTable},
    udp,
};

/// The MAC addresses of the all-hosts groups, 224.0.0.1 and ff02::1.
const ALL_HOSTS: [Mac; 2] = [Mac([1, 0, 0x5e, 0, 0, 1]), Mac([0x33, 0x33, 0, 0, 0, 1])];
const BATCH_LEN: usize = 64;
const LARGE_BUFFERS: usize = 4;
/// The longest TCP segment that may arrive in fragments.
const REASSEMBLED_LEN: usize = 16 << 10;
/// How long to wait before polling smoltcp again when it wants to send and the link is full.
const BACK_OFF: Duration = Duration::from_millis(10);

/// One network interface with its sockets.
///
/// Call [`receive`](Self::receive), use the sockets, call [`transmit`](Self::transmit), and then
/// sleep until a frame arrives or the [`deadline`](Self::deadline) comes.
pub struct Stack {
    network: Network,
    udp: Slab<udp::UdpBinding>,
    random: ChaCha20Rng,
    table: ConnectionTable,
    dhcp: Option<Dhcp>,
    slaac: Option<Slaac>,
    /// A raw socket for TCP segments that smoltcp has reassembled from IPv4 fragments. Without it,
    /// smoltcp would answer them with a reset.
    reassembled: SocketHandle,
    /// When smoltcp, DHCP or SLAAC next has work.
    maintenance_at: Instant,
    has_udp_writers: bool,
    arrived: Batch,
    /// The receive buffers. They are separate from the transmit buffers, so that a full link never
    /// stops reception.
    pool: Pool,
}

impl Stack {
    /// The most memory that a stack takes, in bytes, apart from its sockets and their buffers.
    pub const FOOTPRINT: usize =
        egress::FOOTPRINT + Pool::footprint(BATCH_LEN + 1, LARGE_BUFFERS) + (512 << 10);

    /// The most memory that each TCP connection takes, in bytes, apart from its buffers.
    pub const CONNECTION_FOOTPRINT: usize = tcp::FOOTPRINT;

    /// Creates a stack for a link with the given MAC address, MTU and offloads.
    pub fn new(config: &Config, link: LinkInfo, now: Instant) -> Self {
        Self::with_egress(config, Egress::new(link, None), now)
    }

    /// Creates a stack that builds its frames in `link`'s own buffers, if it has any, to save a
    /// copy.
    pub fn for_link(config: &Config, link: &dyn Link, now: Instant) -> Self {
        let mut egress = Egress::new(link.info(), link.send_pool());
        egress.gathers = link.gathers() && egress.link.checksum_offload;
        Self::with_egress(config, egress, now)
    }

    fn with_egress(config: &Config, mut egress: Egress, now: Instant) -> Self {
        let mut random = ChaCha20Rng::from_seed(config.seed);
        let hasher = SipHasher13::new_with_keys(random.next_u64(), random.next_u64());
        let mut addresses = Addresses::default();
        for &net in config.addresses.iter().take(Config::MAX_ADDRESSES) {
            addresses.add(net);
        }
        addresses.add(link_local(egress.link.mac));
        for &gateway in &config.gateways {
            addresses.set_gateway(gateway.is_ipv6(), Some(gateway));
        }
        let mut interface = Interface::new(&mut egress, random.next_u64(), now);
        let queue = |slots, len| {
            raw::PacketBuffer::new(vec![raw::PacketMetadata::EMPTY; slots], vec![0; len])
        };
        let reassembled = interface.sockets.add(raw::Socket::new(
            Some(IpVersion::Ipv4),
            Some(IpProtocol::Tcp),
            queue(1, REASSEMBLED_LEN),
            queue(0, 0),
        ));
        let mut network = Network {
            now,
            addresses,
            addresses_changed: false,
            egress,
            interface,
            hops: NextHopCache::new(hasher),
            hops_deadline: Instant::NEVER,
        };
        network.reconfigure();
        let mut key = [0; 16];
        random.fill_bytes(&mut key);
        Self {
            table: ConnectionTable::new(config, hasher, SecretKey::new(&key)),
            dhcp: config.dhcp.then(|| Dhcp::new(&mut network)),
            slaac: config.slaac.then(Slaac::default),
            network,
            udp: Slab::new(),
            random,
            reassembled,
            maintenance_at: now,
            has_udp_writers: false,
            pool: Pool::new(BATCH_LEN + 1, LARGE_BUFFERS),
            arrived: Batch::new(BATCH_LEN),
        }
    }

    /// The multicast MAC addresses to pass to [`Link::join_multicast`]. They follow from the
    /// stack's addresses, and from the groups that its sockets have joined.
    pub fn multicast_macs(&self) -> Vec<Mac> {
        let solicited = self.addresses().iter().filter_map(|net| match net.addr() {
            IpAddr::V4(_) => None,
            IpAddr::V6(v6) => {
                v6.octets().last_chunk().map(|&[a, b, c]| Mac([0x33, 0x33, 0xff, a, b, c]))
            }
        });
        let joined =
            self.udp.iter().flat_map(|(_, it)| it.groups.iter().copied().map(multicast_mac));
        solicited.chain(ALL_HOSTS).chain(joined).collect()
    }

    /// The TCP sockets.
    #[inline]
    pub fn tcp(&mut self) -> Tcp<'_> {
        Tcp::new(&mut self.table, &self.network, &mut self.random)
    }

    /// Resets up to `count` TCP connections, to free their memory. It takes only those that have been
    /// [expendable](Tcp::set_expendable) for a second, and those whose peers are below the
    /// [`MinRate`](crate::MinRate). One call searches only a part of a large table.
    pub fn shed(&mut self, count: usize) {
        self.table.shed(count, &mut self.network);
    }

    /// Processes one batch of frames from `link`, fires the timers that are due, and wakes the
    /// sockets concerned.
    pub fn receive(&mut self, link: &mut dyn Link, now: Instant) -> Result<(), LinkError> {
        self.network.now = now;
        link.receive(&self.pool, &mut self.arrived)?;
        while let Some(frame) = self.arrived.pop() {
            if let Err(reason) = self.handle_frame(frame) {
                self.network.count(reason);
            }
        }
        self.table.expire(&mut self.network);
        if self.network.hops_deadline <= now {
            self.network.poll_next_hops();
        }
        if self.maintenance_at <= now {
            self.run_maintenance();
        }
        Ok(())
    }

    /// Sends pending segments and frames until none is left or the link is full.
    pub fn transmit(&mut self, link: &mut dyn Link) -> Result<(), LinkError> {
        loop {
            let finished = self.table.flush(&mut self.network, link);
            link.transmit(&mut self.network.egress.queue)?;
            if self.network.egress.queue.is_empty() {
                self.network.egress.tails_len = 0;
            }
            if self.has_udp_writers && self.network.egress.has_room() {
                self.has_udp_writers = false;
                self.udp.iter_mut().filter_map(|(_, it)| it.writer.take()).for_each(Waker::wake);
            }
            if finished || !self.network.egress.queue.is_empty() || !self.network.egress.has_room()
            {
                return Ok(());
            }
        }
    }

    /// Whether the last [`transmit`](Self::transmit) found the link full.
    pub fn has_unsent(&self) -> bool {
        !self.network.egress.queue.is_empty() || self.table.has_unsent()
    }

    /// Whether any frame waits for ARP or neighbour discovery.
    pub fn awaits_neighbours(&self) -> bool {
        !self.network.hops.pending.is_empty()
    }

    /// Sets the stack's clock, for sockets that are used long after a [`receive`](Self::receive).
    pub fn set_time(&mut self, now: Instant) {
        self.network.now = now;
    }

    /// Wakes every task that waits on one of the stack's sockets.
    pub fn wake_all(&mut self) {
        self.table.wake_all();
        self.udp
            .iter_mut()
            .flat_map(|(_, it)| [it.reader.take(), it.writer.take()])
            .flatten()
            .for_each(Waker::wake);
    }

    /// The source address for traffic to `remote`. Fails if there is no route.
    pub fn source_for(&self, remote: SocketAddr) -> Result<IpAddr, Error> {
        self.network.source_for(remote)
    }

    /// Whether `address` is the limited broadcast, or the broadcast address of one of our subnets.
    pub fn is_broadcast(&self, address: IpAddr) -> bool {
        self.network.addresses.group_mac(address) == Some(Mac::BROADCAST)
    }

    /// When [`receive`](Self::receive) is due even if no frame arrives.
    pub fn deadline(&self) -> Instant {
        self.table.deadline().min(self.maintenance_at).min(self.network.hops_deadline)
    }

    /// Whether all data that was written has been acknowledged or given up on.
    /// This looks at every connection.
    pub fn is_flushed(&self) -> bool {
        self.network.egress.queue.is_empty() && self.table.is_flushed()
    }

    /// Tells the stack that the link is up again, so that it announces its addresses and solicits
    /// routers.
    pub fn link_restored(&mut self) {
        self.network.announce();
        if let Some(slaac) = &mut self.slaac {
            slaac.restart();
        }
        self.maintenance_at = self.network.now;
    }

    /// The interface's current addresses.
    pub fn addresses(&self) -> &[IpNet] {
        self.network.addresses.nets()
    }

    /// Whether the addresses or the multicast groups may have changed since the last call.
    pub fn take_address_change(&mut self) -> bool {
        core::mem::take(&mut self.network.addresses_changed)
    }

    /// The drop counters, by reason.
    pub fn drops(&self) -> &Drops {
        &self.network.egress.drops
    }

    /// Dispatches one received frame to TCP, SLAAC, the ICMP error handlers or smoltcp.
    #[inline]
    fn handle_frame(&mut self, mut frame: Packet) -> Result<(), DropReason> {
        if frame.is_in_dma_memory() {
            let Some(copy) = self.handle_dma_frame(frame)? else { return Ok(()) };
            frame = copy;
        }
        let parsed = ingress::parse(&frame)?;
        let unicast = parsed.destination == self.network.egress.link.mac;
        let neighbour: Option<IpAddr> = match parsed.kind {
            FrameKind::Tcp(ips, segment) if unicast => {
                return self.handle_segment(frame, ips, segment);
            }
            FrameKind::Tcp(..) => return Err(DropReason::NotForUs),
            _ if !unicast && !parsed.destination.is_multicast() => {
                return Err(DropReason::NotForUs);
            }
            FrameKind::RouterAdvert => {
                let slaac = self.slaac.as_mut().ok_or(DropReason::NotForUs)?;
                self.maintenance_at = self.network.now;
                complete_checksum(&mut frame);
                return slaac.advertisement(&frame, &mut self.network);
            }
            FrameKind::Probe(prober, address) if self.network.addresses.is_ours(address.into()) => {
                self.network.egress.defend(address, prober);
                return Ok(());
            }
            FrameKind::Probe(..) => return Err(DropReason::NotForUs),
            FrameKind::Neighbour(address) => Some(address),
            // smoltcp would answer such a source, or renew a lease with it, and panic.
            FrameKind::Other(ips, _) if !self.network.addresses.is_peer(ips.source) => {
                return Err(DropReason::BadSource);
            }
            FrameKind::Other(ips, Some(IpProtocol::Icmp | IpProtocol::Icmpv6)) => {
                complete_checksum(&mut frame);
                if let Some(icmp_error) = IcmpError::parse(&frame, ips.source.is_ipv6()) {
                    return match icmp_error.protocol {
                        Protocol::TCP => self.table.on_icmp_error(&icmp_error, self.network.now),
                        Protocol::UDP => udp::on_icmp_error(&mut self.udp, &icmp_error),
                        _ => Err(DropReason::BadIcmp),
                    };
                }
                None
            }
            FrameKind::Other(..) => None,
        };
        complete_checksum(&mut frame);
        let network = &mut self.network;
        network.interface.input(&frame, &mut network.egress, network.now);
        self.maintenance_at = network.now;
        drop(frame);
        match neighbour {
            Some(address) => network.learn(address),
            None => return self.reassembled_segment(),
        }
        Ok(())
    }

    /// A faulty NIC could change this frame after it was checked, so only a copy is parsed. Of
    /// an ordinary TCP segment only the headers are copied. Any other frame is copied whole,
    /// and the copy is returned for the caller to dispatch.
    #[inline(never)]
    fn handle_dma_frame(&mut self, frame: Packet) -> Result<Option<Packet>, DropReason> {
        let mut buffer = [0; ingress::MAX_TCP_HEADERS_LEN];
        let (head, mac) = (frame.copy_head(&mut buffer), self.network.egress.link.mac);
        if let Some((ips, header, payload)) = ingress::split_tcp(head, &frame, mac) {
            return self
                .handle_tcp(ips, header, Some(payload), frame.offload().checksum)
                .map(|()| None);
        }
        self.pool.copy(&frame).ok_or(DropReason::ReceiveFull).map(Some)
    }

    /// Passes on a TCP segment that smoltcp has just reassembled, if there is one.
    fn reassembled_segment(&mut self) -> Result<(), DropReason> {
        let socket = self.network.interface.sockets.get_mut::<raw::Socket>(self.reassembled);
        let Ok(bytes) = socket.recv() else { return Ok(()) };
        let FrameKind::Tcp(ips, segment) = ingress::ipv4(bytes, 0)? else { return Ok(()) };
        let mut packet = self.pool.take(bytes.len()).ok_or(DropReason::ReceiveFull)?;
        packet.copy_from_slice(bytes);
        self.handle_segment(packet, ips, segment)
    }

    /// Handles the TCP segment at `range` in `packet`.
    #[inline]
    fn handle_segment(
        &mut self,
        packet: Packet,
        ips: AddressPair,
        range: Range<usize>,
    ) -> Result<(), DropReason> {
        self.handle_tcp(ips, &packet[range], None, packet.offload().checksum)
    }

    /// Checks a TCP segment's addresses and checksum, and passes it to the connection table.
    /// If `payload` is given, `segment` holds only the TCP header.
    #[inline]
    fn handle_tcp(
        &mut self,
        ips: AddressPair,
        segment: &[u8],
        payload: Option<&[u8]>,
        checksum: Checksum,
    ) -> Result<(), DropReason> {
        if !self.network.addresses.is_ours(ips.destination) {
            return Err(DropReason::NotForUs);
        }
        if !self.network.addresses.is_peer(ips.source) {
            return Err(DropReason::BadSource);
        }
        if checksum == Checksum::Unverified {
            let len = segment.len() + payload.map_or(0, <[u8]>::len);
            let sums = [
                ips.pseudo_sum(IpProtocol::Tcp, len),
                checksum::data(segment),
                payload.map_or(0, checksum::data),
            ];
            if checksum::combine(&sums) != u16::MAX {
                return Err(DropReason::BadChecksum);
            }
        }
        self.table.input(segment, payload, ips, &mut self.network)
    }

    /// Wakes UDP readers, and runs the timers of smoltcp, SLAAC and DHCP.
    fn run_maintenance(&mut self) {
        let network = &mut self.network;
        udp::wake_readers(&mut self.udp, network);
        let slaac = self.slaac.as_mut().map_or(Instant::NEVER, |slaac| slaac.update(network));
        let interface = network.interface.output(&mut network.egress, network.now);
        if let Some(dhcp) = &mut self.dhcp {
            dhcp.update(network);
        }
        self.maintenance_at = slaac.min(interface.max(network.now + BACK_OFF));
    }
}

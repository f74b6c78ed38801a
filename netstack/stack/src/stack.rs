//! The [`Stack`], and its receive and transmit paths.

mod input;
mod udp_calls;

use alloc::vec::Vec;
use core::{
    net::{IpAddr, SocketAddr},
    task::Waker,
};

use chacha20::{
    ChaCha20Rng,
    rand_core::{Rng, SeedableRng},
};
use ipnet::IpNet;
use pinnace_dma::{Batch, Link, LinkError, LinkInfo, Mac, Pool};
use pinnace_tcp::SecretKey;
use pinnace_time::Instant;
use pinnace_wire::address::multicast_mac;
use siphasher::sip::SipHasher13;
use slab::Slab;

use crate::{
    Config, Drops, Error, Event, Tcp,
    dhcp::Dhcp,
    egress::{self, Egress},
    network::Network,
    reassembly::Reassembly,
    slaac::Slaac,
    tcp::{self, ConnectionTable},
    udp,
};

const BATCH_LEN: usize = 64;
const LARGE_BUFFERS: usize = 4;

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
    reassembly: Reassembly,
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

    fn with_egress(config: &Config, egress: Egress, now: Instant) -> Self {
        let mut random = ChaCha20Rng::from_seed(config.seed);
        let hasher = SipHasher13::new_with_keys(random.next_u64(), random.next_u64());
        let network = Network::new(config, egress, hasher, ChaCha20Rng::from_rng(&mut random), now);
        let mut key = [0; 16];
        random.fill_bytes(&mut key);
        Self {
            table: ConnectionTable::new(config, hasher, SecretKey::new(&key)),
            dhcp: config.dhcp.then(|| Dhcp::new(&network)),
            slaac: config.slaac.then(|| Slaac::new(now)),
            network,
            udp: Slab::new(),
            random,
            reassembly: Reassembly::default(),
            has_udp_writers: false,
            pool: Pool::new(BATCH_LEN + 1, LARGE_BUFFERS),
            arrived: Batch::new(BATCH_LEN),
        }
    }

    /// The multicast MAC addresses to pass to [`Link::join_multicast`]. They follow from the
    /// stack's addresses, and from the groups that its sockets have joined.
    pub fn multicast_macs(&self) -> Vec<Mac> {
        self.network.membership.groups().map(multicast_mac).collect()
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
        if self.network.deadline() <= now {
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
        self.network.has_pending()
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
        self.table.deadline().min(self.network.deadline())
    }

    /// Whether all data that was written has been acknowledged or given up on.
    /// This looks at every connection.
    pub fn is_flushed(&self) -> bool {
        self.network.egress.queue.is_empty() && self.table.is_flushed()
    }

    /// Tells the stack that the link is up again. It may lead to another network now, so the stack
    /// announces and checks its addresses, and asks for its routers and its lease.
    pub fn link_restored(&mut self) {
        let now = self.network.now;
        self.network.link_restored();
        self.slaac.iter_mut().for_each(|slaac| *slaac = Slaac::new(now));
        self.dhcp.iter_mut().for_each(|dhcp| dhcp.client.link_restored(now));
    }

    /// Whether a default router has shown that it is on this link, or a lease names one.
    pub fn has_default_route(&self) -> bool {
        self.network.routes.has_proven_default()
    }

    /// The name servers: those of the configuration, or else those of the lease and the routers.
    pub fn name_servers(&self) -> Vec<IpAddr> {
        self.network.settings.name_servers()
    }

    /// Takes the oldest event that has not been taken. A few are kept.
    #[inline]
    pub fn take_event(&mut self) -> Option<Event> {
        self.network.events.pop_front()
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

    /// Runs every timer below TCP.
    #[inline(never)]
    fn run_maintenance(&mut self) {
        let network = &mut self.network;
        let others = [
            self.reassembly.expire(network),
            self.slaac.as_mut().map_or(Instant::NEVER, |slaac| slaac.poll(network)),
            self.dhcp.as_mut().map_or(Instant::NEVER, |dhcp| dhcp.poll(network)),
        ];
        network.maintenance_at = others.into_iter().fold(network.poll(), Instant::min);
    }
}

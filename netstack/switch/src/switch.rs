//! The [`Switch`], and its receive, transmit and timer calls.

mod addresses;
mod attach;
mod dhcp;
mod fast_path;
mod forward;
mod fragments;
mod groups;
mod icmp_errors;
mod multicast;
mod neighbours;
mod replies;
mod resets;
mod restart;
mod routers;
mod routing;
mod steering;
mod translation;
mod workers;

use alloc::{boxed::Box, collections::VecDeque, vec::Vec};
use core::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use pinnace_discovery::Frame;
use pinnace_dma::{Batch, Link, LinkError, Mac, Pool};
use pinnace_time::{Instant, RateLimiter};

use self::resets::Resets;
use crate::{
    Config, DropReason, Drops, EndpointChange, Worker,
    claims::Claims,
    endpoint::Endpoints,
    flows::Flows,
    fragments::Fragments,
    hash::KeyedHasher,
    packet::PackedIp,
    port::{MAX_PORTS, PortId},
    route::Route,
    tx_queue::TxQueue,
    worker::Search,
};

const BATCH: usize = 64;
/// The most frames that wait for one other worker.
const MAX_HANDOVERS: usize = 256;
/// The MAC address under which endpoints see the switch and each other.
const INNER_MAC: Mac = Mac([0x02, 0x70, 0x69, 0x6e, 0x6e, 0x00]);
/// How long endpoints are held back by an uplink that takes no frames, before its queue is dropped.
const UPLINK_STALL_TIMEOUT: Duration = Duration::from_millis(100);

/// The state that every switch port has, whether it is the uplink or an endpoint.
struct SwitchPort {
    tx_queue: TxQueue,
    fragments: Fragments<Route>,
    /// The fragments that the first of several workers collects, until it knows their ports.
    unsteered_fragments: Fragments<Search>,
    frames_from: u64,
}

impl SwitchPort {
    fn new() -> Self {
        let (fragments, unsteered_fragments) = Default::default();
        Self { tx_queue: TxQueue::new(), fragments, unsteered_fragments, frames_from: 0 }
    }
}

/// The limiters for rejections of closed ports, and for multicast queries.
#[derive(Default)]
struct RateLimits {
    rejections: RateLimiter,
    /// The limiters for IGMP and for MLD queries.
    queries: [RateLimiter; 2],
}

/// A callback that sees each frame that the switch receives or builds.
type Capture = Box<dyn FnMut(&[u8])>;

/// One uplink and its endpoints.
///
/// Call [`receive`](Self::receive) for each port in turn, and then [`transmit`](Self::transmit) for
/// each port that [`next_pending_port`](Self::next_pending_port) returns.
pub struct Switch {
    config: Config,
    /// The shared addresses. The last is the uplink's link-local address.
    shared: Vec<PackedIp>,
    /// Every shared or endpoint address with its VLAN, sorted.
    local: Vec<(PackedIp, u16)>,
    /// The last few gateways that have been replaced. Guests go on asking for them.
    former_gateways: Vec<IpAddr>,
    endpoints: Endpoints,
    host: Option<PortId>,
    /// The port for the host's sockets that are bound to the uplink's interface.
    bound: Option<PortId>,
    ports: Vec<SwitchPort>,
    claims: Claims,
    flows: Flows,
    /// The ports that have frames to transmit.
    pending_ports: Vec<PortId>,
    arrived: Batch,
    /// The uplink's frames, while those of the bound sockets go first.
    set_aside: Batch,
    pool: Pool,
    now: Instant,
    /// When the uplink's queue was last empty, or the uplink last took a frame.
    uplink_progress_at: Instant,
    /// Until when the endpoints of an earlier switch are expected.
    rejoin_until: Instant,
    resets: Resets,
    /// How many checksums from the uplink were unfinished. `None` if its link reports those itself.
    unfinished_checksums: Option<u64>,
    limits: RateLimits,
    drops: Drops,
    capture: Option<Capture>,
    worker: Worker,
    /// The frames for each other worker, and the workers that have some.
    handovers: Vec<Batch>,
    pending_workers: Vec<u8>,
    handed_over: u64,
    /// The search that another worker has begun for the frame that is being handled.
    search: Option<Search>,
    changes: VecDeque<(PortId, EndpointChange)>,
}

impl Switch {
    /// How often to call [`tick`](Self::tick).
    pub const TICK: Duration = Duration::from_secs(1);

    /// Creates a switch without endpoints, and queues announcements of its addresses on the uplink.
    pub fn new(config: Config, now: Instant) -> Self {
        Self::for_worker(config, Worker::ONLY, now)
    }

    /// Like [`new`](Self::new), for one of several workers.
    pub fn for_worker(config: Config, worker: Worker, now: Instant) -> Self {
        let link_local = pinnace_wire::address::link_local(config.mac);
        let others = config.addresses.iter().filter(|net| net.addr() != link_local.addr());
        let mut switch = Self {
            shared: others.chain([&link_local]).map(|net| net.addr().into()).collect(),
            local: Vec::new(),
            former_gateways: Vec::new(),
            endpoints: Endpoints((0..MAX_PORTS).map(|_| None).collect()),
            host: None,
            bound: None,
            ports: (0..MAX_PORTS).map(|_| SwitchPort::new()).collect(),
            claims: Claims::new(),
            flows: Flows::new(KeyedHasher::new(&config.seed), config.max_flows),
            pending_ports: Vec::new(),
            arrived: Batch::new(BATCH),
            set_aside: Batch::new(BATCH),
            // Enough buffers for the uplink's queue, and for a batch on its way to another port.
            pool: Pool::new(1024, 2 * BATCH),
            now,
            uplink_progress_at: now,
            rejoin_until: now,
            resets: Resets::new(KeyedHasher::new(&config.seed)),
            unfinished_checksums: None,
            limits: RateLimits::default(),
            drops: Drops::default(),
            capture: None,
            worker,
            handovers: (0..worker.count()).map(|_| Batch::new(MAX_HANDOVERS)).collect(),
            pending_workers: Vec::new(),
            handed_over: 0,
            search: None,
            changes: VecDeque::new(),
            config,
        };
        switch.rebuild_local_addresses();
        switch.announce_all();
        switch
    }

    /// Calls `capture` with every frame that the switch receives on any port, or builds itself.
    pub fn capture(&mut self, capture: impl FnMut(&[u8]) + 'static) {
        self.capture = Some(Box::new(capture));
    }

    /// Receives and routes one batch from a port, and returns the number of frames. While the
    /// uplink is congested, this receives nothing from an endpoint, which pushes back as a full NIC
    /// would.
    pub fn receive(
        &mut self,
        from: PortId,
        link: &mut dyn Link,
        now: Instant,
    ) -> Result<usize, LinkError> {
        self.now = now;
        if from != PortId::UPLINK && self.is_uplink_congested() {
            return Ok(0);
        }
        let outcome = link.receive(&self.pool, &mut self.arrived);
        let count = self.route_arrived(from);
        outcome.map(|()| count)
    }

    /// Like [`receive`](Self::receive) for the uplink. Before it routes a batch, it reads `bound`,
    /// the link of the [bound sockets](Self::attach_bound_sockets), since the batch may hold the
    /// reply to a frame that is waiting there.
    pub fn receive_uplink(
        &mut self,
        uplink: &mut dyn Link,
        bound: &mut dyn Link,
        now: Instant,
    ) -> Result<usize, LinkError> {
        self.now = now;
        let outcome = uplink.receive(&self.pool, &mut self.arrived);
        self.route_bound_sockets(bound);
        let count = self.route_arrived(PortId::UPLINK);
        outcome.map(|()| count)
    }

    /// Routes the frames of the bound sockets ahead of those that have just arrived, if any have.
    #[inline]
    fn route_bound_sockets(&mut self, link: &mut dyn Link) {
        if let Some(port) = self.bound.filter(|_| !self.arrived.is_empty()) {
            core::mem::swap(&mut self.arrived, &mut self.set_aside);
            // A link that has failed does so again in its own turn.
            let _ = link.receive(&self.pool, &mut self.arrived);
            self.route_arrived(port);
            core::mem::swap(&mut self.arrived, &mut self.set_aside);
        }
    }

    /// Routes the frames that have been received from a port, and returns their number.
    fn route_arrived(&mut self, from: PortId) -> usize {
        let count = BATCH - self.arrived.room();
        self.ports[from.index()].frames_from += count as u64;
        if self.flows.actions.is_large() {
            self.prefetch_batch();
        }
        while let Some(mut frame) = self.arrived.pop() {
            // A faulty NIC could change a header between the check and the delivery. A packet's
            // headers and payload share one buffer, so the whole frame is copied.
            if frame.is_in_dma_memory() {
                let Some(copy) = self.pool.copy(&frame) else {
                    self.drops.count(DropReason::NoBuffer);
                    continue;
                };
                frame = copy;
            }
            self.capture.iter_mut().for_each(|capture| capture(&frame));
            let outcome = self.handle_frame(from, frame);
            self.count_drop(outcome);
        }
        count
    }

    /// Makes the switch look for unfinished checksums in the uplink's frames, and treat them as
    /// requests for offload. AF_XDP passes such frames on from a virtual NIC, with no mark.
    pub fn expect_unfinished_checksums(&mut self) {
        self.unfinished_checksums = Some(0);
    }

    /// How many unfinished checksums the switch has found, if it looks for them.
    pub fn unfinished_checksums(&self) -> Option<u64> {
        self.unfinished_checksums
    }

    /// Whether frames are queued for the uplink.
    #[inline]
    pub fn is_uplink_congested(&self) -> bool {
        !self.ports[0].tx_queue.is_empty()
    }

    /// Takes the next port that has had frames queued since it last transmitted.
    #[inline]
    pub fn next_pending_port(&mut self) -> Option<PortId> {
        self.pending_ports.pop()
    }

    /// Sends a port's queued frames. Those that an endpoint has no room for are dropped, so that it
    /// cannot delay other ports. Without a link, all of an endpoint's frames are dropped, or handed to
    /// the worker that has its link.
    pub fn transmit(&mut self, to: PortId, link: Option<&mut dyn Link>) -> Result<(), LinkError> {
        if link.is_none() && self.worker_of(to) != self.worker.index() {
            self.hand_over_deliveries(to);
        }
        let tx_queue = &mut self.ports[to.index()].tx_queue;
        if to == PortId::UPLINK
            && !tx_queue.is_empty()
            && link.as_ref().is_some_and(|it| it.info().segmentation_offload)
        {
            tx_queue.coalesce(&self.pool);
        }
        let sent = tx_queue.sent;
        let outcome = link.map_or(Ok(()), |link| tx_queue.flush(link, &self.pool, &mut self.drops));
        if to == PortId::UPLINK && (tx_queue.is_empty() || tx_queue.sent != sent) {
            self.uplink_progress_at = self.now;
        } else if !tx_queue.is_empty()
            && (to != PortId::UPLINK
                || self.now.since(self.uplink_progress_at) > UPLINK_STALL_TIMEOUT)
        {
            (0..tx_queue.clear()).for_each(|_| self.drops.count(DropReason::QueueFull));
        }
        outcome
    }

    /// Expires flows, fragments and neighbour queries, and probes the endpoints that are booting.
    pub fn tick(&mut self, now: Instant) {
        self.now = now;
        self.resets.expire(now);
        self.probe_booting_members();
        for (number, port) in (0..).zip(&mut self.ports) {
            let lost = port.fragments.take_lost(now) + port.unsteered_fragments.take_lost(now);
            (0..lost).for_each(|_| self.drops.count(DropReason::OrphanFragment));
            if let Some(endpoint) = &mut self.endpoints.0[usize::from(number)] {
                endpoint.queries.retain(|_, query| query.until > now);
                self.flows.sweep(PortId(number), now);
            }
        }
    }

    /// The drop counters, by reason.
    pub fn drops(&self) -> &Drops {
        &self.drops
    }

    /// The number of frames received from a port, and the number sent to it.
    pub fn frames(&self, port: PortId) -> [u64; 2] {
        [self.ports[port.index()].frames_from, self.ports[port.index()].tx_queue.sent]
    }

    /// Queues a discovery message, unless there was no buffer to build it in.
    fn send(&mut self, to: PortId, vlan: u16, frame: Option<Frame>) -> Result<(), DropReason> {
        let frame = frame.ok_or(DropReason::NoBuffer)?;
        self.emit(to, vlan, frame.to, frame.packet)
    }

    #[inline]
    fn count_drop(&mut self, outcome: Result<(), DropReason>) {
        if let Err(reason) = outcome {
            self.drops.count(reason);
        }
    }

    /// The VLAN of a shared or endpoint address, or `None` for any other address.
    #[inline(always)]
    fn local_vlan(&self, address: PackedIp) -> Option<u16> {
        // Most switches have a handful of addresses, for which a scan beats a binary search.
        let near = if self.local.len() > 8 {
            self.local.partition_point(|&(it, _)| it < address)
        } else {
            0
        };
        self.local[near..].iter().take(8).find(|&&(it, _)| it == address).map(|&(_, vlan)| vlan)
    }

    /// The uplink's IPv6 link-local address.
    fn link_local(&self) -> PackedIp {
        self.shared.last().copied().unwrap_or(PackedIp(Ipv6Addr::UNSPECIFIED.to_bits()))
    }
}

/// Where a received frame is from.
#[derive(Clone, Copy)]
struct Origin {
    port: PortId,
    vlan: u16,
    /// The frame's source MAC address.
    mac: Mac,
    /// The frame's destination MAC address.
    destination: Mac,
    /// Whether the frame is the copy of one that a bound socket has sent. `port` is then the host's.
    is_bound: bool,
}

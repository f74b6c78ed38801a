//! The switch as a whole: frames and time go in, frames come out.

mod attach;
mod dhcp;
mod forward;
mod icmp_errors;
mod multicast;
mod neighbours;
mod replies;
mod routers;
mod routing;

use alloc::{boxed::Box, vec::Vec};
use core::{net::Ipv6Addr, time::Duration};

use pinnace_dma::{Batch, Link, LinkError, Mac, Pool};
use pinnace_time::Instant;

use crate::{
    Config, DropReason, Drops,
    claims::Claims,
    endpoint::Endpoints,
    flows::Flows,
    fragments::Fragments,
    hash::KeyedHasher,
    packet::PackedIp,
    port::{MAX_PORTS, PortId},
    rate_limit::RateLimits,
    tx_queue::TxQueue,
};

const BATCH: usize = 64;
/// What endpoints take the switch, and each other, to be.
const INNER_MAC: Mac = Mac([0x02, 0x70, 0x69, 0x6e, 0x6e, 0x00]);
/// How long the endpoints wait for an uplink that takes nothing.
const UPLINK_STALL_TIMEOUT: Duration = Duration::from_millis(100);

/// What the uplink and the endpoints have alike.
struct SwitchPort {
    tx_queue: TxQueue,
    fragments: Fragments,
    frames_from: u64,
}

/// Sees a frame that has come in, or that the switch has made.
type Capture = Box<dyn FnMut(&[u8])>;

/// One uplink and its endpoints.
///
/// For each port in turn, call [`receive`](Self::receive), and then
/// [`transmit`](Self::transmit) for each port that [is due](Self::next_pending_port).
pub struct Switch {
    config: Config,
    /// The shared addresses with the uplink's link-local one, which is the last.
    shared: Vec<PackedIp>,
    /// Every address that leads here, with its VLAN, in order.
    local: Vec<(PackedIp, u16)>,
    endpoints: Endpoints,
    host: Option<PortId>,
    ports: Vec<SwitchPort>,
    claims: Claims,
    flows: Flows,
    /// The ports that have been given frames.
    pending_ports: Vec<PortId>,
    arrived: Batch,
    pool: Pool,
    now: Instant,
    /// When the uplink last had nothing waiting, or took something.
    uplink_progress_at: Instant,
    limits: RateLimits,
    drops: Drops,
    capture: Option<Capture>,
}

impl Switch {
    /// How often to call [`tick`](Self::tick).
    pub const TICK: Duration = Duration::from_secs(1);

    /// A switch with no endpoint.
    pub fn new(config: Config, now: Instant) -> Self {
        let link_local = pinnace_wire::address::link_local(config.mac);
        let others = config.addresses.iter().filter(|net| net.addr() != link_local.addr());
        let port = |_| SwitchPort {
            tx_queue: TxQueue::new(),
            fragments: Fragments::default(),
            frames_from: 0,
        };
        let mut switch = Self {
            shared: others.chain([&link_local]).map(|net| net.addr().into()).collect(),
            local: Vec::new(),
            endpoints: Endpoints((0..MAX_PORTS).map(|_| None).collect()),
            host: None,
            ports: (0..MAX_PORTS).map(port).collect(),
            claims: Claims::new(),
            flows: Flows::new(KeyedHasher::new(&config.seed), config.max_flows),
            pending_ports: Vec::new(),
            arrived: Batch::new(BATCH),
            // The uplink's queue, and a batch on its way to another port.
            pool: Pool::new(1024, 2 * BATCH),
            now,
            uplink_progress_at: now,
            limits: RateLimits::default(),
            drops: Drops::default(),
            capture: None,
            config,
        };
        switch.rebuild_local_addresses();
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
        if from != PortId::UPLINK && self.is_uplink_congested() {
            return Ok(0);
        }
        let outcome = link.receive(&self.pool, &mut self.arrived);
        let count = BATCH - self.arrived.room();
        self.ports[from.index()].frames_from += count as u64;
        while let Some(frame) = self.arrived.pop() {
            self.capture.iter_mut().for_each(|capture| capture(&frame));
            let outcome = self.handle_frame(from, frame);
            self.count_drop(outcome);
        }
        outcome.map(|()| count)
    }

    /// Whether frames wait for room in the uplink.
    #[inline]
    pub fn is_uplink_congested(&self) -> bool {
        !self.ports[0].tx_queue.is_empty()
    }

    /// A port that has been given frames since it last transmitted.
    #[inline]
    pub fn next_pending_port(&mut self) -> Option<PortId> {
        self.pending_ports.pop()
    }

    /// Sends a port's frames. What an endpoint has no room for is dropped, so that it can
    /// hold up no other. With no link, all of them are.
    pub fn transmit(&mut self, to: PortId, link: Option<&mut dyn Link>) -> Result<(), LinkError> {
        let tx_queue = &mut self.ports[to.index()].tx_queue;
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

    /// Lets flows, fragments and neighbours expire.
    pub fn tick(&mut self, now: Instant) {
        self.now = now;
        for (number, port) in (0..).zip(&mut self.ports) {
            port.fragments.expire(now);
            (0..core::mem::take(&mut port.fragments.lost))
                .for_each(|_| self.drops.count(DropReason::OrphanFragment));
            if let Some(endpoint) = &mut self.endpoints.0[usize::from(number)] {
                endpoint.queries.retain(|_, query| query.until > now);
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
        [self.ports[port.index()].frames_from, self.ports[port.index()].tx_queue.sent]
    }

    #[inline]
    fn count_drop(&mut self, outcome: Result<(), DropReason>) {
        if let Err(reason) = outcome {
            self.drops.count(reason);
        }
    }

    /// The VLAN of an address that leads here.
    #[inline(always)]
    fn local_vlan(&self, address: PackedIp) -> Option<u16> {
        // Most switches have a handful, and for those a scan is quicker.
        let near = if self.local.len() > 8 {
            self.local.partition_point(|&(it, _)| it < address)
        } else {
            0
        };
        self.local[near..].iter().take(8).find(|&&(it, _)| it == address).map(|&(_, vlan)| vlan)
    }

    fn link_local(&self) -> PackedIp {
        self.shared.last().copied().unwrap_or(PackedIp(Ipv6Addr::UNSPECIFIED.to_bits()))
    }
}

/// Where a frame came from.
#[derive(Clone, Copy)]
struct Origin {
    port: PortId,
    vlan: u16,
    mac: Mac,
}

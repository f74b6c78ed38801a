//! The switch as a whole: frames and time go in, frames come out.

mod answers;
mod attach;
mod dhcp;
mod errors;
mod groups;
mod neighbours;
mod path;
mod route;
mod routers;

use std::{net::Ipv6Addr, time::Duration};

use pinnace_dma::{Batch, Link, LinkError, Mac, Pool};
use pinnace_time::Instant;
pub use route::Route;

use crate::{
    Config, DropReason, Drops, claims::Claims, endpoint::Endpoints, flows::Flows,
    fragments::Fragments, outbox::Outbox, wire::Address,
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
/// [`transmit`](Self::transmit) for each port that [is due](Self::next_pending_port).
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
        let link_local = pinnace_wire::address::link_local(config.mac);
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
        if from != PortId::UPLINK && self.is_uplink_congested() {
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
    pub fn is_uplink_congested(&self) -> bool {
        !self.ports[0].outbox.is_empty()
    }

    /// A port that has been given frames since it last transmitted.
    #[inline]
    pub fn next_pending_port(&mut self) -> Option<PortId> {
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

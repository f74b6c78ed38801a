//! Stacks, the wire between them, and their clock.

use std::{
    collections::VecDeque,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    task::{Poll, Waker},
    time::Duration,
};

use pinnace_dma::{Batch, Checksum, DmaMemory, Link, LinkError, LinkInfo, Mac, Pool, checksum};
use pinnace_stack::{Config, ConnectionId, Error, IpNet, ListenerId, Stack};
use pinnace_time::Instant;

pub const NOOP: &Waker = Waker::noop();
pub const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(ip(1)), 80);

pub const fn ip(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, host)
}

pub fn mac(host: u8) -> Mac {
    Mac([2, 0, 0, 0, 0, host])
}

pub fn ready<T>(poll: Poll<T>) -> Option<T> {
    match poll {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

/// A link on which every checksum is made and checked.
pub struct Wire {
    mac: Mac,
    /// Whether the link does scatter-gather and checksum offload.
    gathers: bool,
    /// Where received frames go instead of the stack's pool, as on a NIC.
    pub dma_pool: Option<Pool>,
    pub inbox: VecDeque<Vec<u8>>,
    pub outbox: Vec<Vec<u8>>,
}

impl Link for Wire {
    fn info(&self) -> LinkInfo {
        let checksum_offload = self.gathers;
        LinkInfo { mac: self.mac, mtu: 1500, checksum_offload, segmentation_offload: false }
    }

    fn gathers(&self) -> bool {
        self.gathers
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        while batch.room() > 0
            && let Some(bytes) = self.inbox.pop_front()
        {
            let mut frame = self.dma_pool.as_ref().unwrap_or(pool).take(bytes.len()).unwrap();
            frame.copy_from_slice(&bytes);
            batch.push(frame);
        }
        Ok(())
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        while let Some(frame) = batch.pop() {
            let mut bytes = [&frame, frame.tail()].concat();
            assert!(bytes.len() <= 1514 && (self.gathers || frame.tail().is_empty()));
            if let Checksum::Partial { start, offset } = frame.offload().checksum {
                assert!(self.gathers);
                let covered = &mut bytes[start.into()..];
                let sum = !checksum::data(covered);
                covered[offset.into()..][..2].copy_from_slice(&sum.to_be_bytes());
            }
            assert!(self.outbox.len() < 100_000, "the stack sends without end");
            self.outbox.push(bytes);
        }
        Ok(())
    }
}

pub struct Node {
    pub stack: Stack,
    pub wire: Wire,
    pub now: Instant,
}

impl Node {
    /// A host with the addresses 10.0.0.`host` and fd00::`host`.
    pub fn new(host: u8, max_connections: usize) -> Self {
        Self::configured(host, false, |config| config.max_connections = max_connections)
    }

    /// Like [`Node::new`], with a choice of whether the link does scatter-gather, and with the
    /// configuration as `change` leaves it.
    pub fn configured(host: u8, gathers: bool, change: impl FnOnce(&mut Config)) -> Self {
        let addresses = vec![
            IpNet::new_assert(ip(host).into(), 24),
            format!("fd00::{host}/64").parse().unwrap(),
        ];
        let mut config = Config {
            addresses,
            slaac: true,
            max_connections: 8,
            buffer_memory: 8 << 20,
            ..Config::new([host; 32])
        };
        change(&mut config);
        let wire = Wire {
            mac: mac(host),
            gathers,
            dma_pool: None,
            inbox: VecDeque::new(),
            outbox: Vec::new(),
        };
        let now = Instant::from_micros(1_000_000);
        Self { stack: Stack::for_link(&config, &wire, now), wire, now }
    }

    /// Makes its link receive into DMA memory.
    pub fn use_dma_memory(&mut self) {
        let mut memory = DmaMemory::new(Pool::footprint(256, 0));
        self.wire.dma_pool = Pool::in_memory(&mut memory, 256, 0);
    }

    /// Lets `span` pass, and then processes every frame that has arrived.
    pub fn step(&mut self, span: Duration) {
        self.now = self.now + span;
        loop {
            self.stack.receive(&mut self.wire, self.now).unwrap();
            self.stack.transmit(&mut self.wire).unwrap();
            if self.wire.inbox.is_empty() {
                break;
            }
        }
    }

    /// Lets `seconds` pass, waking only at the stack's deadlines. Returns how often it woke.
    pub fn sleep(&mut self, seconds: u64) -> usize {
        let (until, mut wakes) = (self.now + Duration::from_secs(seconds), 0);
        self.step(Duration::ZERO);
        while self.now < until {
            self.step(self.stack.deadline().min(until).since(self.now));
            wakes += 1;
            assert!(wakes < 100_000, "the stack spins");
        }
        wakes
    }

    pub fn accept(&mut self, listener: ListenerId) -> Option<ConnectionId> {
        ready(self.stack.tcp().accept(listener, NOOP))
    }

    /// Writes as much as fits.
    pub fn write(&mut self, id: ConnectionId, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        let mut copy = |room: &mut [u8]| std::io::Read::read(&mut rest, room).unwrap();
        while let Poll::Ready(Ok(1..)) = self.stack.tcp().send(id, NOOP, &mut copy) {}
        bytes.len() - rest.len()
    }

    /// Appends what has arrived. True at the end of the stream.
    pub fn read(&mut self, id: ConnectionId, into: &mut Vec<u8>) -> Result<bool, Error> {
        loop {
            let take = |bytes: &[u8]| {
                into.extend(bytes);
                bytes.len()
            };
            match self.stack.tcp().receive(id, NOOP, take)? {
                Poll::Pending => return Ok(false),
                Poll::Ready(0) => return Ok(true),
                Poll::Ready(_) => {}
            }
        }
    }
}

/// Two stacks on one wire.
pub struct Pair {
    pub server: Node,
    pub client: Node,
    pub listener: ListenerId,
}

impl Pair {
    pub fn new(limit: usize, backlog: usize) -> Self {
        let mut server = Node::new(1, limit);
        let listener = server.stack.tcp().listen(SERVER.port(), backlog).unwrap();
        Self { server, client: Node::new(2, 1000), listener }
    }

    /// Lets `span` pass on both stacks, and then delivers each one's frames to the other.
    pub fn exchange_frames(&mut self, span: Duration) {
        self.server.step(span);
        self.client.step(span);
        self.server.wire.inbox.extend(self.client.wire.outbox.drain(..));
        self.client.wire.inbox.extend(self.server.wire.outbox.drain(..));
    }

    pub fn run(&mut self, millis: u32) {
        (0..millis).for_each(|_| self.exchange_frames(Duration::from_millis(1)));
    }

    /// Opens a connection, and returns its ID on the client and on the server.
    pub fn connect(&mut self, to: SocketAddr) -> (ConnectionId, ConnectionId) {
        let client = self.client.stack.tcp().connect(to).unwrap();
        self.run(8);
        (client, self.server.accept(self.listener).unwrap())
    }
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..=250).cycle().take(len).collect()
}

/// A seeded generator, so that a failure repeats.
pub struct SeededRng(pub u64);

impl SeededRng {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        usize::try_from(self.0 >> 33).unwrap() % limit
    }
}

/// The seeds to run: `usual` of them, or as many as `PINNACE_SEEDS` says.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("PINNACE_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

//! The workers that share one uplink, and the header of a frame that one hands to another.

use core::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::{PortId, packet::FiveTuple};

/// One of the switches that share an uplink, each of which has some of its queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Worker {
    index: u8,
    count: u8,
}

impl Worker {
    /// The most workers that an uplink can have.
    pub const MAX: u8 = 16;
    /// The worker of an uplink that has no other.
    pub const ONLY: Self = Self { index: 0, count: 1 };

    /// Each of `count` workers, or of [`MAX`](Self::MAX) if that is fewer.
    pub fn all(count: u8) -> impl Iterator<Item = Self> {
        let count = count.min(Self::MAX);
        (0..count).map(move |index| Self { index, count })
    }

    /// The worker's number, from 0.
    #[inline]
    pub fn index(self) -> u8 {
        self.index
    }

    /// The number of workers, with this one.
    #[inline]
    pub fn count(self) -> u8 {
        self.count
    }

    /// Whether this is the worker that handles ARP, DHCP, multicast and the like for all.
    #[inline]
    pub fn is_first(self) -> bool {
        self.index == 0
    }

    /// The worker that a hash of a flow's ports picks. It is the same in both directions, and
    /// whatever the addresses are translated to.
    pub(crate) fn by_ports(self, tuple: &FiveTuple) -> u8 {
        let hash = u32::from(tuple.source_port ^ tuple.destination_port).wrapping_mul(0x9e37_79b9);
        ((u64::from(hash) * u64::from(self.count)) >> 32).to_le_bytes()[0]
    }
}

/// What one worker has learned about an endpoint from its frames, and the others must be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EndpointChange {
    /// The endpoint has finished booting.
    Booted,
    /// The endpoint has leased this address by DHCP.
    Leased(Ipv4Addr),
}

/// The search for the worker that has a packet's flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Search {
    /// The worker that is asked first.
    pub likely: u8,
    /// The worker that routes the packet if none has its flow.
    pub fallback: u8,
    /// A bit for each worker that has yet to be asked.
    pub unasked: u16,
    /// The packet's source and destination ports, which a later fragment does not have itself.
    pub ports: [u16; 2],
}

/// What a worker is asked to do with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Send it to the port, whose link that worker has.
    Deliver,
    /// Handle it as if it had just come in by the port.
    Handle,
    /// Route it if that worker has its flow, and otherwise pass it on.
    Search(Search),
}

/// The header in front of a frame that is on its way to another worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handover {
    pub task: Task,
    pub port: PortId,
    /// The serial number of the port's endpoint. The port may have another by the time that the
    /// frame arrives.
    pub serial: u32,
}

impl Handover {
    pub const LEN: usize = 14;

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let unused = Search { likely: 0, fallback: 0, unasked: 0, ports: [0; 2] };
        let (task, search) = match self.task {
            Task::Deliver => (0, unused),
            Task::Handle => (1, unused),
            Task::Search(search) => (2, search),
        };
        let ([port, _], [a, b, c, d]) = (self.port.0.to_le_bytes(), self.serial.to_le_bytes());
        let [[e, f], [g, h], [i, j]] =
            [search.unasked, search.ports[0], search.ports[1]].map(u16::to_le_bytes);
        [task, port, a, b, c, d, search.likely, search.fallback, e, f, g, h, i, j]
    }

    /// Reads a header. `None` if it names an unknown task, or a worker beyond the first `count`.
    pub fn parse(bytes: [u8; Self::LEN], count: u8) -> Option<Self> {
        let [task, port, a, b, c, d, likely, fallback, e, f, g, h, i, j] = bytes;
        let [unasked, ports @ ..] = [[e, f], [g, h], [i, j]].map(u16::from_le_bytes);
        let task = match task {
            0 => Task::Deliver,
            1 => Task::Handle,
            2 if likely.max(fallback) < count && u32::from(unasked) >> count == 0 => {
                Task::Search(Search { likely, fallback, unasked, ports })
            }
            _ => return None,
        };
        Some(Self { task, port: PortId(port.into()), serial: u32::from_le_bytes([a, b, c, d]) })
    }
}

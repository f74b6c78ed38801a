//! What the table keeps for each connection and listener.

use alloc::collections::VecDeque;
use core::{
    hash::{Hash, Hasher},
    net::SocketAddr,
    task::Waker,
};

use pinnace_tcp::{Tcb, TimeWait};
use pinnace_time::Instant;
use pinnace_wire::address::to_bits;

use crate::egress::AddressPair;

/// Its entries in the table's slab, index, timers and queues.
const ENTRIES: usize = 16 + 11 + 32 + 8 + 8;
/// An idle connection on the heap, with those tables just after they have doubled in size.
const IDLE: usize = size_of::<Connection>() + 16 + 2 * ENTRIES;
/// For each, another may be in TIME-WAIT.
pub const FOOTPRINT: usize = IDLE + 2 * TimeWait::FOOTPRINT;

const _: () = assert!(IDLE < 1024);

/// The two ends of a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SocketPair {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl SocketPair {
    #[inline]
    pub fn ips(&self) -> AddressPair {
        AddressPair { source: self.local.ip(), destination: self.remote.ip() }
    }
}

impl Hash for SocketPair {
    #[inline(always)]
    #[expect(
        clippy::cast_possible_truncation,
        reason = "its last bits tell our few addresses apart"
    )]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let ports = u32::from(self.remote.port()) << 16 | u32::from(self.local.port());
        if let (SocketAddr::V4(local), SocketAddr::V4(remote)) = (self.local, self.remote) {
            let [local, remote] = [local, remote].map(|it| u64::from(it.ip().to_bits()));
            hasher.write_u64(local << 32 | remote);
            return hasher.write_u32(ports);
        }
        let remote = to_bits(self.remote.ip());
        hasher.write_u64(remote as u64);
        hasher.write_u64((remote >> 64) as u64);
        hasher.write_u64((to_bits(self.local.ip()) as u64) << 32 | u64::from(ports));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// In this listener's backlog, still shaking hands.
    Backlog(usize),
    /// In the program's hands, or in a listener's queue for it.
    Application,
    /// Closed by the program, and finishing on its own.
    Orphan,
}

pub struct Connection {
    pub tcb: Tcb,
    pub pair: SocketPair,
    /// A secret hash of its ends, so that peers cannot pick ports that collide.
    pub key: u64,
    pub owner: Owner,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
    /// Whether it is in the queue for output.
    pub dirty: bool,
    pub expendable_since: Instant,
}

impl Connection {
    #[inline]
    pub fn wake(&mut self) {
        if let Some(reader) = self.reader.take_if(|_| self.tcb.is_readable()) {
            reader.wake();
        }
        if let Some(writer) = self.writer.take_if(|_| self.tcb.is_writable()) {
            writer.wake();
        }
    }
}

pub struct Listener {
    pub local: SocketAddr,
    /// The most connections that are shaking hands, and the most that wait to be accepted.
    pub backlog: usize,
    pub handshakes: usize,
    pub ready: VecDeque<usize>,
    pub acceptor: Option<Waker>,
    /// Until then an ACK may bring back a cookie. At other times none can be guessed.
    pub cookies_until: Instant,
}

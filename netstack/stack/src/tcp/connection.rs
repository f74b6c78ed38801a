//! What the table keeps for each connection and listener.

use alloc::collections::VecDeque;
use core::{
    hash::{BuildHasher, Hash, Hasher},
    net::SocketAddr,
    task::Waker,
    time::Duration,
};

use pinnace_time::Instant;
use siphasher::sip::SipHasher13;

use super::machine::{Machine, Phase};
use crate::{Error, egress::Path, hops::bits};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(20);
/// How long written data may go without any of it being acknowledged.
const STALL_LIMIT: Duration = Duration::from_secs(120);
/// The same once the program has let go, and also the wait for the peer's FIN.
const ORPHAN_LIMIT: Duration = Duration::from_secs(30);
const TIME_WAIT: Duration = Duration::from_secs(10);

/// The two ends of a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Ends {
    #[inline]
    pub fn path(&self) -> Path {
        Path { source: self.local.ip(), destination: self.remote.ip() }
    }
}

impl Hash for Ends {
    /// We have few addresses, so ours is left out.
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(bits(self.remote.ip()));
        hasher.write_u32(u32::from(self.remote.port()) << 16 | u32::from(self.local.port()));
    }
}

/// A secret hash, so that peers cannot pick ports that collide.
pub struct Keyed(pub SipHasher13);

impl BuildHasher for Keyed {
    type Hasher = SipHasher13;

    #[inline]
    fn build_hasher(&self) -> SipHasher13 {
        self.0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// In this listener's backlog, still shaking hands.
    Backlog(usize),
    /// In the program's hands, or in a listener's queue for it.
    Program,
    /// Closed by the program, and finishing on its own.
    Nobody,
}

pub struct Connection {
    pub machine: Machine,
    pub ends: Ends,
    /// Tells this connection from an earlier one in the same slot.
    pub serial: u64,
    pub owner: Owner,
    /// The phase that the table last acted on.
    pub phase: Phase,
    /// What to report in place of a plain reset.
    pub failure: Option<Error>,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
    /// Whether it is in the queue for output.
    pub dirty: bool,
    /// When its peer last moved it on, or when it began to wait for that.
    pub progress: Instant,
    pub expendable_since: Instant,
}

impl Connection {
    /// When to stop waiting for the peer.
    #[inline]
    pub fn give_up_at(&self) -> Instant {
        self.progress
            + match (self.phase, self.owner) {
                (Phase::Opening, _) => HANDSHAKE_LIMIT,
                (Phase::Open, Owner::Nobody) => ORPHAN_LIMIT,
                (Phase::Open, _) if self.machine.unacknowledged() > 0 => STALL_LIMIT,
                (Phase::TimeWait, Owner::Nobody) => TIME_WAIT,
                _ => return Instant::NEVER,
            }
    }

    #[inline]
    pub fn wake(&mut self) {
        if let Some(reader) = self.reader.take_if(|_| self.machine.is_readable()) {
            reader.wake();
        }
        if let Some(writer) = self.writer.take_if(|_| self.machine.is_writable()) {
            writer.wake();
        }
    }
}

pub struct Listener {
    pub port: u16,
    /// The most connections that are shaking hands or waiting to be accepted.
    pub backlog: usize,
    pub handshakes: usize,
    pub ready: VecDeque<usize>,
    pub acceptor: Option<Waker>,
}

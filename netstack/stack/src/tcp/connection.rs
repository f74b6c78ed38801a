//! What the table keeps for each connection and listener.

use alloc::{collections::VecDeque, rc::Rc};
use core::{
    hash::{Hash, Hasher},
    net::SocketAddr,
    task::Waker,
};

use pinnace_tcp::{Tcb, TimeWait};
use pinnace_time::Instant;
use pinnace_wire::address::to_bits;

use crate::egress::AddressPair;

/// The bytes of one connection's entries in the table's slab, index, timers and queues.
const ENTRIES: usize = 16 + 11 + 32 + 8 + 8;
/// The heap memory of an idle connection, just after those tables have doubled in size.
const IDLE: usize = size_of::<Connection>() + 16 + 2 * ENTRIES;
/// The most memory for one connection. It includes a TIME-WAIT entry, since there may be as many of
/// those as there are connections.
pub const FOOTPRINT: usize = IDLE + 2 * TimeWait::FOOTPRINT;

const _: () = assert!(IDLE < 1024);

/// The local and remote addresses and ports that identify a connection.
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
        reason = "the low bits tell our few local addresses apart"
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

/// Who is responsible for closing a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The listener with this ID, while the handshake is under way.
    Backlog(usize),
    /// The application, which has accepted the connection or will find it in the accept queue.
    Application,
    /// The stack. The application has closed the connection, which is still finishing.
    Orphan,
}

/// One entry in the connection table.
pub struct Connection {
    pub tcb: Tcb,
    pub pair: SocketPair,
    /// A keyed hash of `pair`, so that peers cannot pick ports that collide.
    pub key: u64,
    pub owner: Owner,
    pub reader: Option<Waker>,
    /// Whether the reader waits only for the connection to fail.
    pub awaits_failure: bool,
    pub writer: Option<Waker>,
    /// A token that is kept until everything written has been acknowledged.
    pub delivery_token: Option<Rc<()>>,
    /// Whether the connection is queued for output.
    pub dirty: bool,
    pub expendable_since: Instant,
}

impl Connection {
    /// Wakes the reader and the writer, if they can make progress.
    #[inline]
    pub fn wake(&mut self) {
        let is_due = || {
            if self.awaits_failure { self.tcb.failure().is_some() } else { self.tcb.is_readable() }
        };
        if let Some(reader) = self.reader.take_if(|_| is_due()) {
            reader.wake();
        }
        if let Some(writer) = self.writer.take_if(|_| self.tcb.is_writable()) {
            writer.wake();
        }
    }
}

/// A listening socket.
pub struct Listener {
    pub local: SocketAddr,
    /// The limit on handshakes under way, and also on connections that wait to be accepted.
    pub backlog: usize,
    pub handshakes: usize,
    /// How much of the table's room for new clients is left to other listeners.
    pub margin: usize,
    pub ready: VecDeque<usize>,
    pub acceptor: Option<Waker>,
    /// SYN cookies are accepted until this time. While none has been sent, none can be guessed.
    pub cookies_until: Instant,
}

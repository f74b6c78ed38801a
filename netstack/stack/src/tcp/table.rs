//! The table of connections: which one a segment is for, and when each starts and ends.
//!
//! No step here looks at more than a fixed number of connections.

use alloc::{collections::VecDeque, vec::Vec};
use core::{net::SocketAddr, time::Duration};

use hashbrown::HashMap;
use pinnace_dma::Packet;
use pinnace_time::{Instant, Timers};
use siphasher::sip::SipHasher13;
use slab::Slab;
use smoltcp::wire::TcpPacket;

use super::{
    connection::{Connection, Ends, Keyed, Listener, Owner},
    machine::{Engine, Machine, Phase},
};
use crate::{DropReason, Error, egress::Path, network::Network};

/// A connection in TIME-WAIT still holds its buffers, so only the newest are kept.
const MAX_TIME_WAIT: usize = 64;
/// How many slots one SYN searches for an idle connection to shed.
const SHED_SEARCH: usize = 64;
/// A client gets this long to send its request before it counts as idle.
const SHED_AGE: Duration = Duration::from_secs(1);

pub struct Table {
    pub(super) connections: Slab<Connection>,
    pub(super) listeners: Slab<Listener>,
    pub(super) by_ends: HashMap<Ends, usize, Keyed>,
    pub(super) by_port: HashMap<u16, usize, Keyed>,
    pub(super) engine: Engine,
    pub(super) limit: usize,
    /// Machines of closed connections, kept for their buffers.
    spare: Vec<Machine>,
    dirty: VecDeque<usize>,
    timers: Timers,
    /// Slots and serials, oldest first. Some may have ended already.
    time_wait: VecDeque<(usize, u64)>,
    serial: u64,
    shed_cursor: usize,
}

impl Table {
    pub fn new(limit: usize, hasher: SipHasher13, seed: u64, network: &mut Network) -> Self {
        Self {
            connections: Slab::new(),
            listeners: Slab::new(),
            by_ends: HashMap::with_hasher(Keyed(hasher)),
            by_port: HashMap::with_hasher(Keyed(hasher)),
            engine: Engine::new(seed, network),
            limit,
            spare: Vec::new(),
            dirty: VecDeque::new(),
            timers: Timers::default(),
            time_wait: VecDeque::with_capacity(MAX_TIME_WAIT),
            serial: 0,
            shed_cursor: 0,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.timers.next()
    }

    pub fn is_settled(&self) -> bool {
        let settled =
            |it: &Connection| it.phase == Phase::Closed || it.machine.unacknowledged() == 0;
        self.dirty.is_empty() && self.connections.iter().all(|(_, connection)| settled(connection))
    }

    /// Takes in a segment whose addresses and checksum are good.
    #[inline]
    pub fn input(
        &mut self,
        segment: Packet,
        path: Path,
        network: &mut Network,
    ) -> Result<(), DropReason> {
        let header = TcpPacket::new_checked(&*segment)?;
        let ends = Ends {
            local: SocketAddr::new(path.destination, header.dst_port()),
            remote: SocketAddr::new(path.source, header.src_port()),
        };
        let opens = header.syn() && !(header.ack() || header.rst() || header.fin());
        let sequence = header.seq_number();
        let mut found = self.by_ends.get(&ends).copied();
        // A SYN ends TIME-WAIT, and so does the leftover of a connection that was reset.
        if opens && let Some(id) = found.take_if(|&mut id| self.is_over(id)) {
            self.by_ends.remove(&ends);
            self.release_if_unowned(id);
        }
        let id = match (found, || self.by_port.get(&ends.local.port()).copied()) {
            (Some(id), _) => id,
            (None, listener) => match listener().filter(|_| opens) {
                Some(listener) => self.admit(listener, ends, network)?,
                None => {
                    self.engine.input(None, segment, &ends, network);
                    return Err(DropReason::ClosedPort);
                }
            },
        };
        let connection = &mut self.connections[id];
        if connection.machine.is_wild(sequence) {
            return Err(DropReason::WildSequence);
        }
        let unacknowledged = connection.machine.unacknowledged();
        self.engine.input(Some(&mut connection.machine), segment, &ends, network);
        if connection.machine.unacknowledged() < unacknowledged {
            connection.progress = network.now;
        }
        self.changed(id, network.now);
        Ok(())
    }

    fn is_over(&self, id: usize) -> bool {
        matches!(self.connections[id].phase, Phase::TimeWait | Phase::Closed)
    }

    fn admit(
        &mut self,
        listener: usize,
        ends: Ends,
        network: &mut Network,
    ) -> Result<usize, DropReason> {
        let Listener { backlog, handshakes, ready, .. } = &self.listeners[listener];
        if handshakes + ready.len() >= *backlog {
            return Err(DropReason::BacklogFull);
        }
        // Shedding starts early because a slot comes free only when its program lets go.
        if self.connections.len() + self.limit / 16 + 1 >= self.limit
            && !self.end_oldest_time_wait()
        {
            self.shed(network);
        }
        let id = self
            .open(ends, Owner::Backlog(listener), network.now)
            .ok_or(DropReason::ConnectionLimit)?;
        self.engine.accept(&mut self.connections[id].machine, &ends);
        self.listeners[listener].handshakes += 1;
        Ok(id)
    }

    /// Gives a new connection a slot, unless the table is full.
    pub(super) fn open(&mut self, ends: Ends, owner: Owner, now: Instant) -> Option<usize> {
        if self.connections.len() >= self.limit && !self.end_oldest_time_wait() {
            return None;
        }
        self.serial += 1;
        let id = self.connections.insert(Connection {
            machine: self.spare.pop().unwrap_or_else(Machine::new),
            ends,
            serial: self.serial,
            owner,
            phase: Phase::Opening,
            failure: None,
            reader: None,
            writer: None,
            dirty: false,
            progress: now,
            expendable_since: Instant::NEVER,
        });
        self.by_ends.insert(ends, id);
        Some(id)
    }

    fn end_oldest_time_wait(&mut self) -> bool {
        while let Some((id, serial)) = self.time_wait.pop_front() {
            if self.connections.get(id).is_some_and(|connection| connection.serial == serial) {
                self.release_if_unowned(id);
                return true;
            }
        }
        false
    }

    /// Resets one connection that has been expendable for a while, if one is found.
    fn shed(&mut self, network: &mut Network) {
        for _ in 0..SHED_SEARCH {
            self.shed_cursor = (self.shed_cursor + 1) % self.limit.max(1);
            if let Some(connection) = self.connections.get(self.shed_cursor)
                && connection.phase == Phase::Open
                && connection.expendable_since + SHED_AGE <= network.now
                && connection.machine.unacknowledged() == 0
            {
                network.count(DropReason::ConnectionShed);
                return self.abort(self.shed_cursor, Error::Reset, network.now);
            }
        }
    }

    pub(super) fn abort(&mut self, id: usize, why: Error, now: Instant) {
        let connection = &mut self.connections[id];
        connection.failure.get_or_insert(why);
        connection.machine.abort();
        self.changed(id, now);
    }

    /// Acts on whatever just happened to a connection's machine.
    #[inline]
    pub(super) fn changed(&mut self, id: usize, now: Instant) {
        let connection = &mut self.connections[id];
        let phase = connection.machine.phase();
        if phase != connection.phase {
            if (connection.phase, phase) == (Phase::Opening, Phase::Closed) {
                connection.failure.get_or_insert(Error::Refused);
            }
            (connection.phase, connection.progress) = (phase, now);
            if let Owner::Backlog(listener) = connection.owner {
                let listener = &mut self.listeners[listener];
                listener.handshakes -= 1;
                connection.owner =
                    if phase == Phase::Open { Owner::Program } else { Owner::Nobody };
                if phase == Phase::Open {
                    listener.ready.push_back(id);
                    listener.acceptor.take().into_iter().for_each(core::task::Waker::wake);
                }
            }
            if phase == Phase::TimeWait && connection.owner == Owner::Nobody {
                self.enter_time_wait(id);
            }
        }
        let connection = &mut self.connections[id];
        if connection.owner == Owner::Nobody {
            // Unread input is discarded. A reset could cost the peer our last bytes.
            while let core::task::Poll::Ready(Ok(1..)) = connection.machine.receive(<[u8]>::len) {}
        }
        connection.wake();
        self.touch(id);
    }

    pub(super) fn enter_time_wait(&mut self, id: usize) {
        if self.time_wait.len() == MAX_TIME_WAIT
            && let Some((oldest, serial)) = self.time_wait.pop_front()
            // One that still owes its last ACK is left to its timer.
            && self.connections.get(oldest).is_some_and(|it| it.serial == serial && !it.dirty)
        {
            self.release_if_unowned(oldest);
        }
        self.time_wait.push_back((id, self.connections[id].serial));
    }

    /// Queues a connection for output.
    #[inline]
    pub(super) fn touch(&mut self, id: usize) {
        if !core::mem::replace(&mut self.connections[id].dirty, true) {
            self.dirty.push_back(id);
        }
    }

    fn unmap(&mut self, id: usize) {
        let ends = self.connections[id].ends;
        if self.by_ends.get(&ends) == Some(&id) {
            self.by_ends.remove(&ends);
        }
    }

    fn release_if_unowned(&mut self, id: usize) {
        if self.connections[id].owner == Owner::Nobody {
            self.unmap(id);
            self.timers.set(id, Instant::NEVER);
            self.spare.push(self.connections.remove(id).machine);
        }
    }

    /// Fires the timers that are due.
    #[inline]
    pub fn expire(&mut self, network: &mut Network) {
        while let Some(id) = self.timers.pop(network.now) {
            let connection = &self.connections[id];
            if network.now < connection.give_up_at() {
                self.touch(id);
            } else if connection.phase == Phase::TimeWait {
                self.release_if_unowned(id);
            } else {
                network.count(DropReason::ConnectionTimedOut);
                self.abort(id, Error::TimedOut, network.now);
            }
        }
    }

    /// Makes the segments that queued connections owe. False if room ran out first.
    #[inline]
    pub fn flush(&mut self, network: &mut Network) -> bool {
        while let Some(id) = self.dirty.pop_front() {
            let Some(connection) = self.connections.get_mut(id).filter(|it| it.dirty) else {
                continue;
            };
            let Some(due) = self.engine.output(&mut connection.machine, &connection.ends, network)
            else {
                self.dirty.push_back(id);
                return false;
            };
            connection.dirty = false;
            self.timers.set(id, due.min(connection.give_up_at()));
            if connection.phase == Phase::Closed {
                self.unmap(id);
                self.release_if_unowned(id);
            }
        }
        true
    }
}

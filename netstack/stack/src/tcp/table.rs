//! The table of connections: which one a segment is for, and when each ends.
//!
//! No step here looks at more than a fixed number of connections.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, VecDeque},
};
use core::{
    hash::{Hash, Hasher},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    task::Waker,
    time::Duration,
};

use hashbrown::HashTable;
use pinnace_tcp::{Error, Header, Machine, Pool, Secret, State, TimeWait};
use pinnace_time::{Instant, Timers};
use siphasher::sip::SipHasher13;
use slab::Slab;

use super::{
    connection::{Connection, Ends, Listener, Owner},
    wire,
};
use crate::{Config, DropReason, egress::Path, icmp::IcmpError, network::Network};

/// How soon a writer that found the pool empty tries again.
const STARVED: Duration = Duration::from_millis(50);

pub struct Table {
    /// Boxed, so that the slab's doubling copies and wastes little.
    pub(super) connections: Slab<Box<Connection>>,
    pub(super) listeners: Slab<Listener>,
    pub(super) by_port: BTreeMap<(u16, IpAddr), usize>,
    pub(super) limit: usize,
    pub(super) pool: Pool,
    pub(super) secret: Secret,
    pub(super) time_wait: TimeWait,
    pub(super) shed_cursor: usize,
    pub(super) port_steps: u64,
    /// How many SYNs have been answered with a cookie.
    pub(super) cookies: u64,
    by_ends: HashTable<usize>,
    keys: (u64, u64),
    dirty: VecDeque<usize>,
    timers: Timers,
}

impl Table {
    pub fn new(config: &Config, hasher: SipHasher13, secret: Secret) -> Self {
        Self {
            connections: Slab::new(),
            listeners: Slab::new(),
            by_port: BTreeMap::new(),
            limit: config.max_connections,
            pool: Pool::new(config.buffer_memory),
            secret,
            time_wait: TimeWait::default(),
            shed_cursor: 0,
            port_steps: 0,
            cookies: 0,
            by_ends: HashTable::new(),
            keys: hasher.keys(),
            dirty: VecDeque::new(),
            timers: Timers::default(),
        }
    }

    pub fn deadline(&self) -> Instant {
        self.timers.next()
    }

    pub fn is_flushed(&self) -> bool {
        self.dirty.is_empty()
            && self.connections.iter().all(|(_, it)| it.machine.unacknowledged() == 0)
    }

    #[inline]
    pub(super) fn key(&self, ends: &Ends) -> u64 {
        // A hasher that is made here has a state that the compiler knows.
        let mut hasher = SipHasher13::new_with_keys(self.keys.0, self.keys.1);
        ends.hash(&mut hasher);
        hasher.finish()
    }

    #[inline]
    pub(super) fn find(&self, ends: &Ends, key: u64) -> Option<usize> {
        self.by_ends.find(key, |&id| self.connections[id].ends == *ends).copied()
    }

    /// The listener whose address takes in `local`.
    pub(super) fn listener_for(&self, local: SocketAddr) -> Option<usize> {
        let any_v4 = local.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
        let mut addresses =
            [Some(Ipv6Addr::UNSPECIFIED.into()), any_v4, Some(local.ip())].into_iter().flatten();
        addresses.find_map(|address| self.by_port.get(&(local.port(), address)).copied())
    }

    /// Wakes all that wait.
    pub fn wake_all(&mut self) {
        let connections =
            self.connections.iter_mut().flat_map(|(_, it)| [it.reader.take(), it.writer.take()]);
        connections
            .chain(self.listeners.iter_mut().map(|(_, it)| it.acceptor.take()))
            .flatten()
            .for_each(Waker::wake);
    }

    pub fn has_unsent(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Takes in a segment whose addresses and checksum are good.
    #[inline]
    pub fn input(
        &mut self,
        segment: &[u8],
        path: Path,
        network: &mut Network,
    ) -> Result<(), DropReason> {
        let ([remote, local], header, data) =
            Header::parse(segment).ok_or(DropReason::Malformed)?;
        let ends = Ends {
            local: SocketAddr::new(path.destination, local),
            remote: SocketAddr::new(path.source, remote),
        };
        let key = self.key(&ends);
        let mut found = self.find(&ends, key);
        // One that has ended in this very batch still has its last segment to send.
        if let Some(id) = found.take_if(|&mut id| self.connections[id].machine.has_ended())
            && !self.output(id, network)
        {
            return Err(DropReason::TransmitFull);
        }
        let id = match found {
            Some(id) => id,
            None => match self.stranger(&header, data.len(), ends, key, network)? {
                Some(id) => id,
                None => return Ok(()),
            },
        };
        let Connection { machine, ends, .. } = &mut *self.connections[id];
        let outcome = machine.input(&header, data, &mut self.pool, network.now);
        if machine.is_urgent() {
            wire::drain(machine, ends, &mut self.pool, network);
        }
        self.changed(id, network.now);
        // Early, so that there is room for this client's answer too.
        if !data.is_empty() && self.pool.is_exhausted() {
            self.relieve(network);
        }
        Ok(outcome?)
    }

    /// Takes in an ICMP error.
    pub fn complain(
        &mut self,
        &IcmpError { local, remote, seq, mtu, .. }: &IcmpError,
        now: Instant,
    ) -> Result<(), DropReason> {
        let ends = Ends { local, remote };
        let id = self.find(&ends, self.key(&ends)).ok_or(DropReason::BadIcmp)?;
        let machine = &mut self.connections[id].machine;
        let is_believed = match mtu {
            Some(mtu) => machine.too_long(seq, mtu, now),
            None => machine.unreachable(seq, &mut self.pool),
        };
        self.changed(id, now);
        if is_believed { Ok(()) } else { Err(DropReason::BadIcmp) }
    }

    /// Gives a new connection a slot.
    pub(super) fn open(&mut self, machine: Machine, ends: Ends, key: u64, owner: Owner) -> usize {
        let id = self.connections.insert(Box::new(Connection {
            machine,
            ends,
            key,
            owner,
            reader: None,
            writer: None,
            dirty: false,
            expendable_since: Instant::NEVER,
        }));
        self.by_ends.insert_unique(key, id, |&id| self.connections[id].key);
        self.time_wait.remove(key);
        if let Owner::Backlog(listener) = owner {
            self.listeners[listener].handshakes += 1;
        }
        id
    }

    pub(super) fn abort(&mut self, id: usize, why: Error, now: Instant) {
        self.connections[id].machine.abort(why, &mut self.pool);
        self.changed(id, now);
    }

    /// Acts on whatever just happened to a connection's machine.
    #[inline]
    pub(super) fn changed(&mut self, id: usize, now: Instant) {
        let connection = &mut self.connections[id];
        if let Owner::Backlog(listener) = connection.owner
            && !connection.machine.is_opening()
        {
            let listener = &mut self.listeners[listener];
            listener.handshakes -= 1;
            if connection.machine.state() == State::Closed {
                connection.owner = Owner::Nobody;
                connection.machine.abandon(&mut self.pool, now);
            } else {
                connection.owner = Owner::Program;
                listener.ready.push_back(id);
                listener.acceptor.take().into_iter().for_each(Waker::wake);
            }
        }
        connection.wake();
        self.touch(id);
    }

    /// Queues a connection for output.
    #[inline]
    pub(super) fn touch(&mut self, id: usize) {
        if !core::mem::replace(&mut self.connections[id].dirty, true) {
            self.dirty.push_back(id);
        }
    }

    /// Fires the timers that are due.
    #[inline]
    pub fn expire(&mut self, network: &mut Network) {
        while let Some(id) = self.timers.pop(network.now) {
            let machine = &mut self.connections[id].machine;
            if !machine.has_ended() {
                machine.expire(&mut self.pool, network.now);
                if machine.has_ended() {
                    network.count(DropReason::ConnectionTimedOut);
                }
            }
            self.changed(id, network.now);
        }
    }

    /// Makes the segments that queued connections owe. False if room ran out first.
    #[inline]
    pub fn flush(&mut self, network: &mut Network) -> bool {
        while let Some(id) = self.dirty.pop_front() {
            if self.connections.get(id).is_some_and(|it| it.dirty) && !self.output(id, network) {
                self.dirty.push_back(id);
                return false;
            }
        }
        true
    }

    #[inline]
    fn output(&mut self, id: usize, network: &mut Network) -> bool {
        let Connection { machine, ends, key, owner, writer, dirty, .. } =
            &mut *self.connections[id];
        if !wire::drain(machine, ends, &mut self.pool, network) {
            return false;
        }
        *dirty = false;
        let is_starved = writer.is_some() && machine.is_writable();
        self.timers.set(
            id,
            machine.deadline().min(if is_starved { network.now + STARVED } else { Instant::NEVER }),
        );
        if machine.has_ended() {
            if let Some(remains) = machine.retire() {
                self.time_wait.insert(*key, remains, self.limit, network.now);
            }
            if let Ok(entry) = self.by_ends.find_entry(*key, |&it| it == id) {
                entry.remove();
            }
            if *owner == Owner::Nobody {
                self.connections.remove(id);
            }
        }
        true
    }
}

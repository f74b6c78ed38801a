//! The connection table: matches segments to connections, runs their timers, and removes them.
//!
//! The work for one segment does not grow with the number of connections.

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
use pinnace_dma::Link;
use pinnace_tcp::{BufferPool, Error, Header, SecretKey, State, Tcb, TimeWait};
use pinnace_time::{Instant, Timers};
use siphasher::sip::SipHasher13;
use slab::Slab;

use super::{
    connection::{Connection, FOOTPRINT, Listener, Owner, SocketPair},
    output,
};
use crate::{Config, DropReason, egress::AddressPair, icmp::IcmpError, network::Network};

/// How soon a writer that found the buffer pool empty is woken to try again.
const STARVED_RETRY: Duration = Duration::from_millis(50);

/// While the link is full, a connection with more to deliver than this waits behind the others.
const BULK_LEN: usize = 16 << 10;

/// How many closed connections are remembered, as the first to give way to new clients.
pub(super) const RECENTLY_CLOSED: usize = 256;

/// How many connections can be found without the index.
const RECENT: usize = 1024;

/// A quick hash. A peer that makes it collide only sends lookups to the index.
#[inline]
fn recent_index(pair: &SocketPair) -> usize {
    usize::from(pair.remote.port() ^ pair.local.port()) % RECENT
}

/// All TCP connections and listeners of one stack, with their timers and their buffer pool.
pub struct ConnectionTable {
    /// Boxed, so that the slab's doubling copies and wastes little.
    pub(super) connections: Slab<Box<Connection>>,
    pub(super) listeners: Slab<Listener>,
    pub(super) by_port: BTreeMap<(u16, IpAddr), usize>,
    pub(super) limit: usize,
    /// How many more clients the owner's memory can take.
    pub(super) room: usize,
    /// The last connections that the application has closed, oldest first. An ID may have been reused.
    pub(super) recently_closed: VecDeque<usize>,
    pub(super) pool: BufferPool,
    pub(super) secret: SecretKey,
    pub(super) time_wait: TimeWait,
    pub(super) shed_cursor: usize,
    pub(super) port_steps: u64,
    /// The number of SYNs that have been answered with a cookie.
    pub(super) cookies: u64,
    by_pair: HashTable<usize>,
    /// The last connection that was found for each [`recent_index`]. Trying it first spares the keyed hash.
    recent: Box<[usize; RECENT]>,
    keys: (u64, u64),
    dirty: VecDeque<usize>,
    /// The dirty connections that wait for a full link, in turn.
    bulk: VecDeque<usize>,
    timers: Timers,
}

impl ConnectionTable {
    pub fn new(config: &Config, hasher: SipHasher13, secret: SecretKey) -> Self {
        Self {
            connections: Slab::new(),
            listeners: Slab::new(),
            by_port: BTreeMap::new(),
            limit: config.max_connections,
            room: usize::MAX,
            recently_closed: VecDeque::with_capacity(RECENTLY_CLOSED),
            pool: BufferPool::new(config.buffer_memory),
            secret,
            time_wait: TimeWait::default(),
            shed_cursor: 0,
            port_steps: 0,
            cookies: 0,
            by_pair: HashTable::new(),
            recent: Box::new([0; RECENT]),
            keys: hasher.keys(),
            dirty: VecDeque::new(),
            bulk: VecDeque::new(),
            timers: Timers::default(),
        }
    }

    pub fn deadline(&self) -> Instant {
        self.timers.next()
    }

    pub fn is_flushed(&self) -> bool {
        !self.has_unsent() && self.connections.iter().all(|(_, it)| it.tcb.unacknowledged() == 0)
    }

    /// The keyed hash of `pair`, for the index and for TIME-WAIT.
    #[inline]
    pub(super) fn key(&self, pair: &SocketPair) -> u64 {
        // Creating the hasher here lets the compiler fold its initial state.
        let mut hasher = SipHasher13::new_with_keys(self.keys.0, self.keys.1);
        pair.hash(&mut hasher);
        hasher.finish()
    }

    #[inline]
    pub(super) fn find(&self, pair: &SocketPair, key: u64) -> Option<usize> {
        self.by_pair.find(key, |&id| self.connections[id].pair == *pair).copied()
    }

    /// The listener that is bound to `local`, or to a wildcard address that covers it.
    pub(super) fn listener_for(&self, local: SocketAddr) -> Option<usize> {
        let any_v4 = local.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
        let mut addresses =
            [Some(Ipv6Addr::UNSPECIFIED.into()), any_v4, Some(local.ip())].into_iter().flatten();
        addresses.find_map(|address| self.by_port.get(&(local.port(), address)).copied())
    }

    /// Wakes every task that waits on a connection or a listener.
    pub fn wake_all(&mut self) {
        let connections =
            self.connections.iter_mut().flat_map(|(_, it)| [it.reader.take(), it.writer.take()]);
        connections
            .chain(self.listeners.iter_mut().map(|(_, it)| it.acceptor.take()))
            .flatten()
            .for_each(Waker::wake);
    }

    pub fn has_unsent(&self) -> bool {
        !(self.dirty.is_empty() && self.bulk.is_empty())
    }

    /// Processes a segment whose addresses and checksum have been checked. If `payload` is given,
    /// `segment` holds only the header.
    #[inline]
    pub fn input(
        &mut self,
        segment: &[u8],
        payload: Option<&[u8]>,
        ips: AddressPair,
        network: &mut Network,
    ) -> Result<(), DropReason> {
        let ([remote, local], header, data) =
            Header::parse(segment).ok_or(DropReason::Malformed)?;
        let data = payload.unwrap_or(data);
        let pair = SocketPair {
            local: SocketAddr::new(ips.destination, local),
            remote: SocketAddr::new(ips.source, remote),
        };
        let recent = self.recent[recent_index(&pair)];
        let id = match self.connections.get(recent) {
            Some(it) if it.pair == pair && !it.tcb.has_ended() => {
                debug_assert_eq!(self.find(&pair, self.key(&pair)), Some(recent));
                recent
            }
            _ => match self.find_or_open(&header, data.len(), pair, network)? {
                Some(id) => id,
                None => return Ok(()),
            },
        };
        let Connection { tcb, pair, .. } = &mut *self.connections[id];
        let outcome = tcb.input(&header, data, &mut self.pool, network.now);
        if tcb.needs_immediate_ack() {
            output::drain(tcb, pair, &mut self.pool, network, None);
        }
        self.on_change(id, network.now);
        // Shedding on input frees memory in time for this client's response.
        if !data.is_empty() && self.pool.is_exhausted() {
            self.shed_slow(network);
        }
        Ok(outcome?)
    }

    /// The connection that a segment with `len` bytes of data is for, or `None` if it has been dealt with.
    #[inline(never)]
    fn find_or_open(
        &mut self,
        header: &Header,
        len: usize,
        pair: SocketPair,
        network: &mut Network,
    ) -> Result<Option<usize>, DropReason> {
        let key = self.key(&pair);
        let mut found = self.find(&pair, key);
        // A connection that ended earlier in this batch still has its last segment to send.
        if let Some(id) = found.take_if(|&mut id| self.connections[id].tcb.has_ended())
            && !self.output(id, network, None)
        {
            return Err(DropReason::TransmitFull);
        }
        if found.is_none() {
            found = self.input_unmatched(header, len, pair, key, network)?;
        }
        Ok(found.inspect(|&id| self.recent[recent_index(&pair)] = id))
    }

    /// Passes an ICMP error to the connection whose segment it quotes.
    pub fn on_icmp_error(
        &mut self,
        &IcmpError { local, remote, seq, mtu, .. }: &IcmpError,
        now: Instant,
    ) -> Result<(), DropReason> {
        let pair = SocketPair { local, remote };
        let id = self.find(&pair, self.key(&pair)).ok_or(DropReason::BadIcmp)?;
        let tcb = &mut self.connections[id].tcb;
        let is_valid = match mtu {
            Some(mtu) => tcb.on_packet_too_big(seq, mtu, now),
            None => tcb.on_unreachable(seq, &mut self.pool),
        };
        self.on_change(id, now);
        if is_valid { Ok(()) } else { Err(DropReason::BadIcmp) }
    }

    /// Adds a connection to the table, and returns its ID.
    pub(super) fn open(&mut self, tcb: Tcb, pair: SocketPair, key: u64, owner: Owner) -> usize {
        let id = self.connections.insert(Box::new(Connection {
            tcb,
            pair,
            key,
            owner,
            reader: None,
            writer: None,
            awaits_failure: false,
            delivery_token: None,
            dirty: false,
            expendable_since: Instant::NEVER,
        }));
        self.by_pair.insert_unique(key, id, |&id| self.connections[id].key);
        self.recent[recent_index(&pair)] = id;
        self.time_wait.remove(key);
        self.room = self.room.saturating_sub(1);
        if let Owner::Backlog(listener) = owner {
            self.listeners[listener].handshakes += 1;
        }
        id
    }

    pub(super) fn abort(&mut self, id: usize, why: Error, now: Instant) {
        self.connections[id].tcb.abort(why, &mut self.pool);
        self.on_change(id, now);
    }

    /// Follows up a change to a connection's state: moves it to the accept queue once its handshake
    /// is done, wakes its tasks, and queues it for output.
    #[inline]
    pub(super) fn on_change(&mut self, id: usize, now: Instant) {
        let connection = &mut self.connections[id];
        if let Owner::Backlog(listener) = connection.owner
            && !connection.tcb.is_handshaking()
        {
            let listener = &mut self.listeners[listener];
            listener.handshakes -= 1;
            if connection.tcb.state() == State::Closed {
                connection.owner = Owner::Orphan;
                connection.tcb.orphan(&mut self.pool, now);
            } else {
                connection.owner = Owner::Application;
                listener.ready.push_back(id);
                listener.acceptor.take().into_iter().for_each(Waker::wake);
            }
        }
        connection.wake();
        self.mark_dirty(id);
    }

    /// Queues a connection for output.
    #[inline]
    pub(super) fn mark_dirty(&mut self, id: usize) {
        if !core::mem::replace(&mut self.connections[id].dirty, true) {
            self.dirty.push_back(id);
        }
    }

    /// Fires the timers that are due.
    #[inline]
    pub fn expire(&mut self, network: &mut Network) {
        while let Some(id) = self.timers.pop(network.now) {
            let Connection { tcb, pair, .. } = &mut *self.connections[id];
            if !tcb.has_ended() {
                if tcb.is_overdue(network.now) {
                    network.suspect_next_hop(pair.remote.ip());
                }
                tcb.expire(&mut self.pool, network.now);
                if tcb.has_ended() {
                    network.count(DropReason::ConnectionTimedOut);
                }
            }
            self.on_change(id, network.now);
        }
    }

    /// Sends the segments of all dirty connections. Returns false if the transmit queue filled up
    /// first. Short responses and handshakes then go before long transfers, of which there may be
    /// thousands.
    #[inline]
    pub fn flush(&mut self, network: &mut Network, link: &mut dyn Link) -> bool {
        while let Some(id) = self.dirty.pop_front() {
            let Some(connection) = self.connections.get(id).filter(|it| it.dirty) else { continue };
            let is_bulk = connection.tcb.unacknowledged() > BULK_LEN;
            if is_bulk && !self.bulk.is_empty() {
                self.bulk.push_back(id);
            } else if !self.output(id, network, Some(link)) {
                if is_bulk {
                    self.bulk.push_back(id)
                } else {
                    self.dirty.push_front(id)
                }
                return false;
            }
        }
        while let Some(id) = self.bulk.pop_front() {
            if self.connections.get(id).is_some_and(|it| it.dirty)
                && !self.output(id, network, Some(link))
            {
                self.bulk.push_back(id);
                return false;
            }
        }
        true
    }

    /// Sends one connection's segments, sets its timer, and removes it if it has ended. Returns
    /// false if the transmit queue filled up first.
    #[inline]
    fn output(
        &mut self,
        id: usize,
        network: &mut Network,
        link: Option<&mut (dyn Link + '_)>,
    ) -> bool {
        let Connection { tcb, pair, key, owner, writer, delivery_token, dirty, .. } =
            &mut *self.connections[id];
        let unsent = tcb.unsent();
        let is_drained = output::drain(tcb, pair, &mut self.pool, network, link);
        // A writer may have been waiting for its data to leave.
        if let Some(writer) = writer.take_if(|_| tcb.unsent() < unsent && tcb.is_writable()) {
            writer.wake();
        }
        if !is_drained {
            return false;
        }
        *dirty = false;
        delivery_token.take_if(|_| tcb.unacknowledged() == 0);
        let is_starved = writer.is_some() && tcb.is_writable();
        self.timers.set(
            id,
            tcb.deadline().min(if is_starved {
                network.now + STARVED_RETRY
            } else {
                Instant::NEVER
            }),
        );
        if tcb.has_ended() {
            if let Some(record) = tcb.take_time_wait() {
                let spare = self.room.saturating_mul(FOOTPRINT);
                self.time_wait.insert(*key, record, [self.limit, spare], network.now);
            }
            if let Ok(entry) = self.by_pair.find_entry(*key, |&it| it == id) {
                entry.remove();
            }
            if *owner == Owner::Orphan {
                self.connections.remove(id);
            }
        }
        true
    }
}

//! The TCP calls that applications make. A call that must wait stores its waker, and returns
//! `Pending`.

use alloc::{collections::VecDeque, rc::Rc, vec::Vec};
use core::{
    net::{Ipv6Addr, SocketAddr},
    task::{Poll, Waker},
};

use chacha20::{ChaCha20Rng, rand_core::Rng};
use pinnace_tcp::{BufferPool, Options, Reserves, Tcb};
use pinnace_time::Instant;

use super::{
    ConnectionTable,
    connection::{Listener, Owner, SocketPair},
    table::RECENTLY_CLOSED,
};
use crate::{
    Error,
    network::Network,
    ports::{bindings_overlap, ephemeral_ports},
};

const MAX_LISTENERS: usize = 256;
/// How many ports in TIME-WAIT `connect` skips before it reuses one.
const FRESH_PORT_SEARCH: usize = 8;

/// The ID of a connection. It is valid until [`Tcp::close`], and may then be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(usize);

/// The ID of a listener. It is valid until [`Tcp::unlisten`], and may then be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenerId(usize);

/// The TCP sockets of a [`Stack`](crate::Stack).
pub struct Tcp<'a> {
    table: &'a mut ConnectionTable,
    network: &'a Network,
    random: &'a mut ChaCha20Rng,
}

impl<'a> Tcp<'a> {
    #[inline]
    pub(crate) fn new(
        table: &'a mut ConnectionTable,
        network: &'a Network,
        random: &'a mut ChaCha20Rng,
    ) -> Self {
        Self { table, network, random }
    }

    /// The number of connections, not counting those in TIME-WAIT.
    #[inline]
    pub fn connections(&self) -> usize {
        self.table.connections.len()
    }

    /// The bytes of buffer memory that connections hold.
    #[inline]
    pub fn buffered(&self) -> usize {
        self.table.pool.in_use()
    }

    /// The bytes of buffer memory that are kept for reuse. A smaller budget frees them.
    #[inline]
    pub fn cached(&self) -> usize {
        self.table.pool.cached()
    }

    /// The part of [`buffered`](Self::buffered) that is in the smallest buffers.
    #[inline]
    pub fn buffered_small(&self) -> usize {
        self.table.pool.small_in_use()
    }

    /// Sets what TCP may take of memory that it shares with its owner: a `budget` for all buffers,
    /// and `room` for so many more clients. The owner calls it again whenever its own use has changed.
    #[inline]
    pub fn set_memory(&mut self, budget: usize, reserves: Reserves, room: usize) {
        self.table.pool.set_budget(budget);
        self.table.pool.set_reserves(reserves);
        self.table.room = room;
    }

    /// Frees spare buffers until `len` bytes of the budget are back in the heap, or none is left.
    #[inline]
    pub fn keep_unused(&mut self, len: usize) {
        self.table.pool.keep_unused(len);
    }

    /// The number of SYNs that have been answered with a cookie.
    pub fn cookies_sent(&self) -> u64 {
        self.table.cookies
    }

    /// Changes the connection limit and the buffer budget. No existing connection is closed.
    pub fn set_limits(&mut self, connections: usize, buffer_memory: usize) {
        self.table.limit = connections;
        self.table.pool.set_budget(buffer_memory);
    }

    /// Listens on every address. Port 0 picks a free port.
    ///
    /// Once `backlog` handshakes are under way, further clients get SYN cookies. Once `backlog`
    /// connections wait to be accepted, further SYNs are dropped, and their clients retry.
    pub fn listen(&mut self, port: u16, backlog: usize) -> Result<ListenerId, Error> {
        self.listen_at((Ipv6Addr::UNSPECIFIED, port).into(), backlog)
    }

    /// Like [`listen`](Self::listen), but on one address. `0.0.0.0` means every IPv4 address.
    pub fn listen_at(&mut self, local: SocketAddr, backlog: usize) -> Result<ListenerId, Error> {
        let free = |&port: &u16| {
            self.table
                .listeners
                .iter()
                .all(|(_, it)| !bindings_overlap(it.local, (local.ip(), port).into()))
        };
        let port = match local.port() {
            _ if self.table.listeners.len() == MAX_LISTENERS => return Err(Error::Exhausted),
            0 => ephemeral_ports(self.random.next_u64()).find(free).ok_or(Error::Exhausted)?,
            port => Some(port).filter(free).ok_or(Error::PortInUse(port))?,
        };
        let listener = Listener {
            local: (local.ip(), port).into(),
            backlog,
            handshakes: 0,
            margin: 0,
            ready: VecDeque::new(),
            acceptor: None,
            cookies_until: Instant::default(),
        };
        let id = self.table.listeners.insert(listener);
        self.table.by_port.insert((port, local.ip()), id);
        Ok(ListenerId(id))
    }

    /// Makes a listener ignore new clients while the [`room`](Self::set_memory) is at most `margin`.
    pub fn set_margin(&mut self, id: ListenerId, margin: usize) {
        self.table.listeners[id.0].margin = margin;
    }

    /// The listener's local port.
    pub fn port(&self, id: ListenerId) -> u16 {
        self.table.listeners[id.0].local.port()
    }

    /// Takes the connection that has waited longest.
    pub fn accept(&mut self, id: ListenerId, waker: &Waker) -> Poll<ConnectionId> {
        let listener = &mut self.table.listeners[id.0];
        if let Some(connection) = listener.ready.pop_front() {
            return Poll::Ready(ConnectionId(connection));
        }
        // Only one waker is stored, so a task that this one replaces is woken to register again.
        if let Some(earlier) =
            listener.acceptor.replace(waker.clone()).filter(|it| !it.will_wake(waker))
        {
            earlier.wake();
        }
        Poll::Pending
    }

    /// Stops listening, and resets the connections that were not accepted.
    pub fn unlisten(&mut self, id: ListenerId) {
        let mut unaccepted = Vec::from(core::mem::take(&mut self.table.listeners[id.0].ready));
        let connections = self.table.connections.iter();
        unaccepted.extend(
            connections.filter(|(_, it)| it.owner == Owner::Backlog(id.0)).map(|(id, _)| id),
        );
        for connection in unaccepted {
            self.abort(ConnectionId(connection));
            self.close(ConnectionId(connection));
        }
        let local = self.table.listeners.remove(id.0).local;
        self.table.by_port.remove(&(local.port(), local.ip()));
        // A switch that forwarded the whole port here learns from these ACKs which flows to keep.
        let remaining =
            self.table.connections.iter().filter(|(_, it)| bindings_overlap(local, it.pair.local));
        for id in Vec::from_iter(remaining.map(|(id, _)| id)) {
            self.table.connections[id].tcb.force_ack();
            self.table.mark_dirty(id);
        }
    }

    /// Starts an active open. [`connected`](Self::connected) reports the result.
    pub fn connect(&mut self, remote: SocketAddr) -> Result<ConnectionId, Error> {
        let source = self.network.source_for(remote)?;
        let remote = SocketAddr::new(remote.ip(), remote.port());
        let (table, now) = (&mut *self.table, self.network.now);
        // A secret start for each peer, and random steps from there (RFC 6056, 3.3.3 and 3.3.5).
        // Ports that were simply random would soon repeat, and find the peer in TIME-WAIT.
        table.port_steps += 1 + self.random.next_u64() % 4;
        let start = table.key(&SocketPair { local: SocketAddr::new(source, 0), remote });
        let (_, pair) = ephemeral_ports(start.wrapping_add(table.port_steps))
            .map(|port| SocketPair { local: SocketAddr::new(source, port), remote })
            .filter(|pair| table.find(pair, table.key(pair)).is_none())
            .enumerate()
            .find(|(tried, pair)| *tried == FRESH_PORT_SEARCH || !table.is_in_time_wait(pair, now))
            .filter(|_| table.connections.len() < table.limit)
            .ok_or(Error::Exhausted)?;
        let key = table.key(&pair);
        let tcb = Tcb::connect(table.tcb_config(&pair, key, self.network), now);
        let id = table.open(tcb, pair, key, Owner::Application);
        table.mark_dirty(id);
        Ok(ConnectionId(id))
    }

    /// Polls for the end of the handshake, and returns why it failed if it did.
    pub fn connected(&mut self, id: ConnectionId, waker: &Waker) -> Poll<Result<(), Error>> {
        let connection = &mut self.table.connections[id.0];
        if connection.tcb.is_handshaking() {
            connection.writer = Some(waker.clone());
            return Poll::Pending;
        }
        let failure = connection.tcb.failure();
        if failure == Some(pinnace_tcp::Error::PortTaken) {
            // The other guest is likely to have the next ports too.
            self.table.port_steps += self.random.next_u64() % (1 << 16);
        }
        Poll::Ready(failure.map_or(Ok(()), |failure| Err(failure.into())))
    }

    /// Repeats the SYN or the SYN-ACK of each connection with `peer` that is being opened.
    #[cold]
    pub(crate) fn repeat_handshakes(&mut self, peer: core::net::IpAddr) {
        let all = self.table.connections.iter();
        let opening = all.filter(|(_, it)| it.pair.remote.ip() == peer && it.tcb.is_handshaking());
        for id in Vec::from_iter(opening.map(|(id, _)| id)) {
            self.table.connections[id].tcb.repeat_handshake(self.network.now);
            self.table.mark_dirty(id);
        }
    }

    /// A connection's settings, to read or to change.
    pub fn options(&mut self, id: ConnectionId) -> &mut Options {
        self.table.mark_dirty(id.0);
        &mut self.table.connections[id.0].tcb.options
    }

    /// The bytes that were written to a connection and not yet acknowledged.
    #[inline]
    pub fn unacknowledged(&self, id: ConnectionId) -> usize {
        self.table.connections[id.0].tcb.unacknowledged()
    }

    /// The local and remote addresses of a connection, in that order.
    pub fn addresses(&self, id: ConnectionId) -> (SocketAddr, SocketAddr) {
        let pair = self.table.connections[id.0].pair;
        (pair.local, pair.remote)
    }

    /// Calls `read` with received bytes in place, or with an empty slice at the end of the stream.
    /// `read` returns how many bytes it consumed, which is also this call's result.
    #[inline]
    pub fn receive(
        &mut self,
        id: ConnectionId,
        waker: &Waker,
        read: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<Result<usize, Error>> {
        let connection = &mut self.table.connections[id.0];
        let result = connection
            .tcb
            .receive(read, &mut self.table.pool, self.network.now)
            .map_err(Error::from);
        match result {
            Poll::Pending => {
                (connection.reader, connection.awaits_failure) = (Some(waker.clone()), false)
            }
            // The window may have opened.
            Poll::Ready(Ok(1..)) => self.table.mark_dirty(id.0),
            Poll::Ready(_) => {}
        }
        result
    }

    /// Copies received bytes without consuming them. Returns zero at the end of the stream.
    #[inline]
    pub fn peek(
        &mut self,
        id: ConnectionId,
        waker: &Waker,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        let connection = &mut self.table.connections[id.0];
        let result = connection.tcb.peek(buffer).map_err(Error::from);
        if result.is_pending() {
            (connection.reader, connection.awaits_failure) = (Some(waker.clone()), false);
        }
        result
    }

    /// Waits for received bytes, and returns how many there are. Zero is the end of the stream.
    #[inline]
    pub fn unread(&mut self, id: ConnectionId, waker: &Waker) -> Poll<Result<usize, Error>> {
        self.peek(id, waker, &mut []).map_ok(|_| self.table.connections[id.0].tcb.unread())
    }

    /// Whether the peer has closed or reset the connection, even if its data has not been read.
    pub fn has_peer_closed(&self, id: ConnectionId) -> bool {
        let tcb = &self.table.connections[id.0].tcb;
        tcb.has_received_fin() || tcb.failure().is_some()
    }

    /// Waits until a connection is reset or times out, even if it has data to read.
    pub fn failed(&mut self, id: ConnectionId, waker: &Waker) -> Poll<()> {
        let connection = &mut self.table.connections[id.0];
        if connection.tcb.failure().is_some() {
            return Poll::Ready(());
        }
        // A task that waits to read is woken by a failure too.
        if connection.reader.is_none() || connection.awaits_failure {
            (connection.reader, connection.awaits_failure) = (Some(waker.clone()), true);
        }
        Poll::Pending
    }

    /// Makes a connection's send buffer take only what the peer's window has room for.
    pub fn follow_window(&mut self, id: ConnectionId) {
        self.table.connections[id.0].tcb.follow_window();
    }

    /// Keeps `token` until all that was written has been acknowledged or given up on, even after a
    /// [`close`](Self::close). The token's owner can so count the transfers that are under way.
    pub fn keep_until_delivered(&mut self, id: ConnectionId, token: Rc<()>) {
        self.table.connections[id.0].delivery_token = Some(token);
        self.table.mark_dirty(id.0);
    }

    /// Makes room for up to `wanted` bytes in the send buffer. Returns how many bytes
    /// [`send`](Self::send) is sure to take before the stack next receives or transmits.
    #[inline]
    pub fn reserve(
        &mut self,
        id: ConnectionId,
        waker: &Waker,
        wanted: usize,
    ) -> Poll<Result<usize, Error>> {
        self.write(id, waker, |tcb, pool, now| tcb.reserve(wanted, pool, now))
    }

    /// Calls `write` with free space in the send buffer. `write` returns how many bytes it wrote,
    /// which is also this call's result.
    #[inline]
    pub fn send(
        &mut self,
        id: ConnectionId,
        waker: &Waker,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Poll<Result<usize, Error>> {
        self.write(id, waker, |tcb, pool, now| tcb.send(write, pool, now))
    }

    /// Queues all of `bytes` by reference, so that they take no buffer memory.
    #[inline]
    pub fn send_static(
        &mut self,
        id: ConnectionId,
        waker: &Waker,
        bytes: &'static [u8],
    ) -> Poll<Result<usize, Error>> {
        self.write(id, waker, |tcb, pool, now| tcb.send_static(bytes, pool, now))
    }

    #[inline]
    fn write(
        &mut self,
        id: ConnectionId,
        waker: &Waker,
        write: impl FnOnce(
            &mut Tcb,
            &mut BufferPool,
            Instant,
        ) -> Poll<Result<usize, pinnace_tcp::Error>>,
    ) -> Poll<Result<usize, Error>> {
        let connection = &mut self.table.connections[id.0];
        let result = write(&mut connection.tcb, &mut self.table.pool, self.network.now);
        if result.is_pending() {
            connection.writer = Some(waker.clone());
        }
        self.table.mark_dirty(id.0);
        result.map_err(Error::from)
    }

    /// Sets whether an idle connection may be reset to make room.
    #[inline]
    pub fn set_expendable(&mut self, id: ConnectionId, expendable: bool) {
        let since = if expendable { self.network.now } else { Instant::NEVER };
        self.table.connections[id.0].expendable_since = since;
    }

    /// Sends a FIN after the data that was written. The connection can still be read.
    pub fn shut_down(&mut self, id: ConnectionId) {
        self.table.connections[id.0].tcb.shut_down(&mut self.table.pool, self.network.now);
        self.table.on_change(id.0, self.network.now);
    }

    /// Finishes every connection as the exit of a process would. The IDs stay valid until closed.
    pub fn shut_down_all(&mut self) {
        for id in Vec::from_iter(self.table.connections.iter().map(|(id, _)| id)) {
            self.table.connections[id].tcb.orphan(&mut self.table.pool, self.network.now);
            self.table.mark_dirty(id);
        }
    }

    /// Whether every byte and every FIN has been acknowledged or given up on.
    pub fn has_delivered_all(&self) -> bool {
        self.table.connections.iter().all(|(_, it)| it.tcb.has_delivered_all())
    }

    /// Resets a connection. The caller must still [`close`](Self::close) it.
    pub fn abort(&mut self, id: ConnectionId) {
        self.table.abort(id.0, pinnace_tcp::Error::Reset, self.network.now);
    }

    /// Resets every connection, and wakes no task. This is for a program that is about to end.
    pub fn abort_all(&mut self) {
        self.table.listeners.iter_mut().for_each(|(_, listener)| listener.acceptor = None);
        for id in 0..self.table.connections.capacity() {
            if let Some(connection) = self.table.connections.get_mut(id) {
                (connection.reader, connection.writer) = (None, None);
                self.abort(ConnectionId(id));
            }
        }
    }

    /// Closes a connection and frees its ID. Data that was written is still delivered.
    pub fn close(&mut self, id: ConnectionId) {
        let closed = &mut self.table.recently_closed;
        if closed.len() == RECENTLY_CLOSED {
            closed.pop_front();
        }
        closed.push_back(id.0);
        let connection = &mut self.table.connections[id.0];
        connection.owner = Owner::Orphan;
        (connection.reader, connection.writer) = (None, None);
        connection.expendable_since = self.network.now;
        connection.tcb.orphan(&mut self.table.pool, self.network.now);
        self.table.mark_dirty(id.0);
    }
}

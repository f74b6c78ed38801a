//! The TCP calls that programs make. One that must wait keeps a waker, and is pending.

use alloc::{collections::VecDeque, vec::Vec};
use core::{
    net::SocketAddr,
    task::{Poll, Waker},
};

use pinnace_time::Instant;
use rand_chacha::ChaCha20Rng;

use super::{
    Table,
    connection::{Ends, Listener, Owner},
    ephemeral_ports,
    machine::Phase,
};
use crate::{Error, network::Network};

const MAX_LISTENERS: usize = 256;

/// A connection, until it is given to [`Tcp::close`]. After that it may name another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(usize);

/// A listener, until it is given to [`Tcp::unlisten`]. After that it may name another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenerId(usize);

/// The TCP sockets of a [`Stack`](crate::Stack).
pub struct Tcp<'a> {
    table: &'a mut Table,
    network: &'a Network,
    random: &'a mut ChaCha20Rng,
}

impl<'a> Tcp<'a> {
    #[inline]
    pub(crate) fn new(
        table: &'a mut Table,
        network: &'a Network,
        random: &'a mut ChaCha20Rng,
    ) -> Self {
        Self { table, network, random }
    }

    /// How many connections there are, in any state.
    pub fn connections(&self) -> usize {
        self.table.connections.len()
    }

    /// Changes the most connections that there may be. None is closed for it.
    pub fn set_limit(&mut self, limit: usize) {
        self.table.limit = limit;
    }

    /// Listens on every address. Port 0 picks a free port. Once `backlog` connections
    /// are shaking hands or waiting, further clients are ignored and so try again.
    pub fn listen(&mut self, port: u16, backlog: usize) -> Result<ListenerId, Error> {
        let free = |port: &u16| !self.table.by_port.contains_key(port);
        let port = match port {
            _ if self.table.listeners.len() == MAX_LISTENERS => return Err(Error::Exhausted),
            0 => ephemeral_ports(self.random).find(free).ok_or(Error::Exhausted)?,
            _ => Some(port).filter(free).ok_or(Error::PortInUse(port))?,
        };
        let listener =
            Listener { port, backlog, handshakes: 0, ready: VecDeque::new(), acceptor: None };
        let id = self.table.listeners.insert(listener);
        self.table.by_port.insert(port, id);
        Ok(ListenerId(id))
    }

    /// The port that a listener has.
    pub fn port(&self, id: ListenerId) -> u16 {
        self.table.listeners[id.0].port
    }

    /// Takes the connection that has waited longest.
    pub fn accept(&mut self, id: ListenerId, waker: &Waker) -> Poll<ConnectionId> {
        let listener = &mut self.table.listeners[id.0];
        if let Some(connection) = listener.ready.pop_front() {
            return Poll::Ready(ConnectionId(connection));
        }
        // Of two tasks that wait here, the earlier must get to register again.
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
        self.table.by_port.remove(&self.table.listeners.remove(id.0).port);
    }

    /// Starts to connect. [`connected`](Self::connected) tells how it ends.
    pub fn connect(&mut self, remote: SocketAddr) -> Result<ConnectionId, Error> {
        let source = self.network.source_for(remote)?;
        let remote = SocketAddr::new(remote.ip(), remote.port());
        let table = &mut *self.table;
        let ends = ephemeral_ports(self.random)
            .map(|port| Ends { local: SocketAddr::new(source, port), remote })
            .find(|ends| !table.by_ends.contains_key(ends))
            .ok_or(Error::Exhausted)?;
        let id = table.open(ends, Owner::Program, self.network.now).ok_or(Error::Exhausted)?;
        table.engine.connect(&mut table.connections[id].machine, &ends);
        table.touch(id);
        Ok(ConnectionId(id))
    }

    /// Waits for the handshake.
    pub fn connected(&mut self, id: ConnectionId, waker: &Waker) -> Poll<Result<(), Error>> {
        let connection = &mut self.table.connections[id.0];
        if connection.phase == Phase::Opening {
            connection.writer = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(connection.failure.map_or(Ok(()), Err))
    }

    /// The local and the remote address of a connection.
    pub fn ends(&self, id: ConnectionId) -> (SocketAddr, SocketAddr) {
        let ends = self.table.connections[id.0].ends;
        (ends.local, ends.remote)
    }

    /// Shows `read` some received bytes in place, or none at the end of the stream.
    /// It returns how many it has used, and so does this.
    #[inline]
    pub fn receive(
        &mut self,
        id: ConnectionId,
        waker: &Waker,
        read: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<Result<usize, Error>> {
        let connection = &mut self.table.connections[id.0];
        let result =
            connection.machine.receive(read).map_err(|error| connection.failure.unwrap_or(error));
        match result {
            Poll::Pending => connection.reader = Some(waker.clone()),
            // The window may have opened.
            Poll::Ready(Ok(1..)) => self.table.touch(id.0),
            Poll::Ready(_) => {}
        }
        result
    }

    /// Shows `write` some room in the send buffer. It returns how many bytes it has put
    /// there, and so does this.
    #[inline]
    pub fn send(
        &mut self,
        id: ConnectionId,
        waker: &Waker,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Poll<Result<usize, Error>> {
        let connection = &mut self.table.connections[id.0];
        if connection.phase == Phase::Open && connection.machine.unacknowledged() == 0 {
            connection.progress = self.network.now;
        }
        let result =
            connection.machine.send(write).map_err(|error| connection.failure.unwrap_or(error));
        match result {
            Poll::Pending => connection.writer = Some(waker.clone()),
            Poll::Ready(Ok(1..)) => self.table.touch(id.0),
            Poll::Ready(_) => {}
        }
        result
    }

    /// Says whether a connection may be reset when the table is nearly full.
    #[inline]
    pub fn set_expendable(&mut self, id: ConnectionId, expendable: bool) {
        let since = if expendable { self.network.now } else { Instant::NEVER };
        self.table.connections[id.0].expendable_since = since;
    }

    /// Ends the stream after what was written. Reading goes on.
    pub fn shut_down(&mut self, id: ConnectionId) {
        self.table.connections[id.0].machine.shut_down();
        self.table.changed(id.0, self.network.now);
    }

    /// Resets a connection. It must still be closed.
    pub fn abort(&mut self, id: ConnectionId) {
        self.table.abort(id.0, Error::Reset, self.network.now);
    }

    /// Lets go of a connection. What was written is still delivered.
    pub fn close(&mut self, id: ConnectionId) {
        let connection = &mut self.table.connections[id.0];
        connection.owner = Owner::Nobody;
        (connection.reader, connection.writer) = (None, None);
        (connection.progress, connection.expendable_since) = (self.network.now, self.network.now);
        if connection.phase == Phase::TimeWait {
            self.table.enter_time_wait(id.0);
        }
        self.shut_down(id);
    }
}

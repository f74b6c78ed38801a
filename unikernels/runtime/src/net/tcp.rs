//! TCP listeners and streams.

use std::{
    future::poll_fn,
    net::{Ipv4Addr, SocketAddr},
    task::{Context, Poll},
    time::Duration,
};

use pinnace_abi::{ToHost, connector::Grant};
use pinnace_stack::{ConnectionId, ListenerId};

use super::{
    CloseMode, Error, KeepAlive, copy,
    host::{self, connector},
    stack,
};
use crate::system::system;

/// A socket that accepts TCP connections.
#[derive(Debug)]
pub struct TcpListener(pub(crate) ListenerId);

impl TcpListener {
    /// Listens on `port` at every address. Port 0 picks a free one. Once `backlog`
    /// connections wait to be accepted, further clients are ignored and so try again.
    pub fn bind(port: u16, backlog: usize) -> Result<Self, Error> {
        let listener = Self(stack().tcp().listen(port, backlog)?);
        system().control.borrow_mut().send(ToHost::Listening(listener.port()));
        Ok(listener)
    }

    /// As [`bind`](Self::bind). If the guest [has a relay](super::has_relay), each connection then begins
    /// with a PROXY header that names its client.
    #[doc(hidden)]
    pub fn bind_for_proxy_headers(port: u16, backlog: usize) -> Result<Self, Error> {
        system().control.borrow_mut().send(ToHost::WantsProxyHeaders(port));
        Self::bind(port, backlog)
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        stack().tcp().port(self.0)
    }

    /// The next connection, or `None` once the guest [is draining](crate::is_draining).
    pub async fn accept(&mut self) -> Option<TcpStream> {
        poll_fn(|context| match stack().tcp().accept(self.0, context.waker()) {
            Poll::Pending if system().draining.get() => Poll::Ready(None),
            poll => poll.map(|id| Some(TcpStream(Via::Stack(id)))),
        })
        .await
    }
}

impl Drop for TcpListener {
    fn drop(&mut self) {
        stack().tcp().unlisten(self.0);
    }
}

/// A connection. What was written is still delivered after it is dropped.
///
/// On one that the host has made, the `set_` methods do nothing, and static bytes are copied.
#[derive(Debug)]
pub struct TcpStream(pub(super) Via);

/// What carries a connection.
#[derive(Clone, Copy, Debug)]
pub(super) enum Via {
    /// The guest's own TCP.
    Stack(ConnectionId),
    /// The host's connector, which has this ID for it.
    Host(usize),
}

/// How many local ports a connection tries. During a reload, the other guest may have some of them.
const MAX_PORT_TRIES: usize = 8;
/// The address of an end that the guest does not know.
const UNKNOWN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

impl TcpStream {
    /// Connects to another machine, or by way of the host to an address that the guest is granted.
    pub async fn connect(remote: SocketAddr) -> Result<Self, Error> {
        let grant = Grant::Tcp(remote);
        if grant.is_local() || Self::is_granted(grant) {
            return Self::connect_by_grant(grant).await;
        }
        let mut tries = 1;
        loop {
            let id = stack().tcp().connect(remote)?;
            let stream = Self(Via::Stack(id));
            match poll_fn(|context| stack().tcp().connected(id, context.waker())).await {
                Err(Error::PortInUse(_)) if tries < MAX_PORT_TRIES => tries += 1,
                outcome => return outcome.map(|()| stream),
            }
        }
    }

    /// Connects to a Unix socket of the host, which the guest must be granted.
    pub async fn connect_unix(path: &str) -> Result<Self, Error> {
        Self::connect_by_grant(Grant::Unix(path)).await
    }

    /// Whether the host makes the connections to this.
    #[doc(hidden)]
    pub fn is_granted(grant: Grant<'_>) -> bool {
        host::try_connector().is_some_and(|it| it.is_granted(grant))
    }

    /// Connects by way of the host.
    #[doc(hidden)]
    pub async fn connect_by_grant(grant: Grant<'_>) -> Result<Self, Error> {
        let id = host::try_connector().ok_or(Error::NotGranted)?.open(grant)?;
        let stream = Self(Via::Host(id));
        poll_fn(|context| connector().stream(id).poll_connected(context.waker())).await?;
        Ok(stream)
    }

    /// The address of this end. It is 0.0.0.0:0 if the host has made the connection.
    pub fn local_addr(&self) -> SocketAddr {
        match self.0 {
            Via::Stack(id) => stack().tcp().addresses(id).0,
            Via::Host(_) => UNKNOWN,
        }
    }

    /// The address of the other end. It is 0.0.0.0:0 for a Unix socket.
    pub fn peer_addr(&self) -> SocketAddr {
        match self.0 {
            Via::Stack(id) => stack().tcp().addresses(id).1,
            Via::Host(id) => match connector().grant_of(id) {
                Grant::Tcp(address) => address,
                Grant::Name(..) | Grant::Unix(_) => UNKNOWN,
            },
        }
    }

    /// Reads some bytes. Zero is the end of the stream.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        poll_fn(|context| self.poll_read(context, buffer)).await
    }

    /// Writes all of `bytes`.
    pub async fn write_all(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|context| self.poll_write(context, bytes)).await?..];
        }
        Ok(())
    }

    /// Reads some bytes if there are any. With an empty buffer it only waits for them.
    #[inline]
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        match self.0 {
            Via::Stack(id) => {
                stack().tcp().receive(id, context.waker(), |bytes| copy(buffer, bytes))
            }
            Via::Host(id) => host::read(id, context.waker(), buffer),
        }
    }

    /// Copies some received bytes if there are any, and leaves them to be read again.
    #[inline]
    pub fn poll_peek(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        match self.0 {
            Via::Stack(id) => stack().tcp().peek(id, context.waker(), buffer),
            Via::Host(id) => host::peek(id, context.waker(), buffer),
        }
    }

    /// Writes as many bytes as there is room for.
    #[inline]
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Error>> {
        match self.0 {
            Via::Stack(id) => stack().tcp().send(id, context.waker(), |room| copy(room, bytes)),
            Via::Host(id) => connector().write(id, context.waker(), bytes),
        }
    }

    /// Writes all of `bytes` at once, which are sent from where they are and take no buffer.
    #[inline]
    pub fn poll_write_static(
        &mut self,
        context: &mut Context<'_>,
        bytes: &'static [u8],
    ) -> Poll<Result<usize, Error>> {
        match self.0 {
            Via::Stack(id) => stack().tcp().send_static(id, context.waker(), bytes),
            Via::Host(id) => connector().write(id, context.waker(), bytes),
        }
    }

    /// The bytes that were written and not yet acknowledged.
    #[inline]
    pub fn unacknowledged(&self) -> usize {
        match self.0 {
            Via::Stack(id) => stack().tcp().unacknowledged(id),
            Via::Host(id) => connector().stream(id).unacknowledged(),
        }
    }

    /// With `false`, a short segment waits while data is in flight. By default it does not,
    /// since all that a task writes before it waits is sent together anyway.
    pub fn set_nodelay(&mut self, nodelay: bool) {
        if let Via::Stack(id) = self.0 {
            stack().tcp().options(id).nagle = !nodelay;
        }
    }

    /// Says whether and when a silent peer is asked if it is still there.
    pub fn set_keep_alive(&mut self, keep_alive: Option<KeepAlive>) {
        if let Via::Stack(id) = self.0 {
            stack().tcp().options(id).keep_alive = keep_alive;
        }
    }

    /// Resets the connection once the peer has taken no more of what was written for this long.
    pub fn set_user_timeout(&mut self, timeout: Option<Duration>) {
        if let Via::Stack(id) = self.0 {
            stack().tcp().options(id).user_timeout = timeout;
        }
    }

    /// Ends the stream after what was written. Reading goes on.
    pub fn shutdown(&mut self) {
        match self.0 {
            Via::Stack(id) => stack().tcp().shut_down(id),
            Via::Host(id) => connector().shut_down(id),
        }
    }

    /// Resets the connection, so that the peer can tell that it was cut short.
    pub fn abort(self) {
        match self.0 {
            Via::Stack(id) => stack().tcp().abort(id),
            Via::Host(id) => connector().stream(id).close_mode = CloseMode::Reset,
        }
    }

    /// Says whether this connection may be reset to make room for new ones, as one
    /// that only waits for a request may.
    #[inline]
    pub fn set_expendable(&mut self, expendable: bool) {
        if let Via::Stack(id) = self.0 {
            stack().tcp().set_expendable(id, expendable);
        }
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        match self.0 {
            Via::Stack(id) => stack().tcp().close(id),
            Via::Host(id) => connector().close(id),
        }
    }
}

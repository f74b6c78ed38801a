//! TCP listeners and streams.

use std::{
    future::poll_fn,
    net::SocketAddr,
    task::{Context, Poll},
    time::Duration,
};

use pinnace_abi::ToHost;
use pinnace_stack::{ConnectionId, ListenerId};

use super::{Error, KeepAlive, stack};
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

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        stack().tcp().port(self.0)
    }

    /// The next connection, or `None` once the guest [is draining](crate::is_draining).
    pub async fn accept(&mut self) -> Option<TcpStream> {
        poll_fn(|context| match stack().tcp().accept(self.0, context.waker()) {
            Poll::Pending if system().draining.get() => Poll::Ready(None),
            poll => poll.map(|id| Some(TcpStream(id))),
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
#[derive(Debug)]
pub struct TcpStream(pub(super) ConnectionId);

impl TcpStream {
    /// Connects to another machine.
    pub async fn connect(remote: SocketAddr) -> Result<Self, Error> {
        let stream = Self(stack().tcp().connect(remote)?);
        poll_fn(|context| stack().tcp().connected(stream.0, context.waker())).await?;
        Ok(stream)
    }

    /// The address of this end.
    pub fn local_addr(&self) -> SocketAddr {
        stack().tcp().addresses(self.0).0
    }

    /// The address of the other end.
    pub fn peer_addr(&self) -> SocketAddr {
        stack().tcp().addresses(self.0).1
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
        stack().tcp().receive(self.0, context.waker(), |bytes| copy(buffer, bytes))
    }

    /// Copies some received bytes if there are any, and leaves them to be read again.
    #[inline]
    pub fn poll_peek(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        stack().tcp().peek(self.0, context.waker(), buffer)
    }

    /// Writes as many bytes as there is room for.
    #[inline]
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Error>> {
        stack().tcp().send(self.0, context.waker(), |room| copy(room, bytes))
    }

    /// Writes all of `bytes` at once, which are sent from where they are and take no buffer.
    #[inline]
    pub fn poll_write_static(
        &mut self,
        context: &mut Context<'_>,
        bytes: &'static [u8],
    ) -> Poll<Result<usize, Error>> {
        stack().tcp().send_static(self.0, context.waker(), bytes)
    }

    /// The bytes that were written and not yet acknowledged.
    #[inline]
    pub fn unacknowledged(&self) -> usize {
        stack().tcp().unacknowledged(self.0)
    }

    /// With `false`, a short segment waits while data is in flight. By default it does not,
    /// since all that a task writes before it waits is sent together anyway.
    pub fn set_nodelay(&mut self, nodelay: bool) {
        stack().tcp().options(self.0).nagle = !nodelay;
    }

    /// Says whether and when a silent peer is asked if it is still there.
    pub fn set_keep_alive(&mut self, keep_alive: Option<KeepAlive>) {
        stack().tcp().options(self.0).keep_alive = keep_alive;
    }

    /// Resets the connection once the peer has taken no more of what was written for this long.
    pub fn set_user_timeout(&mut self, timeout: Option<Duration>) {
        stack().tcp().options(self.0).user_timeout = timeout;
    }

    /// Ends the stream after what was written. Reading goes on.
    pub fn shutdown(&mut self) {
        stack().tcp().shut_down(self.0);
    }

    /// Resets the connection, so that the peer can tell that it was cut short.
    pub fn abort(self) {
        stack().tcp().abort(self.0);
    }

    /// Says whether this connection may be reset to make room for new ones, as one
    /// that only waits for a request may.
    #[inline]
    pub fn set_expendable(&mut self, expendable: bool) {
        stack().tcp().set_expendable(self.0, expendable);
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        stack().tcp().close(self.0);
    }
}

#[inline]
fn copy(to: &mut [u8], from: &[u8]) -> usize {
    let len = to.len().min(from.len());
    to[..len].copy_from_slice(&from[..len]);
    len
}

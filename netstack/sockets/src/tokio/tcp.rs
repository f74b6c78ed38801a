//! An async listener and stream.

use std::{
    fmt,
    future::poll_fn,
    io::{self, IoSlice},
    net::{Shutdown, SocketAddr, ToSocketAddrs},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net,
};

use super::{OwnedReadHalf, OwnedWriteHalf, try_each};
use crate::{
    backend::{
        Backend::{self, Kernel, Userspace},
        forward,
    },
    local::{Destination, is_loopback},
    tcp::{Acceptor, Connection},
};

/// A TCP listener like [`tokio::net::TcpListener`]. On a loopback address it wraps one.
pub struct TcpListener(Backend<Acceptor, net::TcpListener>);

/// A TCP stream like [`tokio::net::TcpStream`]. A connection to a local address wraps one.
pub struct TcpStream(Backend<Connection, net::TcpStream>);

impl TcpListener {
    pub async fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        let bind = |address| async move {
            match is_loopback(address) {
                true => net::TcpListener::bind(address).await.map(Kernel),
                false => Acceptor::bind(address).map(Userspace),
            }
        };
        try_each(addresses, bind).await.map(Self)
    }

    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        match &self.0 {
            Userspace(_) => poll_fn(|context| self.poll_accept(context)).await,
            Kernel(it) => it.accept().await.map(|(stream, peer)| (TcpStream(Kernel(stream)), peer)),
        }
    }

    pub fn poll_accept(
        &self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        let (stream, peer) = match &self.0 {
            Userspace(it) => match ready!(cooperate(context, |context| it.poll_accept(context)))? {
                (Userspace(connection), peer) => (Userspace(connection), peer),
                (Kernel(stream), peer) => {
                    stream.set_nonblocking(true)?;
                    (Kernel(net::TcpStream::from_std(stream)?), peer)
                }
            },
            Kernel(it) => {
                ready!(it.poll_accept(context)).map(|(stream, peer)| (Kernel(stream), peer))?
            }
        };
        Poll::Ready(Ok((TcpStream(stream), peer)))
    }

    forward! {
        fn local_addr() -> SocketAddr;
        fn ttl() -> u32;
        fn set_ttl(ttl: u32) -> ();
    }
}

/// Charges `poll` to the task's budget, so that a socket that is always ready cannot starve the
/// worker's other tasks.
pub(super) fn cooperate<T>(
    context: &mut Context<'_>,
    poll: impl FnOnce(&Context<'_>) -> Poll<T>,
) -> Poll<T> {
    let budget = ready!(tokio::task::coop::poll_proceed(context));
    let value = ready!(poll(context));
    budget.made_progress();
    Poll::Ready(value)
}

impl TcpStream {
    pub async fn connect<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        let connect = |address| async move {
            match Destination::to(address)? {
                Destination::Kernel(addresses) => {
                    net::TcpStream::connect(&addresses[..]).await.map(Kernel)
                }
                Destination::Stack(stack) => {
                    let connection = Connection::connect(&stack, address)?;
                    poll_fn(|context| connection.poll_connected(context))
                        .await
                        .map(|()| Userspace(connection))
                }
            }
        };
        try_each(addresses, connect).await.map(Self)
    }

    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.0 {
            Userspace(it) => poll_fn(|context| it.poll_read(context, buffer, true)).await,
            Kernel(it) => it.peek(buffer).await,
        }
    }

    pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
        let (reader, writer) = tokio::io::split(self);
        (OwnedReadHalf(reader), OwnedWriteHalf(writer))
    }

    forward! {
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn nodelay() -> bool;
        fn set_nodelay(nodelay: bool) -> ();
        fn ttl() -> u32;
        fn set_ttl(ttl: u32) -> ();
        fn take_error() -> Option<io::Error>;
    }
}

impl AsyncRead for TcpStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut self.get_mut().0 {
            // Appending avoids zeroing the buffer first.
            Userspace(it) => {
                let mut append = |bytes: &[u8]| {
                    let len = bytes.len().min(buffer.remaining());
                    buffer.put_slice(&bytes[..len]);
                    len
                };
                cooperate(context, |context| it.poll_read_with(context, &mut append)).map_ok(drop)
            }
            Kernel(it) => Pin::new(it).poll_read(context, buffer),
        }
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &mut self.get_mut().0 {
            Userspace(it) => cooperate(context, |context| it.poll_write(context, slices)),
            Kernel(it) => Pin::new(it).poll_write_vectored(context, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.get_mut().0 {
            // Shutdown fails only if the connection has already ended.
            Userspace(it) => Poll::Ready(it.shutdown(Shutdown::Write).or(Ok(()))),
            Kernel(it) => Pin::new(it).poll_shutdown(context),
        }
    }
}

#[cfg(feature = "axum")]
impl axum::serve::Listener for TcpListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    /// axum's `accept` cannot fail, so this prints the first error and retries each second.
    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        let mut has_warned = false;
        loop {
            match Self::accept(self).await {
                Ok(accepted) => return accepted,
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    eprintln!("warning: cannot accept a client: {error}")
                }
                Err(_) => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Self::local_addr(self)
    }
}

impl fmt::Debug for TcpListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TcpListener").field(&self.local_addr()).finish()
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TcpStream").field(&self.local_addr()).field(&self.peer_addr()).finish()
    }
}

//! The blocking TCP listener.

#![expect(missing_docs, reason = "these methods are documented in std")]

use std::{
    fmt, io,
    iter::FusedIterator,
    net::{self, SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use super::{TcpStream, acceptor::Acceptor};
use crate::{
    backend::{
        Backend::{self, Kernel, Userspace},
        blocking_methods, forward,
    },
    error::try_each,
    local::is_loopback,
    wait::Direction,
};

/// A TCP listener like [`std::net::TcpListener`]. On a loopback address it wraps one.
pub struct TcpListener(Backend<Arc<Acceptor>, net::TcpListener>);

/// An endless iterator over a listener's connections, like [`std::net::Incoming`].
#[derive(Debug)]
pub struct Incoming<'a>(&'a TcpListener);

impl TcpListener {
    pub fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        try_each(addresses, |address| match is_loopback(address) {
            true => net::TcpListener::bind(address).map(Kernel),
            false => Acceptor::bind(address).map(Arc::new).map(Userspace),
        })
        .map(Self)
    }

    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = match &self.0 {
            Userspace(it) => {
                it.blocking.wait(Direction::Read, |context| it.poll_accept(context))?
            }
            Kernel(it) => it.accept().map(|(stream, peer)| (Kernel(stream), peer))?,
        };
        Ok((TcpStream::new(stream), peer))
    }

    pub fn incoming(&self) -> Incoming<'_> {
        Incoming(self)
    }

    blocking_methods!(set_nonblocking);

    forward! {
        fn local_addr() -> SocketAddr;
        fn ttl() -> u32;
        fn set_ttl(ttl: u32) -> ();
    }

    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        if let Kernel(it) = &self.0 { it.take_error() } else { Ok(None) }
    }
}

impl Iterator for Incoming<'_> {
    type Item = io::Result<TcpStream>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }
}

impl FusedIterator for Incoming<'_> {}

impl fmt::Debug for TcpListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TcpListener").field(&self.local_addr()).finish()
    }
}

//! A listener that blocks.

#![expect(missing_docs, reason = "these methods are documented in std")]

use std::{
    fmt, io,
    iter::FusedIterator,
    net::{self, SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use super::{TcpStream, acceptor::Acceptor};
use crate::{
    either::{
        Either::{self, Kernel, Ours},
        forward, patience,
    },
    error::each,
    local::is_loopback,
    wait::Direction,
};

/// As [`std::net::TcpListener`]. On a loopback address it is one.
pub struct TcpListener(Either<Arc<Acceptor>, net::TcpListener>);

/// As [`std::net::Incoming`].
#[derive(Debug)]
pub struct Incoming<'a>(&'a TcpListener);

impl TcpListener {
    pub fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        each(addresses, |address| match is_loopback(address) {
            true => net::TcpListener::bind(address).map(Kernel),
            false => Acceptor::bind(address).map(Arc::new).map(Ours),
        })
        .map(Self)
    }

    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = match &self.0 {
            Ours(it) => it.patience.wait(Direction::Read, |context| it.poll_accept(context))?,
            Kernel(it) => it.accept().map(|(stream, peer)| (Kernel(stream), peer))?,
        };
        Ok((TcpStream::new(stream), peer))
    }

    pub fn incoming(&self) -> Incoming<'_> {
        Incoming(self)
    }

    patience!(set_nonblocking);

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
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("TcpListener").field(&self.local_addr()).finish()
    }
}

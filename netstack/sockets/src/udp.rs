//! A UDP socket that blocks.

#![expect(missing_docs, reason = "these methods are documented in std")]

mod endpoint;

use std::{
    fmt, io,
    net::{self, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    sync::Arc,
};

pub use self::endpoint::Endpoint;
use crate::{
    either::{
        Either::{self, Kernel, Ours},
        forward, patience,
    },
    error::{each, no_address},
    local::is_loopback,
    wait::Direction,
};

/// As [`std::net::UdpSocket`]. On a loopback address it is one.
pub struct UdpSocket(Either<Arc<Endpoint>, net::UdpSocket>);

/// The methods that a blocking socket and an async one share.
macro_rules! settings {
    () => {
        $crate::either::forward! {
            fn local_addr() -> SocketAddr;
            fn peer_addr() -> SocketAddr;
            fn take_error() -> Option<io::Error>;
            fn ttl() -> u32;
            fn set_ttl(ttl: u32) -> ();
            fn broadcast() -> bool;
            fn set_broadcast(broadcast: bool) -> ();
            fn multicast_ttl_v4() -> u32;
            fn set_multicast_ttl_v4(ttl: u32) -> ();
            fn multicast_loop_v4() -> bool;
            fn set_multicast_loop_v4(loops: bool) -> ();
            fn multicast_loop_v6() -> bool;
            fn set_multicast_loop_v6(loops: bool) -> ();
            fn join_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
            fn leave_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
        }
    };
}

#[cfg(feature = "tokio")]
pub(crate) use settings;

impl UdpSocket {
    pub fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        each(addresses, |address| match is_loopback(address) {
            true => net::UdpSocket::bind(address).map(Kernel),
            false => Endpoint::bind(address).map(Arc::new).map(Ours),
        })
        .map(Self)
    }

    pub fn connect<A: ToSocketAddrs>(&self, addresses: A) -> io::Result<()> {
        match &self.0 {
            Ours(it) => each(addresses, |address| it.connect(address)),
            Kernel(it) => it.connect(addresses),
        }
    }

    pub fn send_to<A: ToSocketAddrs>(&self, datagram: &[u8], addresses: A) -> io::Result<usize> {
        let to = addresses.to_socket_addrs()?.next().ok_or_else(no_address)?;
        match &self.0 {
            Ours(it) => it
                .patience
                .wait(Direction::Write, |context| it.poll_send(context, datagram, Some(to))),
            Kernel(it) => it.send_to(datagram, to),
        }
    }

    pub fn send(&self, datagram: &[u8]) -> io::Result<usize> {
        match &self.0 {
            Ours(it) => {
                it.patience.wait(Direction::Write, |context| it.poll_send(context, datagram, None))
            }
            Kernel(it) => it.send(datagram),
        }
    }

    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        match &self.0 {
            Ours(it) => {
                it.patience.wait(Direction::Read, |context| it.poll_receive(context, buffer, false))
            }
            Kernel(it) => it.recv_from(buffer),
        }
    }

    pub fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        match &self.0 {
            Ours(it) => {
                it.patience.wait(Direction::Read, |context| it.poll_receive(context, buffer, true))
            }
            Kernel(it) => it.peek_from(buffer),
        }
    }

    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.recv_from(buffer).map(|(len, _)| len)
    }

    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.peek_from(buffer).map(|(len, _)| len)
    }

    patience!();
    settings!();

    forward! {
        fn join_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        fn leave_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
    }
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("UdpSocket").field(&self.local_addr()).finish()
    }
}

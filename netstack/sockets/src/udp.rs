//! The blocking UDP socket.

#![expect(missing_docs, reason = "these methods are documented in std")]

mod binding;

use std::{
    fmt, io,
    net::{self, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    sync::Arc,
};

pub use self::binding::UdpBinding;
use crate::{
    backend::{
        Backend::{self, Kernel, Userspace},
        blocking_methods, forward,
    },
    error::{no_address, try_each},
    local::is_loopback,
    wait::Direction,
};

/// A UDP socket like [`std::net::UdpSocket`]. On a loopback address it wraps one.
pub struct UdpSocket(Backend<Arc<UdpBinding>, net::UdpSocket>);

/// Defines the option methods that the blocking socket and the async socket share.
macro_rules! option_methods {
    () => {
        $crate::backend::forward! {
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
            fn set_multicast_loop_v4(enabled: bool) -> ();
            fn multicast_loop_v6() -> bool;
            fn set_multicast_loop_v6(enabled: bool) -> ();
            fn join_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
            fn leave_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
        }
    };
}

#[cfg(feature = "tokio")]
pub(crate) use option_methods;

impl UdpSocket {
    pub fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        try_each(addresses, |address| match is_loopback(address) {
            true => net::UdpSocket::bind(address).map(Kernel),
            false => UdpBinding::bind(address).map(Arc::new).map(Userspace),
        })
        .map(Self)
    }

    pub fn connect<A: ToSocketAddrs>(&self, addresses: A) -> io::Result<()> {
        match &self.0 {
            Userspace(it) => try_each(addresses, |address| it.connect(address)),
            Kernel(it) => it.connect(addresses),
        }
    }

    pub fn send_to<A: ToSocketAddrs>(&self, datagram: &[u8], addresses: A) -> io::Result<usize> {
        let to = addresses.to_socket_addrs()?.next().ok_or_else(no_address)?;
        match &self.0 {
            Userspace(it) => it
                .blocking
                .wait(Direction::Write, |context| it.poll_send(context, datagram, Some(to))),
            Kernel(it) => it.send_to(datagram, to),
        }
    }

    pub fn send(&self, datagram: &[u8]) -> io::Result<usize> {
        match &self.0 {
            Userspace(it) => {
                it.blocking.wait(Direction::Write, |context| it.poll_send(context, datagram, None))
            }
            Kernel(it) => it.send(datagram),
        }
    }

    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        match &self.0 {
            Userspace(it) => {
                it.blocking.wait(Direction::Read, |context| it.poll_receive(context, buffer, false))
            }
            Kernel(it) => it.recv_from(buffer),
        }
    }

    pub fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        match &self.0 {
            Userspace(it) => {
                it.blocking.wait(Direction::Read, |context| it.poll_receive(context, buffer, true))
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

    blocking_methods!();
    option_methods!();

    forward! {
        fn join_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        fn leave_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
    }
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UdpSocket").field(&self.local_addr()).finish()
    }
}

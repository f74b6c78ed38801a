//! An async UDP socket.

use std::{
    fmt,
    future::poll_fn,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
};

use tokio::net;

use super::{tcp::cooperate, try_each};
use crate::{
    backend::Backend::{self, Kernel, Userspace},
    error::no_address,
    local::is_loopback,
    udp::{UdpBinding, option_methods},
};

/// A UDP socket like [`tokio::net::UdpSocket`]. On a loopback address it wraps one.
pub struct UdpSocket(Backend<UdpBinding, net::UdpSocket>);

impl UdpSocket {
    pub async fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        let bind = |address| async move {
            match is_loopback(address) {
                true => net::UdpSocket::bind(address).await.map(Kernel),
                false => UdpBinding::bind(address).map(Userspace),
            }
        };
        try_each(addresses, bind).await.map(Self)
    }

    pub async fn connect<A: ToSocketAddrs>(&self, addresses: A) -> io::Result<()> {
        let connect = |address| async move {
            match &self.0 {
                Userspace(it) => it.connect(address),
                Kernel(it) => it.connect(address).await,
            }
        };
        try_each(addresses, connect).await
    }

    pub async fn send_to<A: ToSocketAddrs>(
        &self,
        datagram: &[u8],
        addresses: A,
    ) -> io::Result<usize> {
        let to = addresses.to_socket_addrs()?.next().ok_or_else(no_address)?;
        match &self.0 {
            Userspace(it) => {
                poll_fn(|context| {
                    cooperate(context, |context| it.poll_send(context, datagram, Some(to)))
                })
                .await
            }
            Kernel(it) => it.send_to(datagram, to).await,
        }
    }

    pub async fn send(&self, datagram: &[u8]) -> io::Result<usize> {
        match &self.0 {
            Userspace(it) => {
                poll_fn(|context| {
                    cooperate(context, |context| it.poll_send(context, datagram, None))
                })
                .await
            }
            Kernel(it) => it.send(datagram).await,
        }
    }

    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        match &self.0 {
            Userspace(it) => {
                poll_fn(|context| {
                    cooperate(context, |context| it.poll_receive(context, buffer, false))
                })
                .await
            }
            Kernel(it) => it.recv_from(buffer).await,
        }
    }

    pub async fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        match &self.0 {
            Userspace(it) => poll_fn(|context| it.poll_receive(context, buffer, true)).await,
            Kernel(it) => it.peek_from(buffer).await,
        }
    }

    pub async fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.recv_from(buffer).await.map(|(len, _)| len)
    }

    option_methods!();

    pub fn join_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        match &self.0 {
            Userspace(it) => it.join_multicast_v4(&group, &interface),
            Kernel(it) => it.join_multicast_v4(group, interface),
        }
    }

    pub fn leave_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        match &self.0 {
            Userspace(it) => it.leave_multicast_v4(&group, &interface),
            Kernel(it) => it.leave_multicast_v4(group, interface),
        }
    }
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UdpSocket").field(&self.local_addr()).finish()
    }
}

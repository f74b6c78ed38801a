//! A UDP port: in the stack, at the switch, and on the kernel's loopback.

use std::{
    io,
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    num::NonZeroU8,
    sync::{Mutex, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use pinnace_attach::Protocol;
use pinnace_stack::{Error, SendOptions, UdpId};
use rustix::io::Errno;

use crate::{
    error::from_stack,
    local::{self, LoopbackSockets, canonical, is_loopback, loopback_for, to_socket_family},
    stack::{PortClaim, Stack},
    ttl::{DEFAULT_TTL, hop_limit},
    wait::{BlockingMode, Direction, WaitQueue, lock},
};

/// The peer of a connected socket.
#[derive(Clone, Copy)]
struct Peer {
    /// The address that the program gave, and is told.
    named: SocketAddr,
    /// The address that datagrams are sent to and accepted from.
    actual: SocketAddr,
}

#[derive(Clone, Copy)]
struct UdpOptions {
    peer: Option<Peer>,
    ttl: NonZeroU8,
    multicast_ttl: u8,
    broadcast: bool,
    /// Whether multicast is looped back, for IPv4 and for IPv6.
    multicast_loop: [bool; 2],
}

pub struct UdpBinding {
    _claim: PortClaim,
    socket: StackSocket,
    loopback: LoopbackSockets<net::UdpSocket>,
    local: SocketAddr,
    readers: WaitQueue,
    writers: WaitQueue,
    options: Mutex<UdpOptions>,
    pub blocking: BlockingMode,
}

/// A UDP socket in the stack, which is closed when this is dropped.
struct StackSocket(Stack, UdpId);

impl Drop for StackSocket {
    fn drop(&mut self) {
        self.0.engine().with(|stack| stack.udp_close(self.1));
    }
}

impl UdpBinding {
    pub fn bind(requested: SocketAddr) -> io::Result<Self> {
        let is_group = requested.ip().is_multicast() || requested.ip() == Ipv4Addr::BROADCAST;
        local::bind(
            if is_group { Ipv4Addr::UNSPECIFIED.into() } else { requested.ip() },
            requested.port(),
            |stack| {
                let (mut local, readers, writers) = (
                    requested,
                    stack.wait_queue(Direction::Read),
                    stack.wait_queue(Direction::Write),
                );
                let id = stack.engine().with(|it| {
                    it.udp_bind_at(canonical(requested))
                        .inspect(|&id| local.set_port(it.udp_port(id)))
                });
                let socket = StackSocket(stack.clone(), id.map_err(from_stack)?);
                let queues = vec![readers.waker.clone(), writers.waker.clone()];
                let loopback = LoopbackSockets::bind(stack, local, queues, net::UdpSocket::bind)?;
                let options = UdpOptions {
                    peer: None,
                    ttl: DEFAULT_TTL,
                    multicast_ttl: 1,
                    broadcast: false,
                    multicast_loop: [true; 2],
                };
                let (_claim, options) = (stack.claim(Protocol::UDP, local)?, Mutex::new(options));
                Ok(Self {
                    _claim,
                    socket,
                    loopback,
                    local,
                    readers,
                    writers,
                    options,
                    blocking: BlockingMode::default(),
                })
            },
        )
    }

    /// Returns the address to which a datagram for `to` is really sent, and whether the kernel
    /// sends it.
    fn destination(&self, to: SocketAddr) -> io::Result<(SocketAddr, bool)> {
        let (stack, address) = (&self.socket.0, to.ip().to_canonical());
        if self.local.is_ipv4() && to.is_ipv6() {
            Err(Errno::AFNOSUPPORT.into())
        } else if address.is_unspecified() || stack.has_address(address) {
            Ok((loopback_for(to), true))
        } else {
            Ok((canonical(to), is_loopback(to) || stack.is_host_address(address)))
        }
    }

    pub fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        let (to, is_local) = self.destination(peer)?;
        let StackSocket(stack, id) = &self.socket;
        if is_local {
            // The kernel reports a closed port only to a connected socket.
            self.loopback_socket(to)?.connect(to)?;
        } else if pinnace_wire::address::is_unicast(to.ip()) {
            stack.engine().with(|it| it.source_for(to)).map_err(from_stack)?;
        }
        stack.engine().with(|it| it.udp_take_port_unreachable(*id));
        lock(&self.options).peer =
            Some(Peer { named: to_socket_family(peer, self.local.is_ipv6()), actual: to });
        Ok(())
    }

    fn loopback_socket(&self, to: SocketAddr) -> io::Result<&net::UdpSocket> {
        let is_same_family =
            |it: &&net::UdpSocket| it.local_addr().is_ok_and(|it| it.is_ipv4() == to.is_ipv4());
        self.loopback.sockets.iter().find(is_same_family).ok_or(Errno::NETUNREACH.into())
    }

    pub fn poll_send(
        &self,
        context: &Context<'_>,
        datagram: &[u8],
        to: Option<SocketAddr>,
    ) -> Poll<io::Result<usize>> {
        let (options, StackSocket(stack, id)) = (*lock(&self.options), &self.socket);
        let (to, is_local) = self
            .destination(to.or(options.peer.map(|peer| peer.named)).ok_or(Errno::DESTADDRREQ)?)?;
        if is_local {
            self.writers.register(context.waker());
            return match self.loopback_socket(to)?.send_to(datagram, to) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
                result => Poll::Ready(result),
            };
        } else if to.port() == 0 {
            return Poll::Ready(Err(Errno::INVAL.into()));
        }
        let hop_limit = match to.ip() {
            IpAddr::V4(v4) if v4.is_multicast() => options.multicast_ttl,
            IpAddr::V6(v6) if v6.is_multicast() => 1,
            _ => options.ttl.get(),
        };
        let send_options = SendOptions {
            hop_limit,
            loopback: !to.ip().is_multicast() || options.multicast_loop[usize::from(to.is_ipv6())],
        };
        stack.engine().poll(&self.writers, context, |it, waker| {
            self.check_refusal(it, options)?;
            if it.is_broadcast(to.ip()) && !options.broadcast {
                return Poll::Ready(Err(Errno::ACCESS.into()));
            }
            match it.udp_send_with(*id, datagram, to, send_options) {
                Err(Error::Exhausted) => it.udp_wake_when_writable(*id, waker),
                result => {
                    return Poll::Ready(result.map(|()| datagram.len()).map_err(from_stack));
                }
            }
            Poll::Pending
        })
    }

    /// Fails if an ICMP error has said that the connected peer's port is closed.
    fn check_refusal(
        &self,
        stack: &mut pinnace_stack::Stack,
        options: UdpOptions,
    ) -> io::Result<()> {
        let refusal = stack.udp_take_port_unreachable(self.socket.1);
        if refusal.is_some() && refusal == options.peer.map(|peer| peer.actual) {
            Err(Errno::CONNREFUSED.into())
        } else {
            Ok(())
        }
    }

    pub fn poll_receive(
        &self,
        context: &Context<'_>,
        buffer: &mut [u8],
        peek_only: bool,
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        let (options, StackSocket(stack, id)) = (*lock(&self.options), &self.socket);
        let is_wanted = |from: SocketAddr| {
            options.peer.is_none_or(|peer| peer.actual == from)
                && (self.local.is_ipv6() || from.is_ipv4())
        };
        let with_source = |(len, from)| {
            (
                len,
                options
                    .peer
                    .map_or(to_socket_family(from, self.local.is_ipv6()), |peer| peer.named),
            )
        };
        self.readers.register(context.waker());
        let local = self.loopback.poll(self.blocking.nonblocking.load(Relaxed), |socket| {
            while !is_wanted(socket.peek_from(&mut [])?.1) {
                socket.recv(&mut [])?;
            }
            if peek_only { socket.peek_from(buffer) } else { socket.recv_from(buffer) }
        });
        if local.is_ready() {
            return local.map_ok(with_source);
        }
        stack.engine().poll(&self.readers, context, |it, waker| {
            self.check_refusal(it, options)?;
            while !is_wanted(ready!(it.udp_peek(*id, &mut [], waker)).1) {
                let _ = it.udp_receive(*id, &mut [], waker);
            }
            if peek_only {
                it.udp_peek(*id, buffer, waker)
            } else {
                it.udp_receive(*id, buffer, waker)
            }
            .map(with_source)
            .map(Ok)
        })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        let source = match lock(&self.options).peer.filter(|_| self.local.ip().is_unspecified()) {
            Some(Peer { actual: to, .. }) if is_loopback(to) => Some(loopback_for(to).ip()),
            Some(Peer { actual: to, .. }) => {
                self.socket.0.engine().with(|it| it.source_for(to)).ok()
            }
            None => None,
        };
        Ok(source.map_or(self.local, |it| {
            to_socket_family((it, self.local.port()).into(), self.local.is_ipv6())
        }))
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        lock(&self.options).peer.map(|peer| peer.named).ok_or(Errno::NOTCONN.into())
    }

    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        let options = *lock(&self.options);
        let refusal = self.socket.0.engine().with(|it| self.check_refusal(it, options)).err();
        Ok(refusal.or_else(|| self.loopback.sockets.iter().find_map(|it| it.take_error().ok()?)))
    }

    fn with_options<T>(&self, work: impl FnOnce(&mut UdpOptions) -> T) -> io::Result<T> {
        Ok(work(&mut lock(&self.options)))
    }

    pub fn ttl(&self) -> io::Result<u32> {
        self.with_options(|it| it.ttl.get().into())
    }

    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        hop_limit(ttl).and_then(|ttl| self.with_options(|it| it.ttl = ttl))
    }

    pub fn broadcast(&self) -> io::Result<bool> {
        self.with_options(|it| it.broadcast)
    }

    pub fn set_broadcast(&self, broadcast: bool) -> io::Result<()> {
        self.with_options(|it| it.broadcast = broadcast)
    }

    pub fn multicast_ttl_v4(&self) -> io::Result<u32> {
        self.with_options(|it| it.multicast_ttl.into())
    }

    pub fn set_multicast_ttl_v4(&self, ttl: u32) -> io::Result<()> {
        let ttl = u8::try_from(ttl).map_err(|_| Errno::INVAL)?;
        self.with_options(|it| it.multicast_ttl = ttl)
    }

    pub fn multicast_loop_v4(&self) -> io::Result<bool> {
        self.with_options(|it| it.multicast_loop[0])
    }

    pub fn set_multicast_loop_v4(&self, enabled: bool) -> io::Result<()> {
        self.with_options(|it| it.multicast_loop[0] = enabled)
    }

    pub fn multicast_loop_v6(&self) -> io::Result<bool> {
        self.with_options(|it| it.multicast_loop[1])
    }

    pub fn set_multicast_loop_v6(&self, enabled: bool) -> io::Result<()> {
        self.with_options(|it| it.multicast_loop[1] = enabled)
    }

    /// Joins or leaves a multicast group. A stack has one interface, so the callers ignore the one
    /// that the program names.
    fn set_membership(&self, group: IpAddr, is_member: bool) -> io::Result<()> {
        if !group.is_multicast() {
            return Err(Errno::INVAL.into());
        }
        match self
            .socket
            .0
            .engine()
            .with(|it| it.udp_set_membership(self.socket.1, group, is_member))
            .map_err(from_stack)?
        {
            true => Ok(()),
            false => Err(if is_member { Errno::ADDRINUSE } else { Errno::ADDRNOTAVAIL }.into()),
        }
    }

    pub fn join_multicast_v4(&self, group: &Ipv4Addr, _: &Ipv4Addr) -> io::Result<()> {
        self.set_membership((*group).into(), true)
    }

    pub fn leave_multicast_v4(&self, group: &Ipv4Addr, _: &Ipv4Addr) -> io::Result<()> {
        self.set_membership((*group).into(), false)
    }

    pub fn join_multicast_v6(&self, group: &Ipv6Addr, _: u32) -> io::Result<()> {
        self.set_membership((*group).into(), true)
    }

    pub fn leave_multicast_v6(&self, group: &Ipv6Addr, _: u32) -> io::Result<()> {
        self.set_membership((*group).into(), false)
    }
}

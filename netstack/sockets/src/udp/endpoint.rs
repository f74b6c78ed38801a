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
    Stack,
    error::from_stack,
    local::{self, Twins, as_seen, canonical, is_loopback, loopback_for},
    stack::Claim,
    tcp::{DEFAULT_TTL, hop_limit},
    wait::{Direction, Gate, Patience, lock},
};

#[derive(Clone, Copy)]
struct Choices {
    /// As the program wrote it, and where datagrams for it go.
    peer: Option<(SocketAddr, SocketAddr)>,
    ttl: NonZeroU8,
    multicast_ttl: u8,
    broadcast: bool,
    /// For IPv4, then for IPv6.
    loops: [bool; 2],
}

pub struct Endpoint {
    _claim: Claim,
    port: Port,
    twins: Twins<net::UdpSocket>,
    local: SocketAddr,
    readers: Gate,
    writers: Gate,
    choices: Mutex<Choices>,
    pub patience: Patience,
}

struct Port(Stack, UdpId);

impl Drop for Port {
    fn drop(&mut self) {
        self.0.engine().with(|stack| stack.udp_close(self.1));
    }
}

impl Endpoint {
    pub fn bind(asked: SocketAddr) -> io::Result<Self> {
        let is_group = asked.ip().is_multicast() || asked.ip() == Ipv4Addr::BROADCAST;
        local::bind(
            if is_group { Ipv4Addr::UNSPECIFIED.into() } else { asked.ip() },
            asked.port(),
            |stack| {
                let (mut local, readers, writers) =
                    (asked, stack.gate(Direction::Read), stack.gate(Direction::Write));
                let id = stack.engine().with(|it| {
                    it.udp_bind_at(canonical(asked)).inspect(|&id| local.set_port(it.udp_port(id)))
                });
                let port = Port(stack.clone(), id.map_err(from_stack)?);
                let gates = vec![readers.waker.clone(), writers.waker.clone()];
                let twins = Twins::bind(stack, local, gates, net::UdpSocket::bind)?;
                let choices = Choices {
                    peer: None,
                    ttl: DEFAULT_TTL,
                    multicast_ttl: 1,
                    broadcast: false,
                    loops: [true; 2],
                };
                let (_claim, choices) = (stack.claim(Protocol::UDP, local)?, Mutex::new(choices));
                Ok(Self {
                    _claim,
                    port,
                    twins,
                    local,
                    readers,
                    writers,
                    choices,
                    patience: Patience::default(),
                })
            },
        )
    }

    /// Where a datagram for `to` goes, and whether by the kernel.
    fn way(&self, to: SocketAddr) -> io::Result<(SocketAddr, bool)> {
        let (stack, address) = (&self.port.0, to.ip().to_canonical());
        if self.local.is_ipv4() && to.is_ipv6() {
            Err(Errno::AFNOSUPPORT.into())
        } else if address.is_unspecified() || stack.has(address) {
            Ok((loopback_for(to), true))
        } else {
            Ok((canonical(to), is_loopback(to) || stack.is_hosts(address)))
        }
    }

    pub fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        let (to, is_local) = self.way(peer)?;
        let Port(stack, id) = &self.port;
        if is_local {
            // This is how the kernel comes to report a refusal.
            self.twin(to)?.connect(to)?;
        } else if pinnace_wire::address::is_unicast(to.ip()) {
            stack.engine().with(|it| it.source_for(to)).map_err(from_stack)?;
        }
        stack.engine().with(|it| it.udp_take_port_unreachable(*id));
        lock(&self.choices).peer = Some((as_seen(peer, self.local.is_ipv6()), to));
        Ok(())
    }

    fn twin(&self, to: SocketAddr) -> io::Result<&net::UdpSocket> {
        let fits =
            |it: &&net::UdpSocket| it.local_addr().is_ok_and(|it| it.is_ipv4() == to.is_ipv4());
        self.twins.sockets.iter().find(fits).ok_or(Errno::NETUNREACH.into())
    }

    pub fn poll_send(
        &self,
        context: &Context<'_>,
        datagram: &[u8],
        to: Option<SocketAddr>,
    ) -> Poll<io::Result<usize>> {
        let (choices, Port(stack, id)) = (*lock(&self.choices), &self.port);
        let (to, is_local) =
            self.way(to.or(choices.peer.map(|it| it.0)).ok_or(Errno::DESTADDRREQ)?)?;
        if is_local {
            self.writers.join(context.waker());
            return match self.twin(to)?.send_to(datagram, to) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
                outcome => Poll::Ready(outcome),
            };
        } else if to.port() == 0 {
            return Poll::Ready(Err(Errno::INVAL.into()));
        }
        let hop_limit = match to.ip() {
            IpAddr::V4(v4) if v4.is_multicast() => choices.multicast_ttl,
            IpAddr::V6(v6) if v6.is_multicast() => 1,
            _ => choices.ttl.get(),
        };
        let send_options = SendOptions {
            hop_limit,
            loopback: !to.ip().is_multicast() || choices.loops[usize::from(to.is_ipv6())],
        };
        stack.engine().poll(&self.writers, context, |it, waker| {
            self.check_refusal(it, choices)?;
            if it.is_broadcast(to.ip()) && !choices.broadcast {
                return Poll::Ready(Err(Errno::ACCESS.into()));
            }
            match it.udp_send_with(*id, datagram, to, send_options) {
                Err(Error::Exhausted) => it.udp_wake_when_writable(*id, waker),
                outcome => {
                    return Poll::Ready(outcome.map(|()| datagram.len()).map_err(from_stack));
                }
            }
            Poll::Pending
        })
    }

    /// Only a connected socket hears that its peer's port is closed.
    fn check_refusal(&self, stack: &mut pinnace_stack::Stack, choices: Choices) -> io::Result<()> {
        let refusal = stack.udp_take_port_unreachable(self.port.1);
        if refusal.is_some() && refusal == choices.peer.map(|it| it.1) {
            Err(Errno::CONNREFUSED.into())
        } else {
            Ok(())
        }
    }

    pub fn poll_receive(
        &self,
        context: &Context<'_>,
        buffer: &mut [u8],
        peeks: bool,
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        let (choices, Port(stack, id)) = (*lock(&self.choices), &self.port);
        let is_wanted = |from: SocketAddr| {
            choices.peer.is_none_or(|(_, peer)| peer == from)
                && (self.local.is_ipv6() || from.is_ipv4())
        };
        let seen = |(len, from)| {
            (len, choices.peer.map_or(as_seen(from, self.local.is_ipv6()), |it| it.0))
        };
        self.readers.join(context.waker());
        let local = self.twins.poll(self.patience.nonblocking.load(Relaxed), |socket| {
            while !is_wanted(socket.peek_from(&mut [])?.1) {
                socket.recv(&mut [])?;
            }
            if peeks { socket.peek_from(buffer) } else { socket.recv_from(buffer) }
        });
        if local.is_ready() {
            return local.map_ok(seen);
        }
        stack.engine().poll(&self.readers, context, |it, waker| {
            self.check_refusal(it, choices)?;
            while !is_wanted(ready!(it.udp_peek(*id, &mut [], waker)).1) {
                let _ = it.udp_receive(*id, &mut [], waker);
            }
            if peeks { it.udp_peek(*id, buffer, waker) } else { it.udp_receive(*id, buffer, waker) }
                .map(seen)
                .map(Ok)
        })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        let source = match lock(&self.choices).peer.filter(|_| self.local.ip().is_unspecified()) {
            Some((_, to)) if is_loopback(to) => Some(loopback_for(to).ip()),
            Some((_, to)) => self.port.0.engine().with(|it| it.source_for(to)).ok(),
            None => None,
        };
        Ok(source
            .map_or(self.local, |it| as_seen((it, self.local.port()).into(), self.local.is_ipv6())))
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        lock(&self.choices).peer.map(|it| it.0).ok_or(Errno::NOTCONN.into())
    }

    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        let choices = *lock(&self.choices);
        let ours = self.port.0.engine().with(|it| self.check_refusal(it, choices)).err();
        Ok(ours.or_else(|| self.twins.sockets.iter().find_map(|it| it.take_error().ok()?)))
    }

    fn choose<T>(&self, work: impl FnOnce(&mut Choices) -> T) -> io::Result<T> {
        Ok(work(&mut lock(&self.choices)))
    }

    pub fn ttl(&self) -> io::Result<u32> {
        self.choose(|it| it.ttl.get().into())
    }

    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        hop_limit(ttl).and_then(|ttl| self.choose(|it| it.ttl = ttl))
    }

    pub fn broadcast(&self) -> io::Result<bool> {
        self.choose(|it| it.broadcast)
    }

    pub fn set_broadcast(&self, broadcast: bool) -> io::Result<()> {
        self.choose(|it| it.broadcast = broadcast)
    }

    pub fn multicast_ttl_v4(&self) -> io::Result<u32> {
        self.choose(|it| it.multicast_ttl.into())
    }

    pub fn set_multicast_ttl_v4(&self, ttl: u32) -> io::Result<()> {
        let ttl = u8::try_from(ttl).map_err(|_| Errno::INVAL)?;
        self.choose(|it| it.multicast_ttl = ttl)
    }

    pub fn multicast_loop_v4(&self) -> io::Result<bool> {
        self.choose(|it| it.loops[0])
    }

    pub fn set_multicast_loop_v4(&self, loops: bool) -> io::Result<()> {
        self.choose(|it| it.loops[0] = loops)
    }

    pub fn multicast_loop_v6(&self) -> io::Result<bool> {
        self.choose(|it| it.loops[1])
    }

    pub fn set_multicast_loop_v6(&self, loops: bool) -> io::Result<()> {
        self.choose(|it| it.loops[1] = loops)
    }

    /// A stack has one interface, so the one that is named does not matter.
    fn set_member(&self, group: IpAddr, is_member: bool) -> io::Result<()> {
        if !group.is_multicast() {
            return Err(Errno::INVAL.into());
        }
        match self
            .port
            .0
            .engine()
            .with(|it| it.udp_set_membership(self.port.1, group, is_member))
            .map_err(from_stack)?
        {
            true => Ok(()),
            false => Err(if is_member { Errno::ADDRINUSE } else { Errno::ADDRNOTAVAIL }.into()),
        }
    }

    pub fn join_multicast_v4(&self, group: &Ipv4Addr, _: &Ipv4Addr) -> io::Result<()> {
        self.set_member((*group).into(), true)
    }

    pub fn leave_multicast_v4(&self, group: &Ipv4Addr, _: &Ipv4Addr) -> io::Result<()> {
        self.set_member((*group).into(), false)
    }

    pub fn join_multicast_v6(&self, group: &Ipv6Addr, _: u32) -> io::Result<()> {
        self.set_member((*group).into(), true)
    }

    pub fn leave_multicast_v6(&self, group: &Ipv6Addr, _: u32) -> io::Result<()> {
        self.set_member((*group).into(), false)
    }
}

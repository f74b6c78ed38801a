//! A listening port: in the stack, at the switch, and on the kernel's loopback.

use std::{
    io, net,
    net::SocketAddr,
    num::NonZeroU8,
    sync::{Mutex, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use pinnace_attach::Protocol;
use pinnace_stack::ListenerId;

use super::{DEFAULT_TTL, connection::Connection, hop_limit};
use crate::{
    Stack,
    either::Either,
    error::from_stack,
    local::{self, Twins, as_seen, canonical},
    stack::Claim,
    wait::{Direction, Gate, Patience, lock},
};

const BACKLOG: usize = 4096;

pub type Accepted = (Either<Connection, net::TcpStream>, SocketAddr);

pub struct Acceptor {
    /// Given back first. The stack then has each connection speak, by which the switch learns of it.
    _claim: Claim,
    port: Port,
    twins: Twins<net::TcpListener>,
    local: SocketAddr,
    gate: Gate,
    ttl: Mutex<NonZeroU8>,
    pub patience: Patience,
}

struct Port(Stack, ListenerId);

impl Drop for Port {
    fn drop(&mut self) {
        self.0.engine().with(|stack| stack.tcp().unlisten(self.1));
    }
}

impl Acceptor {
    pub fn bind(asked: SocketAddr) -> io::Result<Self> {
        local::bind(asked.ip(), asked.port(), |stack| {
            let (mut local, gate) = (asked, stack.gate(Direction::Read));
            let id = stack.engine().with(|it| {
                let id = it.tcp().listen_at(canonical(asked), BACKLOG);
                id.inspect(|&id| local.set_port(it.tcp().port(id)))
            });
            let port = Port(stack.clone(), id.map_err(from_stack)?);
            let twins =
                Twins::bind(stack, local, vec![gate.waker.clone()], net::TcpListener::bind)?;
            let (_claim, ttl) = (stack.claim(Protocol::TCP, local)?, Mutex::new(DEFAULT_TTL));
            Ok(Self { _claim, port, twins, local, gate, ttl, patience: Patience::default() })
        })
    }

    pub fn poll_accept(&self, context: &Context<'_>) -> Poll<io::Result<Accepted>> {
        let (Port(stack, listener), is_ipv6) = (&self.port, self.local.is_ipv6());
        // From here on, news of either kind is not missed.
        self.gate.join(context.waker());
        if let Poll::Ready(outcome) =
            self.twins.poll(self.patience.nonblocking.load(Relaxed), net::TcpListener::accept)
        {
            return Poll::Ready(
                outcome.map(|(stream, peer)| (Either::Kernel(stream), as_seen(peer, is_ipv6))),
            );
        }
        stack.engine().poll(&self.gate, context, |it, waker| {
            let mut tcp = it.tcp();
            let id = std::task::ready!(tcp.accept(*listener, waker));
            tcp.options(id).hop_limit = Some(*lock(&self.ttl));
            let connection = Connection::new(stack, &mut tcp, id, is_ipv6);
            let peer = connection.peer;
            Poll::Ready(Ok((Either::Ours(connection), peer)))
        })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }

    pub fn ttl(&self) -> io::Result<u32> {
        Ok(lock(&self.ttl).get().into())
    }

    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        *lock(&self.ttl) = hop_limit(ttl)?;
        Ok(())
    }
}

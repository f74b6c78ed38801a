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

use super::connection::Connection;
use crate::{
    backend::Backend,
    error::from_stack,
    local::{self, LoopbackSockets, canonical, to_socket_family},
    stack::{PortClaim, Stack},
    ttl::{DEFAULT_TTL, hop_limit},
    wait::{BlockingMode, Direction, WaitQueue, lock},
};

const BACKLOG: usize = 4096;

pub type Accepted = (Backend<Connection, net::TcpStream>, SocketAddr);

pub struct Acceptor {
    /// Declared first, so that it is released first. Closing the listener then makes each open
    /// connection send a segment, from which the switch learns its flow.
    _claim: PortClaim,
    listener: StackListener,
    loopback: LoopbackSockets<net::TcpListener>,
    local: SocketAddr,
    queue: WaitQueue,
    ttl: Mutex<NonZeroU8>,
    pub blocking: BlockingMode,
}

/// A listener in the stack, which stops listening when this is dropped.
struct StackListener(Stack, ListenerId);

impl Drop for StackListener {
    fn drop(&mut self) {
        self.0.engine().with(|stack| stack.tcp().unlisten(self.1));
    }
}

impl Acceptor {
    pub fn bind(requested: SocketAddr) -> io::Result<Self> {
        local::bind(requested.ip(), requested.port(), |stack| {
            let (mut local, queue) = (requested, stack.wait_queue(Direction::Read));
            let id = stack.engine().with(|it| {
                let id = it.tcp().listen_at(canonical(requested), BACKLOG);
                id.inspect(|&id| local.set_port(it.tcp().port(id)))
            });
            let listener = StackListener(stack.clone(), id.map_err(from_stack)?);
            let loopback = LoopbackSockets::bind(
                stack,
                local,
                vec![queue.waker.clone()],
                net::TcpListener::bind,
            )?;
            let (_claim, ttl) = (stack.claim(Protocol::TCP, local)?, Mutex::new(DEFAULT_TTL));
            Ok(Self {
                _claim,
                listener,
                loopback,
                local,
                queue,
                ttl,
                blocking: BlockingMode::default(),
            })
        })
    }

    pub fn poll_accept(&self, context: &Context<'_>) -> Poll<io::Result<Accepted>> {
        let (StackListener(stack, listener), is_ipv6) = (&self.listener, self.local.is_ipv6());
        // Registering first means that no connection is missed, from the loopback or from the
        // stack.
        self.queue.register(context.waker());
        if let Poll::Ready(result) =
            self.loopback.poll(self.blocking.nonblocking.load(Relaxed), net::TcpListener::accept)
        {
            return Poll::Ready(
                result.map(|(stream, peer)| {
                    (Backend::Kernel(stream), to_socket_family(peer, is_ipv6))
                }),
            );
        }
        stack.engine().poll(&self.queue, context, |it, waker| {
            let mut tcp = it.tcp();
            let id = std::task::ready!(tcp.accept(*listener, waker));
            tcp.options(id).hop_limit = Some(*lock(&self.ttl));
            let connection = Connection::new(stack, &mut tcp, id, is_ipv6);
            let peer = connection.peer;
            Poll::Ready(Ok((Backend::Userspace(connection), peer)))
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

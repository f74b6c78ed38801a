//! One connection of the stack, with the habits of a Linux socket.

use std::{
    io::{self, IoSlice, Read},
    net::{Shutdown, SocketAddr},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use pinnace_stack::{ConnectionId, Error, Options, Tcp};
use rustix::io::Errno;

use super::{DEFAULT_TTL, hop_limit};
use crate::{
    Stack,
    error::from_stack,
    local::{as_seen, canonical},
    wait::{Direction, Gate, Patience},
};

pub struct Connection {
    id: ConnectionId,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub patience: Patience,
    readers: Gate,
    writers: Gate,
    is_read_shut: AtomicBool,
    /// A failure is reported once. Afterwards reads find the end, and writes a broken pipe.
    has_reported: AtomicBool,
    stack: Stack,
}

impl Connection {
    /// Call it with the engine's lock, which `tcp` stands for.
    pub fn new(stack: &Stack, tcp: &mut Tcp<'_>, id: ConnectionId, is_ipv6: bool) -> Self {
        tcp.options(id).nagle = true;
        let (local, peer) = tcp.addresses(id);
        Self {
            id,
            local: as_seen(local, is_ipv6),
            peer: as_seen(peer, is_ipv6),
            patience: Patience::default(),
            readers: stack.gate(Direction::Read),
            writers: stack.gate(Direction::Write),
            is_read_shut: AtomicBool::new(false),
            has_reported: AtomicBool::new(false),
            stack: stack.clone(),
        }
    }

    pub fn start(stack: &Stack, remote: SocketAddr) -> io::Result<Self> {
        stack.engine().with(|it| {
            let id = it.tcp().connect(canonical(remote)).map_err(from_stack)?;
            Ok(Self::new(stack, &mut it.tcp(), id, remote.is_ipv6()))
        })
    }

    fn poll<T>(
        &self,
        gate: &Gate,
        context: &Context<'_>,
        work: impl FnOnce(&mut Tcp<'_>, &Waker) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.stack.engine().poll(gate, context, |stack, waker| work(&mut stack.tcp(), waker))
    }

    pub fn poll_connected(&self, context: &Context<'_>) -> Poll<io::Result<()>> {
        self.poll(&self.writers, context, |tcp, waker| {
            tcp.connected(self.id, waker).map_err(|error| match error {
                Error::Unreachable => Errno::HOSTUNREACH.into(),
                other => from_stack(other),
            })
        })
    }

    /// `read` gets the stack's turn at receiving. `None` is the end of the stream.
    fn receive<T>(
        &self,
        context: &Context<'_>,
        read: impl FnOnce(&mut Tcp<'_>, &Waker) -> Poll<Result<T, Error>>,
    ) -> Poll<io::Result<Option<T>>> {
        self.poll(&self.readers, context, |tcp, waker| match read(tcp, waker) {
            Poll::Ready(Ok(value)) => Poll::Ready(Ok(Some(value))),
            Poll::Ready(Err(error)) if !self.has_reported.swap(true, Relaxed) => {
                Poll::Ready(Err(from_stack(error)))
            }
            Poll::Pending if !self.is_read_shut.load(Relaxed) => Poll::Pending,
            _ => Poll::Ready(Ok(None)),
        })
    }

    pub fn poll_read_with(
        &self,
        context: &Context<'_>,
        mut read: impl FnMut(&[u8]) -> usize,
    ) -> Poll<io::Result<usize>> {
        let poll = self.receive(context, |tcp, waker| tcp.receive(self.id, waker, &mut read));
        if let Poll::Ready(Ok(None)) = poll {
            read(&[]);
        }
        poll.map_ok(|len| len.unwrap_or(0))
    }

    pub fn poll_read(
        &self,
        context: &Context<'_>,
        buffer: &mut [u8],
        peeks: bool,
    ) -> Poll<io::Result<usize>> {
        let read = |tcp: &mut Tcp<'_>, waker: &Waker| {
            let len = std::task::ready!(tcp.peek(self.id, waker, buffer))?;
            let mut left = if peeks { 0 } else { len };
            while left > 0 {
                left -=
                    std::task::ready!(tcp.receive(self.id, waker, |bytes| bytes.len().min(left)))?;
            }
            Poll::Ready(Ok(len))
        };
        self.receive(context, read).map_ok(|len| len.unwrap_or(0))
    }

    fn send(
        &self,
        context: &Context<'_>,
        write: impl FnOnce(&mut Tcp<'_>, &Waker) -> Poll<Result<usize, Error>>,
    ) -> Poll<io::Result<usize>> {
        self.poll(&self.writers, context, |tcp, waker| {
            write(tcp, waker).map_err(|error| self.report(tcp, error).unwrap_or(Errno::PIPE.into()))
        })
    }

    fn report(&self, tcp: &mut Tcp<'_>, error: Error) -> Option<io::Error> {
        let is_news = error != Error::ShutDown && !self.has_reported.swap(true, Relaxed);
        // A peer that resets after its FIN has only closed.
        let had_ended = tcp.peek(self.id, &self.readers.waker, &mut [0]) == Poll::Ready(Ok(0));
        is_news.then(|| {
            if had_ended && error == Error::Reset { Errno::PIPE.into() } else { from_stack(error) }
        })
    }

    /// For an error that a call has met, and cannot return.
    pub fn keep_for_later(&self, error: &io::Error) {
        if matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::TimedOut) {
            self.has_reported.store(false, Relaxed);
        }
    }

    pub fn poll_write_with(
        &self,
        context: &Context<'_>,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Poll<io::Result<usize>> {
        self.send(context, |tcp, waker| tcp.send(self.id, waker, write))
    }

    pub fn poll_write(
        &self,
        context: &Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.send(context, |tcp, waker| {
            let mut total = 0;
            for mut piece in pieces.iter().map(|piece| &**piece) {
                while !piece.is_empty() {
                    match tcp.send(self.id, waker, |room| piece.read(room).unwrap_or(0)) {
                        Poll::Ready(Ok(len)) => total += len,
                        other if total == 0 => return other,
                        _ => return Poll::Ready(Ok(total)),
                    }
                }
            }
            Poll::Ready(Ok(total))
        })
    }

    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.stack.engine().with(|stack| {
            if self.failure(&mut stack.tcp()).is_some() {
                return Err(Errno::NOTCONN.into());
            }
            if how != Shutdown::Write {
                self.is_read_shut.store(true, Relaxed);
                self.readers.waker.wake_by_ref();
            }
            if how != Shutdown::Read {
                stack.tcp().shut_down(self.id);
            }
            Ok(())
        })
    }

    fn failure(&self, tcp: &mut Tcp<'_>) -> Option<Error> {
        match tcp.connected(self.id, &self.writers.waker) {
            Poll::Ready(outcome) => outcome.err(),
            Poll::Pending => None,
        }
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        match self.stack.engine().with(|stack| self.failure(&mut stack.tcp())) {
            Some(_) => Err(Errno::NOTCONN.into()),
            None => Ok(self.peer),
        }
    }

    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        Ok(self.stack.engine().with(|stack| {
            let error = self.failure(&mut stack.tcp())?;
            self.report(&mut stack.tcp(), error)
        }))
    }

    fn options<T>(&self, work: impl FnOnce(&mut Options) -> T) -> io::Result<T> {
        Ok(self.stack.engine().with(|stack| work(stack.tcp().options(self.id))))
    }

    pub fn nodelay(&self) -> io::Result<bool> {
        self.options(|it| !it.nagle)
    }

    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.options(|it| it.nagle = !nodelay)
    }

    pub fn ttl(&self) -> io::Result<u32> {
        self.options(|it| it.hop_limit.unwrap_or(DEFAULT_TTL).get().into())
    }

    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        let limit = hop_limit(ttl)?;
        self.options(|it| it.hop_limit = Some(limit))
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stack.engine().with(|stack| stack.tcp().close(self.id));
    }
}

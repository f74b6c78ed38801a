//! A TCP connection in the stack, which behaves as a Linux socket does.

use std::{
    io::{self, IoSlice, Read},
    net::{Shutdown, SocketAddr},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use pinnace_stack::{ConnectionId, Error, Options, Tcp};
use rustix::io::Errno;

use crate::{
    error::from_stack,
    local::{canonical, to_socket_family},
    stack::Stack,
    sys::{Callback, ReadCallback, WriteCallback},
    ttl::{DEFAULT_TTL, hop_limit},
    wait::{BlockingMode, Direction, WaitQueue},
};

pub struct Connection {
    id: ConnectionId,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub blocking: BlockingMode,
    readers: WaitQueue,
    writers: WaitQueue,
    is_read_shut: AtomicBool,
    /// A failure is reported once. After that, reads return the end of the stream and writes
    /// `EPIPE`.
    has_reported_error: AtomicBool,
    stack: Stack,
}

impl Connection {
    /// Wraps a connection of the stack. `tcp` is borrowed under the engine's lock.
    pub fn new(stack: &Stack, tcp: &mut Tcp<'_>, id: ConnectionId, is_ipv6: bool) -> Self {
        tcp.options(id).nagle = true;
        let (local, peer) = tcp.addresses(id);
        Self {
            id,
            local: to_socket_family(local, is_ipv6),
            peer: to_socket_family(peer, is_ipv6),
            blocking: BlockingMode::default(),
            readers: stack.wait_queue(Direction::Read),
            writers: stack.wait_queue(Direction::Write),
            is_read_shut: AtomicBool::new(false),
            has_reported_error: AtomicBool::new(false),
            stack: stack.clone(),
        }
    }

    /// Sends a SYN. [`poll_connected`](Self::poll_connected) waits for the handshake.
    pub fn connect(stack: &Stack, remote: SocketAddr) -> io::Result<Self> {
        stack.engine().with(|it| {
            let id = it.tcp().connect(canonical(remote)).map_err(from_stack)?;
            Ok(Self::new(stack, &mut it.tcp(), id, remote.is_ipv6()))
        })
    }

    fn poll<C: Callback + ?Sized, T: Send>(
        &self,
        queue: &WaitQueue,
        context: &Context<'_>,
        callback: &mut C,
        work: impl FnOnce(&mut Tcp<'_>, &Waker, &mut C) -> Poll<io::Result<T>> + Send,
    ) -> Poll<io::Result<T>> {
        self.stack.engine().poll_with_callback(
            queue,
            context,
            callback,
            |stack, waker, callback| work(&mut stack.tcp(), waker, callback),
        )
    }

    pub fn poll_connected(&self, context: &Context<'_>) -> Poll<io::Result<()>> {
        self.poll(&self.writers, context, &mut (), |tcp, waker, ()| {
            tcp.connected(self.id, waker).map_err(|error| match error {
                Error::Unreachable => Errno::HOSTUNREACH.into(),
                other => from_stack(other),
            })
        })
    }

    /// Runs `read` on the stack, and applies Linux's rules for errors and shutdown. `None` is the
    /// end of the stream.
    fn receive<C: Callback + ?Sized, T: Send>(
        &self,
        context: &Context<'_>,
        callback: &mut C,
        read: impl FnOnce(&mut Tcp<'_>, &Waker, &mut C) -> Poll<Result<T, Error>> + Send,
    ) -> Poll<io::Result<Option<T>>> {
        self.poll(&self.readers, context, callback, |tcp, waker, callback| {
            match read(tcp, waker, callback) {
                Poll::Ready(Ok(value)) => Poll::Ready(Ok(Some(value))),
                Poll::Ready(Err(error)) if !self.has_reported_error.swap(true, Relaxed) => {
                    Poll::Ready(Err(from_stack(error)))
                }
                Poll::Pending if !self.is_read_shut.load(Relaxed) => Poll::Pending,
                _ => Poll::Ready(Ok(None)),
            }
        })
    }

    pub fn poll_read_with(
        &self,
        context: &Context<'_>,
        read: &mut ReadCallback<'_>,
    ) -> Poll<io::Result<usize>> {
        let poll =
            self.receive(context, read, |tcp, waker, read| tcp.receive(self.id, waker, read));
        if let Poll::Ready(Ok(None)) = poll {
            read(&[]);
        }
        poll.map_ok(|len| len.unwrap_or(0))
    }

    pub fn poll_read(
        &self,
        context: &Context<'_>,
        buffer: &mut [u8],
        peek_only: bool,
    ) -> Poll<io::Result<usize>> {
        let read = |tcp: &mut Tcp<'_>, waker: &Waker, (): &mut ()| {
            let len = std::task::ready!(tcp.peek(self.id, waker, buffer))?;
            let mut left = if peek_only { 0 } else { len };
            while left > 0 {
                left -=
                    std::task::ready!(tcp.receive(self.id, waker, |bytes| bytes.len().min(left)))?;
            }
            Poll::Ready(Ok(len))
        };
        self.receive(context, &mut (), read).map_ok(|len| len.unwrap_or(0))
    }

    fn send<C: Callback + ?Sized>(
        &self,
        context: &Context<'_>,
        callback: &mut C,
        write: impl FnOnce(&mut Tcp<'_>, &Waker, &mut C) -> Poll<Result<usize, Error>> + Send,
    ) -> Poll<io::Result<usize>> {
        self.poll(&self.writers, context, callback, |tcp, waker, callback| {
            write(tcp, waker, callback)
                .map_err(|error| self.report_once(tcp, error).unwrap_or(Errno::PIPE.into()))
        })
    }

    /// Converts a failure of the connection, unless it has been reported already.
    fn report_once(&self, tcp: &mut Tcp<'_>, error: Error) -> Option<io::Error> {
        let is_first_report =
            error != Error::ShutDown && !self.has_reported_error.swap(true, Relaxed);
        // A reset that follows the peer's FIN is reported as `EPIPE`, since the peer has only
        // closed.
        let has_fin = tcp.peek(self.id, &self.readers.waker, &mut [0]) == Poll::Ready(Ok(0));
        is_first_report.then(|| {
            if has_fin && error == Error::Reset { Errno::PIPE.into() } else { from_stack(error) }
        })
    }

    /// Leaves an error for the next call to report, when this call must return a partial write
    /// instead.
    pub fn defer_error(&self, error: &io::Error) {
        if matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::TimedOut) {
            self.has_reported_error.store(false, Relaxed);
        }
    }

    pub fn poll_write_with(
        &self,
        context: &Context<'_>,
        write: &mut WriteCallback<'_>,
    ) -> Poll<io::Result<usize>> {
        self.send(context, write, |tcp, waker, write| tcp.send(self.id, waker, write))
    }

    pub fn poll_write(
        &self,
        context: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.send(context, &mut (), |tcp, waker, ()| {
            let mut total = 0;
            for mut slice in slices.iter().map(|slice| &**slice) {
                while !slice.is_empty() {
                    match tcp.send(self.id, waker, |space| slice.read(space).unwrap_or(0)) {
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
            Poll::Ready(result) => result.err(),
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
            self.report_once(&mut stack.tcp(), error)
        }))
    }

    fn with_options<T: Send>(&self, work: impl FnOnce(&mut Options) -> T + Send) -> io::Result<T> {
        Ok(self.stack.engine().with(|stack| work(stack.tcp().options(self.id))))
    }

    pub fn nodelay(&self) -> io::Result<bool> {
        self.with_options(|it| !it.nagle)
    }

    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.with_options(|it| it.nagle = !nodelay)
    }

    pub fn ttl(&self) -> io::Result<u32> {
        self.with_options(|it| it.hop_limit.unwrap_or(DEFAULT_TTL).get().into())
    }

    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        let limit = hop_limit(ttl)?;
        self.with_options(|it| it.hop_limit = Some(limit))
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

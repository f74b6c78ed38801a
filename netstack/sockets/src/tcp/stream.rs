//! A stream that blocks.

#![expect(missing_docs, reason = "these methods are documented in std")]

use std::{
    fmt,
    io::{self, ErrorKind, IoSlice, Read, Write},
    net::{self, Shutdown, SocketAddr, ToSocketAddrs},
    sync::Arc,
    task::{Poll, ready},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{OFlags, fcntl_getfl},
    io::retry_on_intr,
};

use super::connection::Connection;
use crate::{
    either::{
        Either::{self, Kernel, Ours},
        forward, patience,
    },
    error::{each, invalid},
    local::Way,
    wait::{Direction, block},
};

/// The most that a closure is shown of a stream that is the kernel's.
const KERNEL_PIECE: usize = 16 << 10;

/// As [`std::net::TcpStream`]. To a local address it is one.
pub struct TcpStream(Either<Arc<Connection>, net::TcpStream>);

impl TcpStream {
    pub(super) fn new(stream: Either<Connection, net::TcpStream>) -> Self {
        Self(match stream {
            Ours(it) => Ours(Arc::new(it)),
            Kernel(it) => Kernel(it),
        })
    }

    pub fn connect<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        each(addresses, |address| Self::connect_within(address, None))
    }

    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<Self> {
        if timeout.is_zero() {
            return Err(invalid("cannot set a 0 duration timeout"));
        }
        Self::connect_within(*address, Some(timeout))
    }

    fn connect_within(address: SocketAddr, limit: Option<Duration>) -> io::Result<Self> {
        Ok(Self::new(match Way::to(address)? {
            Way::Kernel(addresses) => Kernel(each(&addresses[..], |address| match limit {
                Some(limit) => net::TcpStream::connect_timeout(&address, limit),
                None => net::TcpStream::connect(address),
            })?),
            Way::Stack(stack) => {
                let connection = Connection::start(&stack, address)?;
                block(limit, |context| connection.poll_connected(context))
                    .unwrap_or(Err(io::Error::new(ErrorKind::TimedOut, "connection timed out")))?;
                Ours(connection)
            }
        }))
    }

    patience!();

    forward! {
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn shutdown(how: Shutdown) -> ();
        fn nodelay() -> bool;
        fn set_nodelay(nodelay: bool) -> ();
        fn ttl() -> u32;
        fn set_ttl(ttl: u32) -> ();
        fn take_error() -> Option<io::Error>;
    }

    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.0 {
            Ours(it) => {
                it.patience.wait(Direction::Read, |context| it.poll_read(context, buffer, true))
            }
            Kernel(it) => it.peek(buffer),
        }
    }

    /// Waits as a read does, and then shows `read` some received bytes in place, or none at the
    /// end of the stream. It returns how many it has used, and so does this.
    ///
    /// The whole stack waits for `read`. It must be quick, and must not use a socket.
    pub fn read_with(&self, read: impl FnOnce(&[u8]) -> usize) -> io::Result<usize> {
        match &self.0 {
            Ours(it) => {
                let mut read = Some(read);
                let mut once = |bytes: &[u8]| read.take().map_or(0, |read| read(bytes));
                it.patience.wait(Direction::Read, |context| it.poll_read_with(context, &mut once))
            }
            Kernel(it) => {
                let mut buffer = [0; KERNEL_PIECE];
                let len = it.peek(&mut buffer)?;
                let used = read(&buffer[..len]).min(len);
                { it }.read_exact(&mut buffer[..used]).map(|()| used)
            }
        }
    }

    /// Waits as a write does, and then shows `write` some room in the send buffer. It returns how
    /// many bytes it has put there, and so does this. The limits of [`read_with`](Self::read_with) apply.
    pub fn write_with(&self, write: impl FnOnce(&mut [u8]) -> usize) -> io::Result<usize> {
        match &self.0 {
            Ours(it) => {
                let mut write = Some(write);
                let mut once = |room: &mut [u8]| write.take().map_or(0, |write| write(room));
                it.patience.wait(Direction::Write, |context| it.poll_write_with(context, &mut once))
            }
            Kernel(it) => kernel_write_with(it, write),
        }
    }
}

/// What the closure has given cannot be given back, so only the wait before it may time out.
fn kernel_write_with(
    mut stream: &net::TcpStream,
    write: impl FnOnce(&mut [u8]) -> usize,
) -> io::Result<usize> {
    let has_room = |stream, limit: Option<Duration>| {
        let limit = limit.and_then(|it| Timespec::try_from(it).ok());
        retry_on_intr(|| poll(&mut [PollFd::new(stream, PollFlags::OUT)], limit.as_ref()))
            .map(|count| count > 0)
    };
    let blocks = !fcntl_getfl(stream)?.contains(OFlags::NONBLOCK);
    if !has_room(stream, if blocks { stream.write_timeout()? } else { Some(Duration::ZERO) })? {
        return Err(ErrorKind::WouldBlock.into());
    }
    let (mut buffer, mut done) = ([0; KERNEL_PIECE], 0);
    let len = write(&mut buffer).min(KERNEL_PIECE);
    while done < len {
        match stream.write(&buffer[done..len]) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                has_room(stream, None)?;
            }
            written => done += written?,
        }
    }
    Ok(len)
}

impl Read for &TcpStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.0 {
            Ours(it) => {
                it.patience.wait(Direction::Read, |context| it.poll_read(context, buffer, false))
            }
            Kernel(it) => { it }.read(buffer),
        }
    }
}

impl Write for &TcpStream {
    /// Like Linux's, it waits until it has written everything, or can wait no longer.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let it = match &self.0 {
            Ours(it) => it,
            Kernel(it) => return { it }.write(bytes),
        };
        let mut done = 0;
        let outcome = it.patience.wait(Direction::Write, |context| {
            while done < bytes.len() {
                done += ready!(it.poll_write(context, &[IoSlice::new(&bytes[done..])]))?;
            }
            Poll::Ready(Ok(()))
        });
        match outcome {
            Err(error) if done == 0 => return Err(error),
            Err(error) => it.keep_for_later(&error),
            Ok(()) => {}
        }
        Ok(done)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        match &self.0 {
            Ours(it) => {
                it.patience.wait(Direction::Write, |context| it.poll_write(context, pieces))
            }
            Kernel(it) => { it }.write_vectored(pieces),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for TcpStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for TcpStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        (&*self).write_vectored(pieces)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("TcpStream").field(&self.local_addr()).field(&self.peer_addr()).finish()
    }
}

//! The blocking TCP stream.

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
    backend::{
        Backend::{self, Kernel, Userspace},
        blocking_methods, forward,
    },
    error::{invalid_input, try_each},
    local::Destination,
    wait::{Direction, block_on},
};

/// The size of the buffer that `read_with` and `write_with` use for a kernel stream.
const KERNEL_CHUNK_LEN: usize = 16 << 10;

/// A TCP stream like [`std::net::TcpStream`]. A connection to a local address wraps one.
pub struct TcpStream(Backend<Arc<Connection>, net::TcpStream>);

impl TcpStream {
    pub(super) fn new(stream: Backend<Connection, net::TcpStream>) -> Self {
        Self(match stream {
            Userspace(it) => Userspace(Arc::new(it)),
            Kernel(it) => Kernel(it),
        })
    }

    pub fn connect<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        try_each(addresses, |address| Self::connect_to(address, None))
    }

    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<Self> {
        if timeout.is_zero() {
            return Err(invalid_input("cannot set a 0 duration timeout"));
        }
        Self::connect_to(*address, Some(timeout))
    }

    fn connect_to(address: SocketAddr, timeout: Option<Duration>) -> io::Result<Self> {
        Ok(Self::new(match Destination::to(address)? {
            Destination::Kernel(addresses) => {
                Kernel(try_each(&addresses[..], |address| match timeout {
                    Some(timeout) => net::TcpStream::connect_timeout(&address, timeout),
                    None => net::TcpStream::connect(address),
                })?)
            }
            Destination::Stack(stack) => {
                let connection = Connection::connect(&stack, address)?;
                block_on(timeout, |context| connection.poll_connected(context))
                    .unwrap_or(Err(io::Error::new(ErrorKind::TimedOut, "connection timed out")))?;
                Userspace(connection)
            }
        }))
    }

    blocking_methods!();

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
            Userspace(it) => {
                it.blocking.wait(Direction::Read, |context| it.poll_read(context, buffer, true))
            }
            Kernel(it) => it.peek(buffer),
        }
    }

    /// Waits as a read does, and then calls `read` with received bytes in place, or with none at
    /// the end of the stream. `read` returns how many bytes it has consumed, and so does this
    /// method.
    ///
    /// The stack is locked while `read` runs, so it must be quick and must not use a socket.
    pub fn read_with(&self, read: impl FnOnce(&[u8]) -> usize) -> io::Result<usize> {
        match &self.0 {
            Userspace(it) => {
                let mut read = Some(read);
                let mut once = |bytes: &[u8]| read.take().map_or(0, |read| read(bytes));
                it.blocking.wait(Direction::Read, |context| it.poll_read_with(context, &mut once))
            }
            Kernel(it) => {
                let mut buffer = [0; KERNEL_CHUNK_LEN];
                let len = it.peek(&mut buffer)?;
                let used = read(&buffer[..len]).min(len);
                { it }.read_exact(&mut buffer[..used]).map(|()| used)
            }
        }
    }

    /// Waits as a write does, and then calls `write` with free space in the send buffer. `write`
    /// returns how many bytes it has put there, and so does this method. The limits of
    /// [`read_with`](Self::read_with) apply.
    pub fn write_with(&self, write: impl FnOnce(&mut [u8]) -> usize) -> io::Result<usize> {
        match &self.0 {
            Userspace(it) => {
                let mut write = Some(write);
                let mut once = |space: &mut [u8]| write.take().map_or(0, |write| write(space));
                it.blocking.wait(Direction::Write, |context| it.poll_write_with(context, &mut once))
            }
            Kernel(it) => kernel_write_with(it, write),
        }
    }
}

/// `write_with` for a kernel stream. Bytes that the closure has produced cannot be handed back, so
/// only the wait before it runs may time out.
fn kernel_write_with(
    mut stream: &net::TcpStream,
    write: impl FnOnce(&mut [u8]) -> usize,
) -> io::Result<usize> {
    let wait_writable = |stream, timeout: Option<Duration>| {
        let timeout = timeout.and_then(|it| Timespec::try_from(it).ok());
        retry_on_intr(|| poll(&mut [PollFd::new(stream, PollFlags::OUT)], timeout.as_ref()))
            .map(|count| count > 0)
    };
    let blocks = !fcntl_getfl(stream)?.contains(OFlags::NONBLOCK);
    if !wait_writable(stream, if blocks { stream.write_timeout()? } else { Some(Duration::ZERO) })?
    {
        return Err(ErrorKind::WouldBlock.into());
    }
    let (mut buffer, mut total) = ([0; KERNEL_CHUNK_LEN], 0);
    let len = write(&mut buffer).min(KERNEL_CHUNK_LEN);
    while total < len {
        match stream.write(&buffer[total..len]) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                wait_writable(stream, None)?;
            }
            written => total += written?,
        }
    }
    Ok(len)
}

impl Read for &TcpStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.0 {
            Userspace(it) => {
                it.blocking.wait(Direction::Read, |context| it.poll_read(context, buffer, false))
            }
            Kernel(it) => { it }.read(buffer),
        }
    }
}

impl Write for &TcpStream {
    /// As on Linux, a blocking write returns early only on a timeout or an error.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let it = match &self.0 {
            Userspace(it) => it,
            Kernel(it) => return { it }.write(bytes),
        };
        let mut total = 0;
        let result = it.blocking.wait(Direction::Write, |context| {
            while total < bytes.len() {
                total += ready!(it.poll_write(context, &[IoSlice::new(&bytes[total..])]))?;
            }
            Poll::Ready(Ok(()))
        });
        match result {
            Err(error) if total == 0 => return Err(error),
            Err(error) => it.defer_error(&error),
            Ok(()) => {}
        }
        Ok(total)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &self.0 {
            Userspace(it) => {
                it.blocking.wait(Direction::Write, |context| it.poll_write(context, slices))
            }
            Kernel(it) => { it }.write_vectored(slices),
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

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        (&*self).write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TcpStream").field(&self.local_addr()).field(&self.peer_addr()).finish()
    }
}

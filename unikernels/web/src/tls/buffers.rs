//! A connection's TLS buffers, and the moving of their bytes to and from its socket.

use alloc::boxed::Box;
use core::task::{Context, Poll, ready};

use pinnace_dma::{FreeList, Lease};
use pinnace_http::Error;
use pinnace_runtime::{
    memory::{self, Level},
    net::TcpStream,
};
use pinnace_tls::Buffers;

use crate::error::disconnected;

/// Buffers that a connection has only while they hold something.
pub struct LeasedBuffers {
    lease: Option<Lease<'static, Box<Buffers>>>,
    pool: &'static FreeList<Box<Buffers>>,
    /// Whether input waits in the socket for lack of memory. No event ends that, so a timer must.
    pub is_starved: bool,
}

impl LeasedBuffers {
    pub fn new(pool: &'static FreeList<Box<Buffers>>) -> Self {
        Self { lease: None, pool, is_starved: false }
    }

    /// The buffers, which are taken from the pool if the connection has none.
    #[inline]
    pub fn get(&mut self) -> &mut Buffers {
        self.lease.get_or_insert_with(|| {
            let mut buffers = self.pool.lease(Box::default);
            buffers.clear();
            buffers
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lease.as_ref().is_none_or(|buffers| buffers.is_empty())
    }

    /// Returns the buffers to their pool, unless they hold something.
    #[inline]
    pub fn release_if_empty(&mut self) {
        self.lease.take_if(|buffers| buffers.is_empty());
    }

    /// Gives up the memory that the contents do not need. Call it before the connection waits.
    #[inline]
    pub fn minimize(&mut self) {
        self.release_if_empty();
        self.lease.iter_mut().for_each(|buffers| buffers.shrink());
    }

    /// Reads from the socket once. Returns false at the end of the stream. A buffer that may
    /// have to be kept grows only while the free memory stays at `level`.
    #[inline]
    pub fn poll_receive(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
        level: Level,
    ) -> Poll<Result<bool, Error>> {
        let is_readable = stream.poll_unread(context).is_ready();
        self.is_starved =
            is_readable && self.get().input_growth() > 0 && !self.grow(stream, context, level);
        if self.is_starved {
            // The memory may be in spare buffers, which a connection with part of a record cannot use.
            drop(self.pool.pop());
        }
        if !is_readable || self.is_starved {
            self.minimize();
            return Poll::Pending;
        }
        let buffers = self.get();
        let len = ready!(stream.poll_read(context, buffers.input_space())).map_err(disconnected)?;
        buffers.mark_received(len);
        Poll::Ready(Ok(len > 0))
    }

    /// Makes room for the next record, if the memory allows. It takes all that the record needs or
    /// nothing, since connections that each had a part could keep each other from finishing.
    #[cold]
    fn grow(&mut self, stream: &mut TcpStream, context: &mut Context<'_>, level: Level) -> bool {
        let (buffers, mut header) = (self.get(), [0; Buffers::HEADER_LEN]);
        let next_len = match stream.poll_peek(context, &mut header) {
            Poll::Ready(Ok(Buffers::HEADER_LEN)) if !buffers.has_unread() => {
                Buffers::first_record_len(&header)
            }
            Poll::Ready(Ok(1..)) => None,
            _ => return true,
        };
        // A short record that has arrived whole, such as a request, is soon done with.
        let is_short = next_len.is_some_and(|len| {
            len <= Buffers::MIN_INPUT_LEN
                && matches!(stream.poll_unread(context), Poll::Ready(Ok(arrived)) if arrived >= len)
        });
        let len = buffers.input_growth().max(next_len.unwrap_or(0));
        let may_grow = is_short || memory::has_room(len, level);
        if may_grow {
            buffers.grow_input(len);
        }
        may_grow
    }

    /// Writes every finished record to the socket.
    #[inline]
    pub fn poll_send(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        while let Some(buffers) = self.lease.as_mut().filter(|it| !it.outgoing().is_empty()) {
            match stream.poll_write(context, buffers.outgoing()).map_err(disconnected)? {
                Poll::Ready(len) => buffers.mark_sent(len),
                Poll::Pending => {
                    self.minimize();
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

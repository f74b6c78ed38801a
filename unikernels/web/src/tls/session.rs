//! TLS records on a TCP stream, after the handshake.

use alloc::boxed::Box;
use core::task::{Context, Poll, ready};

use pinnace_dma::{FreeList, Lease};
use pinnace_http::Error;
use pinnace_runtime::net::TcpStream;
use pinnace_tls::{Buffers, Session};

use crate::error::disconnected;

/// The TLS state of one connection. It holds buffers only while it needs them.
pub struct TlsSession {
    session: Session,
    buffers: Option<Lease<'static, Box<Buffers>>>,
    pool: &'static FreeList<Box<Buffers>>,
    /// Whether the client broke the protocol.
    pub has_failed: bool,
}

impl TlsSession {
    /// The memory of an idle session, with what rustls keeps for key updates.
    pub const FOOTPRINT: usize = size_of::<Self>() + 512;

    pub fn new(
        session: Session,
        buffers: Lease<'static, Box<Buffers>>,
        pool: &'static FreeList<Box<Buffers>>,
    ) -> Self {
        Self { session, buffers: Some(buffers), pool, has_failed: false }
    }

    /// The session and its buffers, which are leased if it has none.
    #[inline]
    fn parts(&mut self) -> (&mut Session, &mut Buffers) {
        let buffers = self.buffers.get_or_insert_with(|| lease_buffers(self.pool));
        (&mut self.session, buffers)
    }

    #[inline]
    pub fn has_buffered_bytes(&self) -> bool {
        self.buffers.as_ref().is_some_and(|buffers| !buffers.is_empty())
    }

    /// Returns the buffers to their pool, unless they hold something.
    #[inline]
    pub fn release_buffers(&mut self) {
        self.buffers.take_if(|buffers| buffers.is_empty());
    }

    /// Waits for decrypted data. False at the end of the stream.
    pub fn poll_data(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<bool, Error>> {
        let (session, buffers) = self.parts();
        loop {
            match session.receive(buffers) {
                Ok(true) => return Poll::Ready(Ok(!buffers.plaintext().is_empty())),
                Ok(false) => {
                    match ready!(stream.poll_read(context, buffers.input_space()))
                        .map_err(disconnected)?
                    {
                        // There was no close_notify, but HTTP's framing reveals a truncated message.
                        0 => return Poll::Ready(Ok(false)),
                        len => buffers.mark_received(len),
                    }
                }
                Err(error) => {
                    self.has_failed = true;
                    return Poll::Ready(Err(disconnected(error)));
                }
            }
        }
    }

    pub fn poll_read(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        ready!(self.poll_data(stream, context))?;
        let (_, buffers) = self.parts();
        let len = buffer.len().min(buffers.plaintext().len());
        buffer[..len].copy_from_slice(&buffers.plaintext()[..len]);
        buffers.consume_plaintext(len);
        Poll::Ready(Ok(len))
    }

    pub fn poll_write(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Error>> {
        let (session, buffers) = self.parts();
        loop {
            ready!(send(stream, context, buffers))?;
            match session.write(buffers, bytes).map_err(disconnected)? {
                0 if !bytes.is_empty() => {}
                len => return Poll::Ready(Ok(len)),
            }
        }
    }

    pub fn poll_flush(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let (session, buffers) = self.parts();
        session.flush(buffers);
        send(stream, context, buffers)
    }

    /// Queues a close_notify alert, which the next flush sends.
    pub fn close(&mut self) {
        let (session, buffers) = self.parts();
        session.close(buffers);
    }
}

/// Takes empty buffers from the pool.
#[inline]
pub fn lease_buffers(pool: &FreeList<Box<Buffers>>) -> Lease<'_, Box<Buffers>> {
    let mut buffers = pool.lease(Box::default);
    buffers.clear();
    buffers
}

/// Writes every finished record to the socket.
fn send(
    stream: &mut TcpStream,
    context: &mut Context<'_>,
    buffers: &mut Buffers,
) -> Poll<Result<(), Error>> {
    while let bytes @ [_, ..] = buffers.outgoing() {
        let len = ready!(stream.poll_write(context, bytes)).map_err(disconnected)?;
        buffers.mark_sent(len);
    }
    Poll::Ready(Ok(()))
}

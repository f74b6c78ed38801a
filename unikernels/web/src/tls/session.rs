//! TLS records on a TCP stream, after the handshake. Data is encrypted only as far as the stream
//! has room for it, so a client that reads slowly makes no record wait in a buffer.

use core::task::{Context, Poll, ready};

use pinnace_http::Error;
use pinnace_runtime::{memory::Level, net::TcpStream};
use pinnace_tls::{Buffers, Session};

use super::buffers::LeasedBuffers;
use crate::error::disconnected;

/// The most that TLS adds to a write of up to 16 KiB: it may span three records, and a key update.
const WRITE_OVERHEAD: usize = 5 * Buffers::RECORD_OVERHEAD;

/// A write of at least this much is encrypted in TCP's buffer. Shorter ones are gathered into a record.
const DIRECT_LEN: usize = 4 << 10;

/// The TLS state of one connection.
pub struct TlsSession {
    session: Session,
    pub buffers: LeasedBuffers,
    /// Whether the client broke the protocol.
    pub has_failed: bool,
}

impl TlsSession {
    /// The memory of an idle session, with what rustls keeps for key updates.
    pub const FOOTPRINT: usize = size_of::<Self>() + 512;

    pub fn new(session: Session, buffers: LeasedBuffers) -> Self {
        Self { session, buffers, has_failed: false }
    }

    /// Waits for decrypted data, and returns how much there is. Zero is the end of the stream.
    pub fn poll_unread(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<usize, Error>> {
        loop {
            let buffers = self.buffers.get();
            match self.session.receive(buffers) {
                Ok(true) => return Poll::Ready(Ok(buffers.plaintext().len())),
                Ok(false)
                    if ready!(self.buffers.poll_receive(stream, context, Level::LargeBuffers))? => {
                }
                // There was no close_notify, but HTTP's framing reveals a truncated message.
                Ok(false) => return Poll::Ready(Ok(0)),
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
        let len = ready!(self.poll_unread(stream, context))?.min(buffer.len());
        let buffers = self.buffers.get();
        buffer[..len].copy_from_slice(&buffers.plaintext()[..len]);
        buffers.consume_plaintext(len);
        self.buffers.release_if_empty();
        Poll::Ready(Ok(len))
    }

    /// Makes room for up to `wanted` bytes of plaintext, and returns how many can be written
    /// without waiting.
    pub fn poll_reserve(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<Result<usize, Error>> {
        ready!(self.poll_flush(stream, context))?;
        let room = stream.poll_reserve(context, wanted + WRITE_OVERHEAD).map_err(disconnected);
        room.map_ok(|room| room - WRITE_OVERHEAD)
    }

    pub fn poll_write(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Error>> {
        loop {
            ready!(self.buffers.poll_send(stream, context))?;
            let buffers = self.buffers.get();
            let taken = buffers.unsent_len() + Buffers::RECORD_OVERHEAD;
            let room = stream.poll_reserve(context, taken + bytes.len()).map_err(disconnected)?;
            match room {
                Poll::Ready(room) if room > taken || bytes.is_empty() => {
                    let fits = &bytes[..bytes.len().min(room.saturating_sub(taken))];
                    if fits.len() >= DIRECT_LEN && buffers.unsent_len() == 0 {
                        let mut len = 0;
                        let encrypt = |room: &mut [u8]| {
                            let record_len;
                            (len, record_len) = self.session.write_into(room, fits);
                            record_len
                        };
                        stream.write_in_place(encrypt).map_err(disconnected)?;
                        if len > 0 {
                            return Poll::Ready(Ok(len));
                        }
                    }
                    match self.session.write(buffers, fits).map_err(disconnected)? {
                        0 if !bytes.is_empty() => {}
                        len => return Poll::Ready(Ok(len)),
                    }
                }
                // The unfinished record has taken all the room that there is.
                _ => {
                    ready!(self.poll_flush(stream, context))?;
                    ready!(room);
                }
            }
        }
    }

    pub fn poll_flush(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        if !self.buffers.is_empty() {
            self.session.flush(self.buffers.get());
            ready!(self.buffers.poll_send(stream, context))?;
        }
        self.buffers.minimize();
        Poll::Ready(Ok(()))
    }

    /// Queues a close_notify alert, which the next flush sends.
    pub fn close(&mut self) {
        self.session.close(self.buffers.get());
    }
}

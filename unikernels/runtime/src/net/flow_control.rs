//! The calls with which a server moves bytes between streams without buffers of its own. It finds
//! out how much one stream has and how much the other takes, and only then reads.
//!
//! They are hidden because only Pinnace's own crates use them, and they may change.

use std::{
    rc::Rc,
    task::{Context, Poll, Waker},
};

use super::{
    CloseMode, Error, TcpStream,
    host::{self, connector},
    stack,
    tcp::Via,
};

#[doc(hidden)]
impl TcpStream {
    /// Waits for received bytes, and returns how many there are. Zero is the end of the stream.
    #[inline]
    pub fn poll_unread(&mut self, context: &mut Context<'_>) -> Poll<Result<usize, Error>> {
        match self.0 {
            Via::Stack(id) => stack().tcp().unread(id, context.waker()),
            Via::Host(id) => connector().stream(id).poll_unread(context.waker()),
        }
    }

    /// Discards `len` bytes, which [`poll_peek`](Self::poll_peek) has shown.
    pub fn skip(&mut self, mut len: usize) {
        let id = match self.0 {
            Via::Stack(id) => id,
            Via::Host(id) => return host::skip(id, len),
        };
        let mut stack = stack();
        while len > 0
            && let Poll::Ready(Ok(skipped @ 1..)) = stack.tcp().receive(id, Waker::noop(), |_| len)
        {
            len -= skipped;
        }
    }

    /// Makes room for up to `wanted` bytes. Returns how many can be written without waiting, as
    /// long as the task does not wait for anything else first.
    #[inline]
    pub fn poll_reserve(
        &mut self,
        context: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<Result<usize, Error>> {
        match self.0 {
            Via::Stack(id) => stack().tcp().reserve(id, context.waker(), wanted),
            Via::Host(id) => connector().reserve(id, context.waker(), wanted),
        }
    }

    /// Writes bytes for which [`poll_reserve`](Self::poll_reserve) has just made room.
    #[inline]
    pub fn write_reserved(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            match self.poll_write(&mut Context::from_waker(Waker::noop()), bytes)? {
                Poll::Ready(len) => bytes = &bytes[len..],
                Poll::Pending => return Err(Error::Exhausted),
            }
        }
        Ok(())
    }

    /// Calls `fill` with some of the room that [`poll_reserve`](Self::poll_reserve) has just made, and
    /// writes as many bytes as it returns. This and the next two are only for accepted connections.
    #[inline]
    pub fn write_in_place(&mut self, fill: impl FnOnce(&mut [u8]) -> usize) -> Result<(), Error> {
        let Via::Stack(id) = self.0 else { return Err(Error::Exhausted) };
        match stack().tcp().send(id, Waker::noop(), fill) {
            Poll::Ready(written) => written.map(drop),
            Poll::Pending => Err(Error::Exhausted),
        }
    }

    /// Ready once the connection has been reset or has timed out, even if it has bytes to read.
    pub fn poll_failed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Via::Stack(id) = self.0 else { return Poll::Pending };
        stack().tcp().failed(id, context.waker())
    }

    /// Whether the peer has closed or reset the connection, even if it has bytes to read.
    pub fn has_peer_closed(&self) -> bool {
        matches!(self.0, Via::Stack(id) if stack().tcp().has_peer_closed(id))
    }

    /// Makes writes take only what the peer's window has room for.
    pub fn follow_window(&mut self) {
        if let Via::Stack(id) = self.0 {
            stack().tcp().follow_window(id);
        }
    }

    /// Says what dropping the stream does.
    pub fn set_close_mode(&mut self, mode: CloseMode) {
        match self.0 {
            Via::Stack(id) => stack().tcp().options(id).close_mode = mode,
            Via::Host(id) => connector().stream(id).close_mode = mode,
        }
    }

    /// Keeps `token` until all that was written has been delivered, even if the stream is dropped.
    pub fn keep_until_delivered(&mut self, token: Rc<()>) {
        if let Via::Stack(id) = self.0 {
            stack().tcp().keep_until_delivered(id, token);
        }
    }
}

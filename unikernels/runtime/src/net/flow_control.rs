//! The calls with which a server moves bytes between streams without buffers of its own. It finds
//! out how much one stream has and how much the other takes, and only then reads.
//!
//! They are hidden because only Pinnace's own crates use them, and they may change.

use std::{
    rc::Rc,
    task::{Context, Poll, Waker},
};

use super::{CloseMode, Error, TcpStream, stack};

#[doc(hidden)]
impl TcpStream {
    /// Waits for received bytes, and returns how many there are. Zero is the end of the stream.
    #[inline]
    pub fn poll_unread(&mut self, context: &mut Context<'_>) -> Poll<Result<usize, Error>> {
        stack().tcp().unread(self.0, context.waker())
    }

    /// Discards `len` bytes, which [`poll_peek`](Self::poll_peek) has shown.
    pub fn skip(&mut self, mut len: usize) {
        let mut stack = stack();
        while len > 0
            && let Poll::Ready(Ok(skipped @ 1..)) =
                stack.tcp().receive(self.0, Waker::noop(), |_| len)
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
        stack().tcp().reserve(self.0, context.waker(), wanted)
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
    /// writes as many bytes as it returns.
    #[inline]
    pub fn write_in_place(&mut self, fill: impl FnOnce(&mut [u8]) -> usize) -> Result<(), Error> {
        match stack().tcp().send(self.0, Waker::noop(), fill) {
            Poll::Ready(written) => written.map(drop),
            Poll::Pending => Err(Error::Exhausted),
        }
    }

    /// Ready once the connection has been reset or has timed out, even if it has bytes to read.
    pub fn poll_failed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        stack().tcp().failed(self.0, context.waker())
    }

    /// Whether the peer has closed or reset the connection, even if it has bytes to read.
    pub fn has_peer_closed(&self) -> bool {
        stack().tcp().has_peer_closed(self.0)
    }

    /// Makes writes take only what the peer's window has room for.
    pub fn follow_window(&mut self) {
        stack().tcp().follow_window(self.0);
    }

    /// Says what dropping the stream does.
    pub fn set_close_mode(&mut self, mode: CloseMode) {
        stack().tcp().options(self.0).close_mode = mode;
    }

    /// Keeps `token` until all that was written has been delivered, even if the stream is dropped.
    pub fn keep_until_delivered(&mut self, token: Rc<()>) {
        stack().tcp().keep_until_delivered(self.0, token);
    }
}

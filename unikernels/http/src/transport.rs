//! The byte stream that a server reads requests from.

use core::{
    convert::Infallible,
    net::SocketAddr,
    task::{Context, Poll},
    time::Duration,
};

use crate::{error::Error, stream::RequestStream};

/// A client's connection, with its timeout and a clock.
pub trait Transport {
    /// Makes any operation that still waits `timeout` from now fail with [`Error::TimedOut`].
    fn set_timeout(&mut self, timeout: Duration);

    /// Waits until a read would not wait, and returns true. Returns false instead if the server
    /// wants idle connections closed.
    async fn readable(&mut self) -> Result<bool, Error>;

    /// Reads some bytes, and returns how many. Zero is the end of the stream.
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error>;

    /// Writes some bytes, and returns how many.
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Error>;

    /// Writes some static bytes, which the transport may refer to instead of copying them.
    async fn write_static(&mut self, bytes: &'static [u8]) -> Result<usize, Error> {
        self.write(bytes).await
    }

    /// Sends any buffered bytes. It is called after each response, and each write to a streamed body.
    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Ready once the client has closed the connection and nothing is left to read.
    fn poll_gone(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    /// The client's address, if it has one.
    fn peer(&self) -> Option<SocketAddr> {
        None
    }

    /// Whether the connection is encrypted.
    fn is_secure(&self) -> bool {
        false
    }

    /// Tells the transport whether it is between requests, when closing it would lose little.
    fn set_idle(&mut self, idle: bool);

    /// Whether the server is shutting down, and should take no further request.
    fn is_draining(&self) -> bool;

    /// The time since the Unix epoch.
    fn unix_time(&self) -> Duration;

    /// Waits until a write would not wait, and returns how many bytes can then be written without
    /// waiting. It makes room for up to `wanted`.
    #[doc(hidden)]
    async fn reserve_send_buffer(&mut self, wanted: usize) -> Result<usize, Error> {
        Ok(wanted)
    }

    /// Ready once the connection has been reset, even if there is something left to read.
    #[doc(hidden)]
    fn poll_connection_reset(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    /// Sets how long the client may leave sent bytes unacknowledged, even after their response has ended.
    #[doc(hidden)]
    fn set_delivery_timeout(&mut self, _: Duration) {}

    /// Whether there is memory for a buffer to grow by `len` bytes. If not, the request gets 503.
    #[doc(hidden)]
    fn may_grow_buffer(&mut self, _len: usize) -> bool {
        true
    }

    /// Offers the connection to an HTTP/2 server, with the start of a preface that has been read.
    /// After true, the HTTP/1 server is done with it.
    #[doc(hidden)]
    fn switch_to_http2(&mut self, _received: &[u8]) -> bool {
        false
    }

    /// The stream behind an [`Exchange`](crate::Exchange). Only
    /// [`Adapter`](crate::dispatch::Adapter) overrides this; its documentation says why.
    #[doc(hidden)]
    fn as_request_stream(&mut self) -> &mut impl RequestStream {
        #[expect(
            clippy::unnecessary_literal_unwrap,
            reason = "a bare panic would give the result no type"
        )]
        None::<&mut Infallible>.expect("an exchange is only ever made from an adapter")
    }
}

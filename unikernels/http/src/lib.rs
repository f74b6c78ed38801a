//! An HTTP/1.1 server (RFC 9110 and 9112) that does no I/O of its own.
//!
//! A [`Server`] reads requests from a [`Transport`] and gives each to a [`Handler`].
//! It alone decides framing, so a handler cannot get a connection out of step. An idle
//! connection holds no buffer, and a request allocates nothing once one has been made.

#![no_std]
#![forbid(unsafe_code)]
#![expect(async_fn_in_trait, reason = "a guest has one thread, so futures need not be Send")]

extern crate alloc;

mod body;
mod exchange;
mod head;
mod request;
mod response;
mod server;
mod status;
#[doc(hidden)]
pub mod upstream;

use core::{
    net::SocketAddr,
    task::{Context, Poll},
    time::Duration,
};

pub use exchange::Exchange;
pub use request::Request;
#[doc(hidden)]
pub use response::is_settable;
pub use response::{Body, Response, Sent};
pub use server::{Limits, Server};
pub use status::Status;

/// Answers requests.
///
/// ```
/// use pinnace_http::{Error, Exchange, Handler, Request, Sent, Status, Transport};
///
/// struct Hello;
///
/// impl Handler for Hello {
///     async fn handle(
///         &self,
///         request: &Request<'_>,
///         exchange: Exchange<'_, impl Transport>,
///     ) -> Result<Sent, Error> {
///         if request.path() != "/" {
///             return exchange.respond(Status::NOT_FOUND).send_reason().await;
///         }
///         exchange.respond(Status::OK).header("Content-Type", "text/plain").send(b"hello\n").await
///     }
/// }
/// ```
pub trait Handler {
    /// Answers one request. An error ends the connection.
    async fn handle(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error>;

    /// Hears how each request ended, for a log: its status if a response began, and the bytes
    /// of that body. There is no request if its head was refused.
    #[inline]
    fn answered(&self, _request: Option<&Request<'_>>, _status: Option<Status>, _bytes: u64) {}
}

/// A connection, with the clocks that go with it.
pub trait Transport {
    /// Makes whatever still waits after `timeout` fail with [`Error::TimedOut`].
    fn set_timeout(&mut self, timeout: Duration);

    /// Waits until a read would not wait, or the server wants idle connections closed.
    /// False in the second case.
    async fn readable(&mut self) -> Result<bool, Error>;

    /// Reads some bytes. Zero is the end of the stream.
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error>;

    /// Writes some bytes, and says how many.
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Error>;

    /// The same for bytes that it may point to until they are delivered.
    async fn write_static(&mut self, bytes: &'static [u8]) -> Result<usize, Error> {
        self.write(bytes).await
    }

    /// Sends what it has held back. This follows each response, and each piece of a stream.
    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Ready once the client has closed with nothing left to read.
    fn poll_gone(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    /// The client's address, if it has one.
    fn peer(&self) -> Option<SocketAddr> {
        None
    }

    /// Whether it is encrypted.
    fn is_secure(&self) -> bool {
        false
    }

    /// Says whether the connection is between requests, so that little is lost with it.
    fn set_idle(&mut self, idle: bool);

    /// Whether the server is shutting down, and should take no further request.
    fn is_draining(&self) -> bool;

    /// The time since 1970 began, in UTC.
    fn unix_time(&self) -> Duration;
}

/// Why an exchange cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The connection is gone.
    #[error("the connection was lost")]
    Disconnected,
    /// The client was too slow.
    #[error("the client took too long")]
    TimedOut,
    /// The request is refused. The client gets this status, unless a response has begun.
    #[error("the request was refused with {0}")]
    Refused(Status),
    /// The handler set a field that is malformed, too long, or the server's to set.
    #[error("a response field is malformed, too long, or one that the server sets")]
    BadField,
    /// The handler wrote more or less than the length that it declared.
    #[error("the response body is not of the declared length")]
    WrongLength,
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

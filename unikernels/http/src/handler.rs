//! The trait that a service implements.

use crate::{
    error::Error,
    exchange::{Exchange, Sent},
    request::Request,
    status::Status,
    transport::Transport,
};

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
    /// Answers one request. An error ends the connection, or over HTTP/2 the stream.
    ///
    /// The future may be dropped at any await, so release what it holds in `Drop`.
    async fn handle(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error>;

    /// Reports how a request ended, for a log: the status if a response began, and how many bytes
    /// of its body were sent. It is called once for each request, even a cancelled one. `request`
    /// is `None` if the request's head was refused.
    #[inline]
    fn answered(&self, _request: Option<&Request<'_>>, _status: Option<Status>, _bytes: u64) {}
}

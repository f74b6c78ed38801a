//! Runs a handler for one request, whichever protocol version carries it.

use core::{net::SocketAddr, time::Duration};

pub use crate::exchange::ResponseState;
use crate::{
    error::Error, exchange::Exchange, handler::Handler, request::Request, status::Status,
    stream::RequestStream, transport::Transport,
};

/// Has `handler` answer `request`, unless that declares a body longer than `max_body`. If it refuses the request or sets a bad header before its
/// response has begun, the client gets an error response. After `Err`, the response may be
/// incomplete, and the protocol must tell the client so.
///
/// The future may be dropped at any await, which cancels the handler. [`Handler::answered`] is
/// called exactly once either way. `state` is working memory that can be reused.
#[inline]
pub async fn dispatch(
    handler: &impl Handler,
    request: &Request<'_>,
    max_body: u64,
    stream: &mut Adapter<impl RequestStream>,
    state: &mut ResponseState,
) -> Result<(), Error> {
    state.reset(request.method() == "HEAD");
    let report = Report { handler, request: Some(request), state };
    let error = if request.body_len().is_some_and(|len| len > max_body) {
        Error::Refused(Status::CONTENT_TOO_LARGE)
    } else if let Err(error) = handler.handle(request, Exchange::new(stream, report.state)).await {
        error
    } else {
        return Ok(());
    };
    match (error, report.state.status) {
        (Error::Refused(status), None) => send_error(stream, report.state, status).await,
        (Error::BadField, None) => {
            send_error(stream, report.state, Status::INTERNAL_SERVER_ERROR).await
        }
        _ => Err(error),
    }
}

/// Answers a request whose head is unusable with `status`, and reports that to `handler`.
pub async fn refuse(
    handler: &impl Handler,
    status: Status,
    is_head_request: bool,
    stream: &mut Adapter<impl RequestStream>,
    state: &mut ResponseState,
) -> Result<(), Error> {
    state.reset(is_head_request);
    if status == Status::SERVICE_UNAVAILABLE {
        Exchange::new(stream, state).refuse_as_busy();
    }
    let report = Report { handler, request: None, state };
    send_error(stream, report.state, status).await
}

async fn send_error(
    stream: &mut Adapter<impl RequestStream>,
    state: &mut ResponseState,
    status: Status,
) -> Result<(), Error> {
    stream.0.abandon_request();
    Exchange::new(stream, state).respond(status).send_reason().await.map(drop)
}

/// Calls [`Handler::answered`] when dropped, so that a cancelled request is logged and counted too.
struct Report<'a, H: Handler> {
    handler: &'a H,
    request: Option<&'a Request<'a>>,
    state: &'a mut ResponseState,
}

impl<H: Handler> Drop for Report<'_, H> {
    #[inline]
    fn drop(&mut self) {
        self.handler.answered(self.request, self.state.status, self.state.bytes_sent);
    }
}

/// Lets a [`RequestStream`] be the type parameter of an [`Exchange`].
///
/// Handlers are written against `Exchange<'_, impl Transport>`, so that parameter must implement
/// [`Transport`] even where a request has no byte stream of its own. Through this type an exchange
/// reaches its stream by static dispatch. A handler cannot get at the adapter itself, so nothing
/// uses it as a byte stream, and as one it is a closed connection.
pub struct Adapter<S>(pub S);

impl<S: RequestStream> Transport for Adapter<S> {
    #[inline(always)]
    fn as_request_stream(&mut self) -> &mut impl RequestStream {
        &mut self.0
    }

    fn peer(&self) -> Option<SocketAddr> {
        self.0.peer()
    }

    fn is_secure(&self) -> bool {
        self.0.is_secure()
    }

    async fn readable(&mut self) -> Result<bool, Error> {
        Err(Error::Disconnected)
    }

    async fn read(&mut self, _: &mut [u8]) -> Result<usize, Error> {
        Err(Error::Disconnected)
    }

    async fn write(&mut self, _: &[u8]) -> Result<usize, Error> {
        Err(Error::Disconnected)
    }

    fn set_timeout(&mut self, _: Duration) {}

    fn set_idle(&mut self, _: bool) {}

    fn is_draining(&self) -> bool {
        false
    }

    fn unix_time(&self) -> Duration {
        Duration::ZERO
    }
}

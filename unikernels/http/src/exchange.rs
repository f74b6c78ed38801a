//! The three stages of answering a request: [`Exchange`], [`Response`] and [`Body`].

mod body;
mod response;

use core::{
    net::SocketAddr,
    task::{Context, Poll},
};

pub use self::{
    body::Body,
    response::{MAX_RESPONSE_HEAD, Response},
};
use crate::{
    error::Error,
    headers::{HeaderList, is_settable},
    status::Status,
    stream::RequestStream,
    transport::Transport,
};

/// Proof that a request was answered in full.
#[derive(Debug)]
pub struct Sent(());

/// How far a response has come. It outlives the handler, so that the outcome can be reported.
#[derive(Default)]
pub struct ResponseState {
    /// The response's status, once its head is complete and cannot be replaced.
    pub(crate) status: Option<Status>,
    /// How many bytes of the response's body have been sent.
    pub(crate) bytes_sent: u64,
    is_head_request: bool,
    /// The headers from [`Exchange::preset_header`].
    presets: HeaderList,
}

impl ResponseState {
    #[inline]
    pub(crate) fn reset(&mut self, is_head_request: bool) {
        (self.status, self.bytes_sent, self.is_head_request) = (None, 0, is_head_request);
        self.presets.clear();
    }
}

/// The rest of a request: its body can be read, and it must be answered once.
pub struct Exchange<'a, T> {
    /// Always an [`Adapter`](crate::dispatch::Adapter).
    adapter: &'a mut T,
    state: &'a mut ResponseState,
}

impl<'a, T: Transport> Exchange<'a, T> {
    #[inline]
    pub(crate) fn new(adapter: &'a mut T, state: &'a mut ResponseState) -> Self {
        Self { adapter, state }
    }

    /// Reads some of the request's body. Zero is its end. What is not read is discarded.
    ///
    /// Dropping the future loses nothing, so it can race with others.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        self.stream().read_body(buffer).await
    }

    /// The client's address, if it has one.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.adapter.peer()
    }

    /// Whether the request came over TLS.
    pub fn is_secure(&self) -> bool {
        self.adapter.is_secure()
    }

    /// Begins the response. Nothing is sent until its body is chosen.
    #[inline]
    pub fn respond(self, status: Status) -> Response<'a, T> {
        Response::new(self, status)
    }

    /// Ready once the client can no longer want the response.
    #[doc(hidden)]
    pub fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.stream().poll_gone(context)
    }

    /// The request's trailers, once its body has been read to the end.
    #[doc(hidden)]
    pub fn take_trailers(&mut self) -> HeaderList {
        self.stream().take_trailers()
    }

    /// Adds a header to whichever response follows, an error's included. It overrides any later
    /// header of the same name. A header that is not [settable](is_settable) is left out.
    #[doc(hidden)]
    pub fn preset_header(&mut self, name: &str, value: &str) {
        if is_settable(name, value.as_bytes()) && !self.state.presets.contains(name) {
            self.state.presets.push(name.as_bytes(), value.as_bytes());
        }
    }

    /// The error that makes the client get 503, and try again in a second.
    #[doc(hidden)]
    pub fn refuse_as_busy(&mut self) -> Error {
        // A route's headers are for its content, and could make a cache keep the refusal.
        self.state.presets.clear();
        self.preset_header("Retry-After", "1");
        Status::SERVICE_UNAVAILABLE.into()
    }

    /// Begins a 101 response, which [`Response::upgrade`] sends.
    #[doc(hidden)]
    pub fn switch_protocols(self) -> Response<'a, T> {
        Response::new(self, Status::SWITCHING_PROTOCOLS)
    }

    #[inline(always)]
    fn stream(&mut self) -> &mut impl RequestStream {
        self.adapter.as_request_stream()
    }
}

//! The three stages of answering a request: [`Exchange`], [`Response`] and [`Body`].

mod body;
mod presets;
mod response;

use core::{
    net::SocketAddr,
    task::{Context, Poll},
};

use self::presets::Presets;
pub use self::{
    body::Body,
    presets::ErrorPage,
    response::{MAX_RESPONSE_HEAD, Response},
};
use crate::{
    error::Error,
    headers::{HeaderList, Headers},
    limits::Limits,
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
    presets: Presets,
    /// The client's address and whether it used TLS, if a proxy in front has said so.
    origin: Option<(SocketAddr, bool)>,
}

impl ResponseState {
    #[inline]
    pub(crate) fn reset(&mut self, is_head_request: bool) {
        (self.status, self.bytes_sent, self.is_head_request) = (None, 0, is_head_request);
        self.presets.clear();
        self.origin = None;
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

    /// The client's address, if it has one. Behind a trusted proxy, it is the one that the proxy gives.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.state.origin.map_or_else(|| self.adapter.peer(), |it| Some(it.0))
    }

    /// Whether the request came over TLS, to this server or to a trusted proxy.
    pub fn is_secure(&self) -> bool {
        self.state.origin.map_or_else(|| self.adapter.is_secure(), |it| it.1)
    }

    /// Sets what [`peer`](Self::peer) and [`is_secure`](Self::is_secure) return.
    #[doc(hidden)]
    pub fn set_origin(&mut self, peer: SocketAddr, is_secure: bool) {
        self.state.origin = Some((peer, is_secure));
    }

    /// Gives this request limits of its own. The caller checks a declared length against them.
    #[doc(hidden)]
    pub fn set_limits(&mut self, limits: &Limits) {
        self.stream().set_limits(limits);
    }

    /// Sends a 103 with these headers, which must be valid.
    #[doc(hidden)]
    pub async fn send_early_hints(&mut self, headers: Headers<'_>) -> Result<(), Error> {
        self.stream().begin_head(Status::EARLY_HINTS);
        response::add_headers(self.stream(), headers);
        self.stream().send_interim().await
    }

    /// Ready once the client's connection has been reset.
    #[doc(hidden)]
    pub fn poll_reset(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.stream().poll_reset(context)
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

    /// Adds a header to whichever response follows, and overrides any later header of the same name.
    /// One that lets caches keep the response is left off an error, and a malformed one off any.
    #[doc(hidden)]
    pub fn preset_header(&mut self, name: &str, value: &str) {
        self.state.presets.add_header(name, value);
    }

    /// Has [`Response::send_reason`] send this page for its statuses, unless they have one already.
    #[doc(hidden)]
    pub fn preset_error_page(&mut self, page: &'static ErrorPage) {
        self.state.presets.error_pages.push(page);
    }

    /// Whether a page has been preset for `status`.
    #[doc(hidden)]
    pub fn has_error_page(&self, status: Status) -> bool {
        self.state.presets.error_page(status).is_some()
    }

    /// Leaves off the preset headers that let caches keep the response, as for an error.
    #[doc(hidden)]
    pub fn forbid_caching(&mut self) {
        self.state.presets.forbid_caching();
    }

    /// The error that makes the client get 503, and try again in a second.
    #[doc(hidden)]
    pub fn refuse_as_busy(&mut self) -> Error {
        // A route's headers are for its content, and could make a cache keep the refusal.
        self.state.presets.headers.clear();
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

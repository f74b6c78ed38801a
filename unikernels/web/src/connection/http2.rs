//! A client's connection as the socket of the HTTP/2 server, within the memory budget.

use core::{
    task::{Context, Poll},
    time::Duration,
};

use pinnace_http::{
    Error, Handler, Transport,
    http2::{ErrorCode, Need, Outcome, Server, Session, Socket, Wait},
};
use pinnace_runtime::{
    memory::{self, Level},
    time::{self, Instant},
};

use super::Connection;
use crate::metrics::Event;

impl<const TLS: bool> Connection<TLS> {
    /// Makes this an HTTP/2 connection, from which `received` has been read already.
    pub fn begin_http2(&mut self, received: &[u8]) {
        self.metrics.count(Event::Http2Connection);
        self.http2 = Some(Session::new(received));
    }

    /// Serves the connection until it has no stream. Returns whether it stays open.
    pub async fn serve_http2<H: Handler>(
        &mut self,
        server: &Server,
        send_timeout: Duration,
        new_handler: impl Fn() -> H,
    ) -> Result<bool, Error> {
        let Some(mut session) = self.http2.take() else { return Ok(false) };
        // The session has timeouts of its own.
        self.set_timeout(Duration::MAX);
        let Outcome::Closed(code) = server.serve(&mut session, self, new_handler).await? else {
            self.http2 = Some(session);
            self.set_idle(true);
            return Ok(true);
        };
        match code {
            // A refusal for lack of memory has been counted as such.
            ErrorCode::NO_ERROR | ErrorCode::REFUSED_STREAM => {}
            ErrorCode::ENHANCE_YOUR_CALM => self.metrics.count(Event::Http2LimitExceeded),
            ErrorCode::CANCEL => self.metrics.count(Event::Http2Timeout),
            _ => self.metrics.count(Event::Http2ProtocolError),
        }
        self.close(send_timeout).await.map(|()| false)
    }

    /// Ready when a session with no stream and no input must be served all the same.
    pub(super) fn poll_idle_http2(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let Some(session) = &self.http2 else { return Poll::Pending };
        let deadline = session.deadline();
        if deadline <= time::now() || pinnace_runtime::is_draining() && !session.is_going_away() {
            return Poll::Ready(Ok(()));
        }
        self.poll_timeout(context, deadline).map(Err)
    }
}

impl<const TLS: bool> Socket for Connection<TLS> {
    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        Self::poll_read(self, context, buffer)
    }

    fn poll_reserve(
        &mut self,
        context: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<Result<usize, Error>> {
        Self::poll_reserve(self, context, wanted)
    }

    fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Error>> {
        Self::poll_write(self, context, bytes)
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Self::poll_flush(self, context)
    }

    fn is_sending(&self) -> bool {
        self.stream.unacknowledged() > 0
    }

    fn has_partial_input(&self) -> bool {
        self.has_buffered_bytes()
    }

    #[inline]
    fn now(&self) -> Instant {
        time::now()
    }

    fn has_memory_for(&mut self, need: Need) -> bool {
        match need {
            // Bodies that nobody reads never make memory short.
            Need::BodyBuffers(len) => memory::has_room(len, Level::Plenty),
            Need::FurtherStream if memory::has_room(0, Level::LargeBuffers) => true,
            Need::FurtherStream => {
                self.metrics.count(Event::RefusedStream);
                false
            }
        }
    }

    fn poll_wait(&mut self, context: &mut Context<'_>, wait: Wait) -> Poll<Error> {
        if self.is_idle != wait.is_idle {
            self.set_idle(wait.is_idle);
            self.set_timeout(Duration::MAX);
        }
        let now = time::now();
        self.resume_upload(now);
        self.upload.add(wait.moved, now);
        if wait.is_for_client {
            return self.poll_upload_timeout(context, wait.until);
        }
        self.upload_paused_at = now;
        self.poll_timeout(context, wait.until)
    }
}

//! A TCP stream, with or without TLS, as the HTTP server's transport, with its timeouts.

mod http2;

use alloc::{boxed::Box, rc::Rc};
use core::{
    future::poll_fn,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use pinnace_http::{Error, Status, Transport, http2::Session};
use pinnace_runtime::{
    memory::{self, Level, MinRate, Reservation},
    net::TcpStream,
    time::{self, Instant, Sleep},
};

use crate::{
    error::disconnected,
    metrics::{Event, Metrics},
    proxy::Tunnel,
    tls::TlsSession,
};

/// How long a head or a handshake may stay half sent while memory is short. It is also how often
/// a client that may be cut checks the memory.
const HALF_SENT_GRACE: Duration = Duration::from_secs(1);
/// How soon a read that found no memory is tried again.
const STARVED_RETRY: Duration = Duration::from_millis(50);
/// A WebSocket that carries nothing for this long is closed.
const WEBSOCKET_IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Which listener accepted a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListenerKind {
    Http,
    Https,
    Metrics,
}

/// What a client's connection keeps once it has become a WebSocket.
pub struct WebSocket {
    pub upstream: Tunnel,
    /// Counts the WebSocket against its route.
    _token: Option<Rc<()>>,
    _reservation: Reservation,
}

impl WebSocket {
    pub fn new(upstream: Tunnel, token: Option<Rc<()>>) -> Box<Self> {
        Box::new(Self { upstream, _token: token, _reservation: Reservation::new(true) })
    }
}

/// A client's connection. If `TLS` is false it is never encrypted, and no TLS code is linked.
pub struct Connection<const TLS: bool> {
    pub stream: TcpStream,
    pub listener: ListenerKind,
    /// The TLS session, once the handshake is done.
    pub tls: Option<Box<TlsSession>>,
    /// What a WebSocket needs, once the connection has become one.
    pub websocket: Option<Box<WebSocket>>,
    /// The HTTP/2 session, unless that is being served.
    pub http2: Option<Box<Session>>,
    /// Whether the client may still begin HTTP/2 without TLS. It must do so with its first bytes.
    pub may_begin_h2c: bool,
    /// Whether a PROXY header comes first.
    pub awaits_proxy_header: bool,
    /// The client that such a header has named, and whether it used TLS.
    pub proxied: Option<Box<(SocketAddr, bool)>>,
    timer: Sleep,
    timeout: Duration,
    timeout_start: Instant,
    /// When the connection began to hold memory for a request or a handshake, or `NEVER`.
    busy_since: Instant,
    /// The rate at which the request's body arrives.
    upload: MinRate,
    /// Since when nobody has been waiting for that body, or `NEVER` while a read waits.
    upload_paused_at: Instant,
    is_idle: bool,
    /// Whether sent data was still unacknowledged when the timeout last ran out.
    was_sending: bool,
    pub metrics: &'static Metrics,
}

impl<const TLS: bool> Connection<TLS> {
    pub fn new(stream: TcpStream, listener: ListenerKind, metrics: &'static Metrics) -> Self {
        Self {
            stream,
            listener,
            tls: None,
            websocket: None,
            http2: None,
            may_begin_h2c: false,
            timer: time::sleep(Duration::ZERO),
            timeout: Duration::ZERO,
            awaits_proxy_header: false,
            proxied: None,
            timeout_start: time::now(),
            busy_since: Instant::NEVER,
            upload: MinRate::new(time::now()),
            upload_paused_at: Instant::NEVER,
            is_idle: true,
            was_sending: false,
            metrics,
        }
    }

    /// Whether the connection is on the HTTPS port, and has not had its handshake.
    #[inline]
    pub fn needs_handshake(&self) -> bool {
        self.listener == ListenerKind::Https && self.tls.is_none()
    }

    /// Says whether the connection holds memory for a request or a handshake.
    #[inline]
    pub fn set_busy(&mut self, is_busy: bool) {
        self.busy_since = if is_busy { time::now() } else { Instant::NEVER };
        self.tls.iter_mut().filter(|_| TLS).for_each(|tls| tls.buffers.release_if_empty());
    }

    /// Resets the connection, so that a partial response cannot look complete. After a TLS error it
    /// sends the fatal alert instead, which does that too and gives the reason.
    pub fn abort(mut self) {
        if TLS && self.tls.as_ref().is_some_and(|tls| tls.has_failed) {
            let _ = self.poll_flush(&mut Context::from_waker(Waker::noop()));
        } else {
            self.stream.abort();
        }
    }

    /// Whether the TLS buffers hold bytes in either direction.
    #[inline]
    pub fn has_buffered_bytes(&self) -> bool {
        TLS && self.tls.as_ref().is_some_and(|tls| !tls.buffers.is_empty())
    }

    /// Makes the connection a WebSocket, which waits for bytes from either side.
    pub fn set_websocket(&mut self, websocket: Box<WebSocket>) {
        self.websocket = Some(websocket);
        self.set_idle(false);
        self.set_timeout(WEBSOCKET_IDLE_TIMEOUT);
    }

    /// Sends TLS's close_notify, so that the client can tell that a response is complete.
    pub async fn close(&mut self, timeout: Duration) -> Result<(), Error> {
        let Some(tls) = self.tls.as_mut().filter(|_| TLS) else { return Ok(()) };
        tls.close();
        self.set_timeout(timeout);
        self.flush().await
    }

    /// Closes an idle connection, with a close_notify if that can be sent without waiting.
    pub fn close_now(mut self) {
        self.tls.iter_mut().filter(|_| TLS).for_each(|tls| tls.close());
        let _ = self.poll_flush(&mut Context::from_waker(Waker::noop()));
    }

    /// Waits for something to read, and returns how much there is. Zero is the end of the stream.
    pub fn poll_unread(&mut self, context: &mut Context<'_>) -> Poll<Result<usize, Error>> {
        match self.tls.as_mut().filter(|_| TLS) {
            None => self.stream.poll_unread(context).map_err(disconnected),
            Some(tls) => tls.poll_unread(&mut self.stream, context),
        }
    }

    /// Makes room for up to `wanted` bytes, and returns how many can be written without waiting.
    pub fn poll_reserve(
        &mut self,
        context: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<Result<usize, Error>> {
        match self.tls.as_mut().filter(|_| TLS) {
            None => self.stream.poll_reserve(context, wanted).map_err(disconnected),
            Some(tls) => tls.poll_reserve(&mut self.stream, context, wanted),
        }
    }

    #[inline]
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        match self.tls.as_mut().filter(|_| TLS) {
            None => self.stream.poll_read(context, buffer).map_err(disconnected),
            Some(tls) => tls.poll_read(&mut self.stream, context, buffer),
        }
    }

    #[inline]
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Error>> {
        match self.tls.as_mut().filter(|_| TLS) {
            None => self.stream.poll_write(context, bytes).map_err(disconnected),
            Some(tls) => tls.poll_write(&mut self.stream, context, bytes),
        }
    }

    #[inline]
    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        match self.tls.as_mut().filter(|_| TLS) {
            None => Poll::Ready(Ok(())),
            Some(tls) => tls.poll_flush(&mut self.stream, context),
        }
    }

    /// Turns a pending `poll` into `TimedOut` once the timeout has run out. The timer is set only
    /// when there is something to wait for.
    #[inline]
    pub fn with_timeout<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: Poll<Result<T, Error>>,
    ) -> Poll<Result<T, Error>> {
        match poll {
            Poll::Pending => self.poll_timeout(context, Instant::NEVER).map(Err),
            ready => ready,
        }
    }

    /// Waits for more of a request's body. While memory is short, a client that has fallen below the
    /// minimum rate times out. The task runs again no later than `wake_at`.
    fn poll_upload_timeout(&mut self, context: &mut Context<'_>, wake_at: Instant) -> Poll<Error> {
        let now = time::now();
        self.resume_upload(now);
        if self.is_starved() {
            self.upload_paused_at = now;
            return self.poll_timeout(context, wake_at);
        }
        match self.upload.behind_at() {
            behind_at if now < behind_at => self.poll_timeout(context, wake_at.min(behind_at)),
            _ if !memory::was_short_within(HALF_SENT_GRACE) => {
                self.poll_timeout(context, wake_at.min(now + HALF_SENT_GRACE))
            }
            _ => {
                self.metrics.count(Event::CutSlowUpload);
                Poll::Ready(Error::TimedOut)
            }
        }
    }

    /// Leaves the time in which nobody was reading the body out of its rate.
    fn resume_upload(&mut self, now: Instant) {
        let paused_at = core::mem::replace(&mut self.upload_paused_at, Instant::NEVER);
        self.upload.exclude_pause(now.since(paused_at));
    }

    /// The error for a half-sent head or handshake, if memory is so short that it must give way.
    fn cut_half_sent(&self, now: Instant) -> Option<Error> {
        let is_old = self.busy_since.max(self.timeout_start) + HALF_SENT_GRACE <= now;
        // An earlier response may still be on its way, and is judged by its own rate.
        if memory::has_room(0, if is_old { Level::Plenty } else { Level::HalfSent })
            || self.stream.unacknowledged() > 0
        {
            None
        } else if is_old && !self.is_starved() {
            self.metrics.count(Event::CutHalfSent);
            Some(Error::TimedOut)
        } else {
            // The client has not been slow, so it is told to try again.
            self.metrics.count(Event::RefusedLongHead);
            Some(Status::SERVICE_UNAVAILABLE.into())
        }
    }

    /// Whether TLS leaves input unread for lack of memory.
    fn is_starved(&self) -> bool {
        TLS && self.tls.as_ref().is_some_and(|tls| tls.buffers.is_starved)
    }

    /// Ready when the timeout has run out, or the connection must give way to others. Until then
    /// the task runs again no later than `wake_at`.
    fn poll_timeout(&mut self, context: &mut Context<'_>, mut wake_at: Instant) -> Poll<Error> {
        let now = time::now();
        let timeout = self.timeout.min(Duration::from_secs(u32::MAX.into()));
        if self.timeout_start + timeout <= now {
            // A file is written at once, and may take long to arrive. TCP has its own limit for
            // that, and the client gets a whole timeout afterwards.
            let is_sending = self.stream.unacknowledged() > 0;
            if core::mem::replace(&mut self.was_sending, is_sending) || is_sending {
                self.timeout_start = now;
            }
        }
        if self.is_idle && self.busy_since != Instant::NEVER {
            if let Some(error) = self.cut_half_sent(now) {
                return Poll::Ready(error);
            }
            wake_at = wake_at.min(now + HALF_SENT_GRACE);
        }
        if let Some(tls) = self.tls.as_mut().filter(|_| TLS) {
            tls.buffers.minimize();
            wake_at =
                if tls.buffers.is_starved { wake_at.min(now + STARVED_RETRY) } else { wake_at };
        }
        self.timer.reset(wake_at.min(self.timeout_start + timeout));
        Pin::new(&mut self.timer).poll(context).map(|()| Error::TimedOut)
    }
}

impl<const TLS: bool> Transport for Connection<TLS> {
    #[inline]
    fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
        (self.timeout_start, self.was_sending) = (time::now(), false);
    }

    fn readable(&mut self) -> impl Future<Output = Result<bool, Error>> {
        poll_fn(|context| {
            if self.has_buffered_bytes()
                || self.stream.poll_peek(context, &mut []).is_ready()
                || self
                    .websocket
                    .as_mut()
                    .is_some_and(|it| it.upstream.stream.poll_unread(context).is_ready())
            {
                Poll::Ready(Ok(true))
            } else if self.http2.is_some() {
                self.poll_idle_http2(context).map_ok(|()| true)
            } else if pinnace_runtime::is_draining() {
                Poll::Ready(Ok(false))
            } else {
                self.with_timeout(context, Poll::Pending)
            }
        })
    }

    fn read(&mut self, buffer: &mut [u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(|context| match self.poll_read(context, buffer) {
            poll if self.is_idle => self.with_timeout(context, poll),
            Poll::Pending => self.poll_upload_timeout(context, Instant::NEVER).map(Err),
            Poll::Ready(read) => {
                let now = time::now();
                self.resume_upload(now);
                self.upload.add(read.unwrap_or(0), now);
                self.upload_paused_at = now;
                Poll::Ready(read)
            }
        })
    }

    fn write(&mut self, bytes: &[u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(|context| {
            let poll = self.poll_write(context, bytes);
            self.with_timeout(context, poll)
        })
    }

    fn write_static(&mut self, bytes: &'static [u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(move |context| {
            let poll = match self.is_secure() {
                false => self.stream.poll_write_static(context, bytes).map_err(disconnected),
                true => self.poll_write(context, bytes),
            };
            self.with_timeout(context, poll)
        })
    }

    #[inline]
    fn flush(&mut self) -> impl Future<Output = Result<(), Error>> {
        poll_fn(|context| {
            let poll = self.poll_flush(context);
            self.with_timeout(context, poll)
        })
    }

    fn reserve_send_buffer(&mut self, wanted: usize) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(move |context| {
            let poll = self.poll_reserve(context, wanted);
            self.with_timeout(context, poll)
        })
    }

    fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match self.poll_unread(context) {
            Poll::Pending | Poll::Ready(Ok(1..)) => self.poll_connection_reset(context),
            Poll::Ready(_) => Poll::Ready(()),
        }
    }

    fn poll_connection_reset(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.tls.iter_mut().filter(|_| TLS).for_each(|tls| tls.buffers.minimize());
        self.stream.poll_failed(context)
    }

    fn set_delivery_timeout(&mut self, timeout: Duration) {
        self.stream.set_user_timeout(Some(timeout));
    }

    fn may_grow_buffer(&mut self, len: usize) -> bool {
        let has_room = memory::has_room(len, Level::LargeBuffers);
        if !has_room {
            self.metrics.count(Event::RefusedLongHead);
        }
        has_room
    }

    fn switch_to_http2(&mut self, received: &[u8]) -> bool {
        let may_begin = core::mem::take(&mut self.may_begin_h2c);
        if may_begin {
            self.begin_http2(received);
        }
        may_begin
    }

    fn peer(&self) -> Option<SocketAddr> {
        Some(self.proxied.as_ref().map_or_else(|| self.stream.peer_addr(), |it| it.0))
    }

    fn is_secure(&self) -> bool {
        TLS && self.tls.is_some()
    }

    #[inline]
    fn set_idle(&mut self, idle: bool) {
        self.is_idle = idle;
        if !idle {
            self.may_begin_h2c = false;
            (self.upload, self.upload_paused_at) = (MinRate::new(time::now()), time::now());
        }
        self.stream.set_expendable(idle);
    }

    #[inline]
    fn is_draining(&self) -> bool {
        pinnace_runtime::is_leaving()
    }

    #[inline]
    fn unix_time(&self) -> Duration {
        time::unix_time()
    }
}

//! A TCP stream, with or without TLS, as the HTTP server's transport, with its timeouts.

use alloc::boxed::Box;
use core::{
    future::poll_fn,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use pinnace_http::{Error, Transport};
use pinnace_runtime::{
    net::TcpStream,
    time::{self, Instant, Sleep},
};

use crate::{error::disconnected, slots::RequestSlots, tls::TlsSession};

/// How long an idle or stalled client may keep a slot that another waits for, and how often that
/// is checked.
const SLOT_GRACE: Duration = Duration::from_secs(1);
/// A WebSocket that carries nothing for this long is closed.
const WEBSOCKET_IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Which listener accepted a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListenerKind {
    Http,
    Https,
    Metrics,
}

/// A client's connection. If `TLS` is false it is never encrypted, and no TLS code is linked.
pub struct Connection<const TLS: bool> {
    stream: TcpStream,
    pub listener: ListenerKind,
    /// The TLS session, once the handshake is done.
    pub tls: Option<Box<TlsSession>>,
    /// The upstream connection, once this one has become a WebSocket.
    pub websocket_upstream: Option<Box<TcpStream>>,
    timer: Sleep,
    timeout_seconds: u32,
    timeout_start: Instant,
    /// When the connection acquired its request slot, or `NEVER` if it has none.
    slot_acquired_at: Instant,
    is_idle: bool,
    /// Whether sent data was still unacknowledged when the timeout last ran out.
    was_sending: bool,
    slots: &'static RequestSlots,
}

impl<const TLS: bool> Connection<TLS> {
    pub fn new(stream: TcpStream, listener: ListenerKind, slots: &'static RequestSlots) -> Self {
        Self {
            stream,
            listener,
            tls: None,
            websocket_upstream: None,
            timer: time::sleep(Duration::ZERO),
            timeout_seconds: 0,
            timeout_start: time::now(),
            slot_acquired_at: Instant::NEVER,
            is_idle: true,
            was_sending: false,
            slots,
        }
    }

    #[inline]
    pub fn slot_acquired(&mut self) {
        self.slot_acquired_at = time::now();
    }

    #[inline]
    pub fn slot_released(&mut self) {
        self.slot_acquired_at = Instant::NEVER;
        self.tls.iter_mut().filter(|_| TLS).for_each(|tls| tls.release_buffers());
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
        TLS && self.tls.as_ref().is_some_and(|tls| tls.has_buffered_bytes())
    }

    /// Makes the connection a WebSocket that forwards to `upstream`. False if that is `None`.
    pub fn set_websocket_upstream(&mut self, upstream: Option<Box<TcpStream>>) -> bool {
        self.websocket_upstream = upstream;
        if self.websocket_upstream.is_some() {
            self.set_idle(false);
            self.set_timeout(WEBSOCKET_IDLE_TIMEOUT);
        }
        self.websocket_upstream.is_some()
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
            Poll::Pending => self.poll_timeout(context).map(|()| Err(Error::TimedOut)),
            ready => ready,
        }
    }

    /// Ready when the timeout has run out, or the connection must yield its slot to another.
    fn poll_timeout(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let now = time::now();
        let timeout = Duration::from_secs(self.timeout_seconds.into());
        if self.timeout_start + timeout <= now {
            // A file is written at once, and may take long to arrive. TCP has its own limit for
            // that, and the client gets a whole timeout afterwards.
            let is_sending = self.stream.unacknowledged() > 0;
            if core::mem::replace(&mut self.was_sending, is_sending) || is_sending {
                self.timeout_start = now;
            }
        }
        let mut until = self.timeout_start + timeout;
        if self.slot_acquired_at != Instant::NEVER {
            let must_yield = if self.is_idle { self.slot_acquired_at } else { self.timeout_start }
                + SLOT_GRACE
                <= now
                && self.slots.has_waiters();
            until = if must_yield { now } else { until.min(now + SLOT_GRACE) };
        }
        self.timer.reset(until);
        Pin::new(&mut self.timer).poll(context)
    }
}

impl<const TLS: bool> Transport for Connection<TLS> {
    #[inline]
    fn set_timeout(&mut self, timeout: Duration) {
        self.timeout_seconds = u32::try_from(timeout.as_secs()).unwrap_or(u32::MAX);
        (self.timeout_start, self.was_sending) = (time::now(), false);
    }

    fn readable(&mut self) -> impl Future<Output = Result<bool, Error>> {
        poll_fn(|context| {
            let mut is_readable =
                |stream: &mut TcpStream| stream.poll_peek(context, &mut []).is_ready();
            if self.has_buffered_bytes()
                || is_readable(&mut self.stream)
                || self.websocket_upstream.as_deref_mut().is_some_and(is_readable)
            {
                Poll::Ready(Ok(true))
            } else if pinnace_runtime::is_draining() {
                Poll::Ready(Ok(false))
            } else {
                self.with_timeout(context, Poll::Pending)
            }
        })
    }

    fn read(&mut self, buffer: &mut [u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(|context| {
            let poll = self.poll_read(context, buffer);
            self.with_timeout(context, poll)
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

    fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let has_more = match self.tls.as_mut().filter(|_| TLS) {
            None => {
                self.stream.poll_peek(context, &mut [0]).map_ok(|len| len > 0).map_err(disconnected)
            }
            Some(tls) => tls.poll_data(&mut self.stream, context),
        };
        if matches!(has_more, Poll::Pending | Poll::Ready(Ok(true))) {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    }

    fn peer(&self) -> Option<SocketAddr> {
        Some(self.stream.peer_addr())
    }

    fn is_secure(&self) -> bool {
        TLS && self.tls.is_some()
    }

    #[inline]
    fn set_idle(&mut self, idle: bool) {
        self.is_idle = idle;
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

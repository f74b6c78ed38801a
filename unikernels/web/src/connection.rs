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

use crate::{
    appliance::Port,
    desks::Queue,
    proxy::tunnel,
    secure::{Secure, lost},
};

/// How long an idle or a stalled client keeps a desk that another waits for, and how often it is looked at.
const TICK: Duration = Duration::from_secs(1);

/// Without `TLS` it is never secure, and a program has none of that code.
pub struct Connection<const TLS: bool> {
    stream: TcpStream,
    pub port: Port,
    /// It has this once its handshake is over.
    pub secure: Option<Box<Secure>>,
    /// The upstream, once it is a WebSocket.
    pub tunnel: Option<Box<TcpStream>>,
    timer: Sleep,
    /// The timeout in seconds, and when it began.
    timeout: u32,
    since: Instant,
    /// When it took its desk, or `NEVER`.
    seated: Instant,
    is_idle: bool,
    /// A response was still on its way when it was last looked at.
    was_sending: bool,
    queue: &'static Queue,
}

impl<const TLS: bool> Connection<TLS> {
    pub fn new(stream: TcpStream, port: Port, queue: &'static Queue) -> Self {
        let (timer, since, seated) = (time::sleep(Duration::ZERO), time::now(), Instant::NEVER);
        Self {
            stream,
            port,
            secure: None,
            tunnel: None,
            timer,
            timeout: 0,
            since,
            seated,
            is_idle: true,
            was_sending: false,
            queue,
        }
    }

    #[inline]
    pub fn sit_down(&mut self) {
        self.seated = time::now();
    }

    #[inline]
    pub fn get_up(&mut self) {
        self.seated = Instant::NEVER;
        self.secure.iter_mut().filter(|_| TLS).for_each(|secure| secure.rest());
    }

    /// Resets it, so that a response cannot look whole. A fatal alert says so too, and why.
    pub fn abort(mut self) {
        if TLS && self.secure.as_ref().is_some_and(|secure| secure.has_failed) {
            let _ = self.poll_flush(&mut Context::from_waker(Waker::noop()));
        } else {
            self.stream.abort();
        }
    }

    /// Whether TLS has taken bytes from the stream that have not been used.
    #[inline]
    pub fn holds_bytes(&self) -> bool {
        TLS && self.secure.as_ref().is_some_and(|secure| secure.holds_bytes())
    }

    /// Makes it wait as a WebSocket. False if there is no upstream for that.
    pub fn lead_to(&mut self, upstream: Option<Box<TcpStream>>) -> bool {
        self.tunnel = upstream;
        if self.tunnel.is_some() {
            self.set_idle(false);
            self.set_timeout(tunnel::SILENCE);
        }
        self.tunnel.is_some()
    }

    /// Ends TLS, so that the client can tell that a response is whole.
    pub async fn close(&mut self, timeout: Duration) -> Result<(), Error> {
        let Some(secure) = self.secure.as_mut().filter(|_| TLS) else { return Ok(()) };
        secure.close();
        self.set_timeout(timeout);
        self.flush().await
    }

    /// The same for one that is idle, if that needs no wait.
    pub fn part(mut self) {
        self.secure.iter_mut().filter(|_| TLS).for_each(|secure| secure.close());
        let _ = self.poll_flush(&mut Context::from_waker(Waker::noop()));
    }

    #[inline]
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        match self.secure.as_mut().filter(|_| TLS) {
            None => self.stream.poll_read(context, buffer).map_err(lost),
            Some(secure) => secure.poll_read(&mut self.stream, context, buffer),
        }
    }

    #[inline]
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Error>> {
        match self.secure.as_mut().filter(|_| TLS) {
            None => self.stream.poll_write(context, bytes).map_err(lost),
            Some(secure) => secure.poll_write(&mut self.stream, context, bytes),
        }
    }

    #[inline]
    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        match self.secure.as_mut().filter(|_| TLS) {
            None => Poll::Ready(Ok(())),
            Some(secure) => secure.poll_flush(&mut self.stream, context),
        }
    }

    /// The timer is only set when there is something to wait for.
    #[inline]
    pub fn limited<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: Poll<Result<T, Error>>,
    ) -> Poll<Result<T, Error>> {
        match poll {
            Poll::Pending => self.wait(context).map(|()| Err(Error::TimedOut)),
            ready => ready,
        }
    }

    fn wait(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let now = time::now();
        let timeout = Duration::from_secs(self.timeout.into());
        if self.since + timeout <= now {
            // A file is written at once, and may take long to arrive. TCP has its own limit for
            // that, and the client gets a whole timeout afterwards.
            let is_sending = self.stream.unacknowledged() > 0;
            if core::mem::replace(&mut self.was_sending, is_sending) || is_sending {
                self.since = now;
            }
        }
        let mut until = self.since + timeout;
        if self.seated != Instant::NEVER {
            let is_in_the_way = if self.is_idle { self.seated } else { self.since } + TICK <= now
                && !self.queue.is_empty();
            until = if is_in_the_way { now } else { until.min(now + TICK) };
        }
        self.timer.reset(until);
        Pin::new(&mut self.timer).poll(context)
    }
}

impl<const TLS: bool> Transport for Connection<TLS> {
    #[inline]
    fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = u32::try_from(timeout.as_secs()).unwrap_or(u32::MAX);
        (self.since, self.was_sending) = (time::now(), false);
    }

    fn readable(&mut self) -> impl Future<Output = Result<bool, Error>> {
        poll_fn(|context| {
            let mut has_news =
                |stream: &mut TcpStream| stream.poll_peek(context, &mut []).is_ready();
            if self.holds_bytes()
                || has_news(&mut self.stream)
                || self.tunnel.as_deref_mut().is_some_and(has_news)
            {
                Poll::Ready(Ok(true))
            } else if pinnace_runtime::is_draining() {
                Poll::Ready(Ok(false))
            } else {
                self.limited(context, Poll::Pending)
            }
        })
    }

    fn read(&mut self, buffer: &mut [u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(|context| {
            let poll = self.poll_read(context, buffer);
            self.limited(context, poll)
        })
    }

    fn write(&mut self, bytes: &[u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(|context| {
            let poll = self.poll_write(context, bytes);
            self.limited(context, poll)
        })
    }

    fn write_static(&mut self, bytes: &'static [u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(move |context| {
            let poll = match self.is_secure() {
                false => self.stream.poll_write_static(context, bytes).map_err(lost),
                true => self.poll_write(context, bytes),
            };
            self.limited(context, poll)
        })
    }

    #[inline]
    fn flush(&mut self) -> impl Future<Output = Result<(), Error>> {
        poll_fn(|context| {
            let poll = self.poll_flush(context);
            self.limited(context, poll)
        })
    }

    fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let has_more = match self.secure.as_mut().filter(|_| TLS) {
            None => self.stream.poll_peek(context, &mut [0]).map_ok(|len| len > 0).map_err(lost),
            Some(secure) => secure.poll_data(&mut self.stream, context),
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
        TLS && self.secure.is_some()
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

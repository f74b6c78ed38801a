//! A TCP stream as the HTTP server's transport, with its timeouts.

use core::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use pinnace_http::{Error, Transport};
use pinnace_runtime::{
    net::{self, TcpStream},
    time::{self, Instant, Sleep},
};

use crate::desks::Queue;

/// How long an idle or a stalled client keeps a desk that another waits for, and how often it is looked at.
const TICK: Duration = Duration::from_secs(1);

pub struct Connection {
    stream: TcpStream,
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

impl Connection {
    pub fn new(stream: TcpStream, queue: &'static Queue) -> Self {
        let (timer, since, seated) = (time::sleep(Duration::ZERO), time::now(), Instant::NEVER);
        Self { stream, timer, timeout: 0, since, seated, is_idle: true, was_sending: false, queue }
    }

    #[inline]
    pub fn sit_down(&mut self) {
        self.seated = time::now();
    }

    #[inline]
    pub fn get_up(&mut self) {
        self.seated = Instant::NEVER;
    }

    pub fn abort(self) {
        self.stream.abort();
    }

    /// The timer is only set when there is something to wait for.
    #[inline]
    fn limited<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: Poll<Result<T, net::Error>>,
    ) -> Poll<Result<T, Error>> {
        match poll {
            Poll::Ready(result) => Poll::Ready(result.map_err(|_| Error::Disconnected)),
            Poll::Pending => self.wait(context).map(|()| Err(Error::TimedOut)),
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

impl Transport for Connection {
    #[inline]
    fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = u32::try_from(timeout.as_secs()).unwrap_or(u32::MAX);
        (self.since, self.was_sending) = (time::now(), false);
    }

    fn readable(&mut self) -> impl Future<Output = Result<bool, Error>> {
        poll_fn(|context| match self.stream.poll_read(context, &mut []) {
            Poll::Pending if pinnace_runtime::is_draining() => Poll::Ready(Ok(false)),
            poll => self.limited(context, poll.map_ok(|_| true)),
        })
    }

    fn read(&mut self, buffer: &mut [u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(|context| {
            let poll = self.stream.poll_read(context, buffer);
            self.limited(context, poll)
        })
    }

    fn write(&mut self, bytes: &[u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(|context| {
            let poll = self.stream.poll_write(context, bytes);
            self.limited(context, poll)
        })
    }

    fn write_static(&mut self, bytes: &'static [u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(move |context| {
            let poll = self.stream.poll_write_static(context, bytes);
            self.limited(context, poll)
        })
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

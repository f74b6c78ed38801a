//! The idle connections to one upstream, kept for reuse.

use alloc::vec::Vec;
use core::{
    cell::{Cell, RefCell},
    task::{Context, Waker},
    time::Duration,
};

use pinnace_runtime::{
    memory::{self, Level},
    time::{self, Instant},
};

use super::stream::UpstreamStream;

/// With the sweep's delay, this is under the five seconds after which many servers close theirs.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// An upstream connection between requests.
pub trait Idle: 'static {
    fn stream(&mut self) -> &mut UpstreamStream;

    /// Whether it can take another request. The upstream must have neither closed it nor sent anything on it.
    fn is_reusable(&mut self) -> bool {
        self.stream().poll_read(&mut Context::from_waker(Waker::noop()), &mut []).is_pending()
    }
}

impl Idle for UpstreamStream {
    fn stream(&mut self) -> &mut UpstreamStream {
        self
    }
}

pub struct ConnectionPool<C> {
    /// Each connection, and when it became idle. The latest is reused first, so that surplus ones
    /// time out.
    idle: RefCell<Vec<(C, Instant)>>,
    is_sweeping: Cell<bool>,
}

impl<C: Idle> ConnectionPool<C> {
    pub fn new() -> Self {
        Self { idle: RefCell::default(), is_sweeping: Cell::new(false) }
    }

    pub fn take(&self) -> Option<C> {
        self.take_where(|_| true)
    }

    pub fn take_where(&self, is_wanted: impl Fn(&C) -> bool) -> Option<C> {
        let mut idle = self.idle.borrow_mut();
        loop {
            let latest = idle.iter().rposition(|it| is_wanted(&it.0))?;
            let (mut connection, _) = idle.remove(latest);
            connection.stream().tcp.set_expendable(false);
            if time::now() < connection.stream().expires_at && connection.is_reusable() {
                return Some(connection);
            }
        }
    }

    pub fn has(&self, is_wanted: impl Fn(&C) -> bool) -> bool {
        self.idle.borrow().iter().any(|it| is_wanted(&it.0))
    }

    /// Keeps a connection, unless it is unusable or memory is short. There are never more than were in use at once.
    pub fn put(&'static self, mut connection: C) {
        if !connection.is_reusable() {
            return;
        }
        let mut idle = self.idle.borrow_mut();
        if idle.is_empty() || memory::has_room(0, Level::Requests) {
            connection.stream().tcp.set_expendable(true);
            idle.push((connection, time::now()));
        }
        if !self.is_sweeping.replace(true) {
            pinnace_runtime::spawn(self.sweep());
        }
    }

    /// Closes connections that have timed out or are unusable, until the pool has been unused for
    /// a whole timeout.
    async fn sweep(&self) {
        let mut last_used = time::now();
        while time::now().since(last_used) < IDLE_TIMEOUT && !pinnace_runtime::is_draining() {
            time::sleep(SWEEP_INTERVAL).await;
            let mut idle = self.idle.borrow_mut();
            last_used = idle.last().map_or(last_used, |it| it.1);
            idle.retain_mut(|(connection, since)| {
                time::now().since(*since) < IDLE_TIMEOUT && connection.is_reusable()
            });
        }
        self.idle.take();
        self.is_sweeping.set(false);
    }
}

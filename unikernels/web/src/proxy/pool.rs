//! The idle connections to one upstream, kept for reuse.

use alloc::vec::Vec;
use core::{
    cell::{Cell, RefCell},
    task::{Context, Waker},
    time::Duration,
};

use pinnace_runtime::{
    memory::{self, Level},
    net::TcpStream,
    time::{self, Instant},
};

/// With the sweep's delay, this is under the five seconds after which many servers close theirs.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ConnectionPool {
    /// Each connection, and when it became idle. The latest is reused first, so that surplus ones
    /// time out.
    idle: RefCell<Vec<(TcpStream, Instant)>>,
    is_sweeping: Cell<bool>,
}

impl ConnectionPool {
    pub fn take(&self) -> Option<TcpStream> {
        let mut idle = self.idle.borrow_mut();
        core::iter::from_fn(|| idle.pop()).find_map(|(mut stream, _)| {
            stream.set_expendable(false);
            is_reusable(&mut stream).then_some(stream)
        })
    }

    /// Keeps a connection, unless memory is short. There are never more than were in use at once.
    pub fn put(&'static self, mut stream: TcpStream) {
        let mut idle = self.idle.borrow_mut();
        if idle.is_empty() || memory::has_room(0, Level::Requests) {
            stream.set_expendable(true);
            idle.push((stream, time::now()));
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
            idle.retain_mut(|(stream, since)| {
                time::now().since(*since) < IDLE_TIMEOUT && is_reusable(stream)
            });
        }
        self.idle.take();
        self.is_sweeping.set(false);
    }
}

/// Whether the upstream has neither closed an idle connection nor sent anything on it.
pub fn is_reusable(stream: &mut TcpStream) -> bool {
    stream.poll_read(&mut Context::from_waker(Waker::noop()), &mut []).is_pending()
}

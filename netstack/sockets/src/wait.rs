//! How threads and tasks wait for a socket. Each direction of each socket has its own waiters.

use std::{
    io,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use rustix::io::Errno;

use crate::error::invalid;

/// A panic in a program's closure leaves nothing half done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Those who are to be woken once the engine's lock is free. Sooner, they would only wait for it.
pub type Woken = Arc<Mutex<Vec<Waker>>>;

struct Waiters {
    list: Mutex<Vec<Waker>>,
    woken: Woken,
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        lock(&self.woken).append(&mut lock(&self.list));
    }
}

/// Any number of waiters, behind the one waker that the stack keeps.
pub struct Gate {
    waiters: Arc<Waiters>,
    pub waker: Waker,
    pub is_for_writers: bool,
}

impl Gate {
    pub fn new(woken: &Woken, direction: Direction) -> Self {
        let waiters = Arc::new(Waiters { list: Mutex::default(), woken: Arc::clone(woken) });
        Self {
            waker: Arc::clone(&waiters).into(),
            waiters,
            is_for_writers: matches!(direction, Direction::Write),
        }
    }

    pub fn join(&self, waker: &Waker) {
        let mut list = lock(&self.waiters.list);
        if !list.iter().any(|it| it.will_wake(waker)) {
            list.push(waker.clone());
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Waits for at most `limit`. `None` if that was not enough.
pub fn block<T>(
    limit: Option<Duration>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Option<T> {
    fn unpark() -> Waker {
        Arc::new(Unpark(thread::current())).into()
    }
    thread_local!(static WAKER: Waker = unpark());
    // A socket may be used while its thread is ending.
    let waker = WAKER.try_with(Waker::clone).unwrap_or_else(|_| unpark());
    let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    loop {
        if let Poll::Ready(value) = poll(&mut Context::from_waker(&waker)) {
            return Some(value);
        }
        match deadline {
            Some(deadline) => {
                thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
            }
            None => thread::park(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Direction {
    Read,
    Write,
}

/// How long a socket's calls wait. Its clones share this.
#[derive(Default)]
pub struct Patience {
    pub nonblocking: AtomicBool,
    timeouts: Mutex<[Option<Duration>; 2]>,
}

impl Patience {
    pub fn timeout(&self, direction: Direction) -> Option<Duration> {
        lock(&self.timeouts)[direction as usize]
    }

    pub fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(invalid("cannot set a 0 duration timeout"));
        }
        lock(&self.timeouts)[direction as usize] = timeout;
        Ok(())
    }

    pub fn wait<T>(
        &self,
        direction: Direction,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let outcome = match self.nonblocking.load(Relaxed) {
            true => match poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(outcome) => Some(outcome),
                Poll::Pending => None,
            },
            false => block(self.timeout(direction), poll),
        };
        outcome.unwrap_or(Err(Errno::AGAIN.into()))
    }
}

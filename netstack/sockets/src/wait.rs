//! How threads and tasks wait for a socket. Each direction of each socket has its own waiters.

use std::{
    io,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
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

/// What a thread sleeps on. Parking it would use up an `unpark` that is the program's.
#[derive(Default)]
struct Signal(Mutex<bool>, Condvar);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *lock(&self.0) = true;
        self.1.notify_one();
    }
}

/// Waits for at most `limit`. `None` if that was not enough.
pub fn block<T>(
    limit: Option<Duration>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Option<T> {
    thread_local!(static SIGNAL: Arc<Signal> = Arc::default());
    // A socket may be used while its thread is ending.
    let signal = SIGNAL.try_with(Arc::clone).unwrap_or_default();
    let (waker, deadline) =
        (Arc::clone(&signal).into(), limit.and_then(|limit| Instant::now().checked_add(limit)));
    loop {
        if let Poll::Ready(value) = poll(&mut Context::from_waker(&waker)) {
            return Some(value);
        }
        let mut is_set = lock(&signal.0);
        while !std::mem::take(&mut *is_set) {
            is_set = match deadline {
                Some(deadline) => {
                    let left = deadline.checked_duration_since(Instant::now())?;
                    signal.1.wait_timeout(is_set, left).unwrap_or_else(PoisonError::into_inner).0
                }
                None => signal.1.wait(is_set).unwrap_or_else(PoisonError::into_inner),
            };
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

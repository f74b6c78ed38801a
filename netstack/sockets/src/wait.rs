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

use crate::error::invalid_input;

/// Locks a mutex and ignores poisoning: a panic in a program's closure leaves the stack consistent.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The wakers to call once the engine's lock is free. Threads woken sooner would only block on it.
pub type PendingWakes = Arc<Mutex<Vec<Waker>>>;

struct Waiters {
    list: Mutex<Vec<Waker>>,
    pending_wakes: PendingWakes,
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        lock(&self.pending_wakes).append(&mut lock(&self.list));
    }
}

/// The threads and tasks that wait for one direction of a socket. The stack stores a single waker
/// for each direction, so `waker` stands for them all.
pub struct WaitQueue {
    waiters: Arc<Waiters>,
    pub waker: Waker,
    pub is_for_writers: bool,
}

impl WaitQueue {
    pub fn new(pending_wakes: &PendingWakes, direction: Direction) -> Self {
        let waiters =
            Arc::new(Waiters { list: Mutex::default(), pending_wakes: Arc::clone(pending_wakes) });
        Self {
            waker: Arc::clone(&waiters).into(),
            waiters,
            is_for_writers: matches!(direction, Direction::Write),
        }
    }

    pub fn register(&self, waker: &Waker) {
        let mut list = lock(&self.waiters.list);
        if !list.iter().any(|it| it.will_wake(waker)) {
            list.push(waker.clone());
        }
    }
}

/// The flag that a blocked thread sleeps on. Parking the thread instead could consume an `unpark`
/// that the program meant for itself.
#[derive(Default)]
struct Signal(Mutex<bool>, Condvar);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *lock(&self.0) = true;
        self.1.notify_one();
    }
}

/// Blocks the thread until `poll` is ready. Returns `None` if `timeout` passes first.
pub fn block_on<T>(
    timeout: Option<Duration>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Option<T> {
    thread_local!(static SIGNAL: Arc<Signal> = Arc::default());
    // A socket may be used while its thread's locals are being destroyed.
    let signal = SIGNAL.try_with(Arc::clone).unwrap_or_default();
    let (waker, deadline) = (
        Arc::clone(&signal).into(),
        timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
    );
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

/// A socket's non-blocking flag and timeouts, which its clones share.
#[derive(Default)]
pub struct BlockingMode {
    pub nonblocking: AtomicBool,
    timeouts: Mutex<[Option<Duration>; 2]>,
}

impl BlockingMode {
    pub fn timeout(&self, direction: Direction) -> Option<Duration> {
        lock(&self.timeouts)[direction as usize]
    }

    pub fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(invalid_input("cannot set a 0 duration timeout"));
        }
        lock(&self.timeouts)[direction as usize] = timeout;
        Ok(())
    }

    /// Runs `poll` as a blocking call. Fails with `EAGAIN` if the call may not wait, or times out.
    pub fn wait<T>(
        &self,
        direction: Direction,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let result = match self.nonblocking.load(Relaxed) {
            true => match poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => Some(result),
                Poll::Pending => None,
            },
            false => block_on(self.timeout(direction), poll),
        };
        result.unwrap_or(Err(Errno::AGAIN.into()))
    }
}

//! The futures of one connection's streams, each of which is polled only when it has been woken.

use alloc::{boxed::Box, sync::Arc, task::Wake, vec::Vec};
use core::{
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{Context, Waker},
};

pub struct Tasks<F>(Vec<Task<F>>);

struct Task<F> {
    id: u32,
    future: Pin<Box<F>>,
    has_started: bool,
    signal: Arc<Signal>,
    /// The waker that sets `signal`.
    waker: Waker,
}

/// Notes that a stream has been woken, and wakes the connection's task.
struct Signal {
    is_set: AtomicBool,
    connection: Waker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Relaxed);
        self.connection.wake_by_ref();
    }
}

impl<F: Future<Output = ()>> Tasks<F> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds a stream's future. The connection's task must keep its `waker`.
    #[inline]
    pub fn add(&mut self, id: u32, future: Pin<Box<F>>, waker: &Waker) {
        let signal = Arc::new(Signal { is_set: true.into(), connection: waker.clone() });
        self.0.push(Task { id, future, has_started: false, waker: signal.clone().into(), signal });
    }

    /// Polls each future that has been woken, and drops those that finish.
    pub fn poll_woken(&mut self) {
        self.0.retain_mut(|Task { future, has_started, signal, waker, .. }| {
            if !signal.is_set.load(Relaxed) {
                return true;
            }
            signal.is_set.store(false, Relaxed);
            *has_started = true;
            future.as_mut().poll(&mut Context::from_waker(waker)).is_pending()
        });
    }

    /// Drops the futures that have never been polled, of the streams that are not open. That runs
    /// none of a handler's code.
    pub fn retain_unstarted(&mut self, is_open: impl Fn(u32) -> bool) {
        self.0.retain(|task| task.has_started || is_open(task.id));
    }

    /// Cancels the futures of the streams that are not open.
    pub fn retain(&mut self, is_open: impl Fn(u32) -> bool) {
        self.0.retain(|task| is_open(task.id));
    }
}

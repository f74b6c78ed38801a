//! Lets another crate's executor, such as tokio's, take turns with the event loop.
//!
//! Such an executor runs its tasks and then parks its thread until its next timer. Here that would
//! stop the network. So its wait is intercepted, which also tells the event loop when that timer is due.

use std::time::Duration;

use crate::{system::system, time::Instant};

/// Has the event loop call `run` in each iteration, after its own tasks. `run` returns the time by
/// which it must be called again.
pub fn set(run: fn() -> Instant) {
    system().foreign_executor.set(Some(run));
}

/// Makes the next wait of the thread call `wake` with its timeout, and return at once. `None`
/// withdraws that.
pub fn intercept_wait(wake: Option<fn(Option<Duration>)>) {
    system().wait_interceptor.set(wake);
}

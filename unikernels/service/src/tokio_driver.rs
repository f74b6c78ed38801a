//! Runs a tokio runtime for one thread inside the guest's event loop, for its tasks and its timers.
//!
//! Each iteration of the event loop calls `block_on`. Tokio runs its tasks, and then parks the thread
//! until its next timer. That wait is intercepted: it ends `block_on`, and its timeout tells the event
//! loop when to come back.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use pinnace_runtime::{
    foreign_executor,
    time::{self, Instant},
};
use tokio::{
    runtime::{Builder, Runtime},
    time::Sleep,
};

/// The longest that tasks which only yield to each other keep the network waiting.
const TIME_SLICE: Duration = Duration::from_millis(10);
/// The time slice while tokio has no task. Some timer must always run, because tokio would repeat a
/// wait that has no timeout.
const IDLE_TIME_SLICE: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Driver {
    runtime: Cell<Option<&'static Runtime>>,
    /// Ends the `block_on` under way.
    waker: Cell<Option<Waker>>,
    /// When tokio must run again.
    deadline: Cell<Instant>,
    /// The length of the current time slice, and its timer.
    time_slice: RefCell<Option<(Duration, Pin<Box<Sleep>>)>>,
}

thread_local! {
    static DRIVER: Driver = Driver::default();
}

/// Starts the runtime, and makes it the one that `tokio::spawn` and `tokio::time` use.
pub fn start() {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .on_thread_park(|| foreign_executor::intercept_wait(Some(end_turn)))
        .on_thread_unpark(|| foreign_executor::intercept_wait(None))
        .build()
        .expect("a runtime with no I/O driver makes no system call");
    let runtime = &*Box::leak(Box::new(runtime));
    std::mem::forget(runtime.enter());
    DRIVER.with(|driver| driver.runtime.set(Some(runtime)));
    foreign_executor::set(|| DRIVER.with(Driver::take_turn));
}

/// Called in place of a wait of `timeout`.
fn end_turn(timeout: Option<Duration>) {
    DRIVER.with(|driver| {
        driver.deadline.set(timeout.map_or(Instant::NEVER, |timeout| time::now() + timeout));
        driver.waker.take().into_iter().for_each(Waker::wake);
    });
}

impl Driver {
    fn take_turn(&self) -> Instant {
        let Some(runtime) = self.runtime.get() else { return Instant::NEVER };
        self.deadline.set(time::now());
        let mut has_begun = false;
        runtime.block_on(poll_fn(|context| {
            if std::mem::replace(&mut has_begun, true) {
                return Poll::Ready(());
            }
            self.waker.set(Some(context.waker().clone()));
            self.limit_turn(runtime.metrics().num_alive_tasks() > 0, context);
            Poll::Pending
        }));
        self.deadline.get()
    }

    fn limit_turn(&self, has_tasks: bool, context: &mut Context<'_>) {
        let length = if has_tasks { TIME_SLICE } else { IDLE_TIME_SLICE };
        let mut slice = self.time_slice.borrow_mut();
        slice.take_if(|(current, _)| *current != length);
        while slice.as_mut().is_none_or(|(_, timer)| timer.as_mut().poll(context).is_ready()) {
            *slice = Some((length, Box::pin(tokio::time::sleep(length))));
        }
    }
}

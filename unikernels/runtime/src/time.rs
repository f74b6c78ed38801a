//! Clocks, sleeping and timeouts.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

pub use pinnace_time::Instant;

use crate::system::system;

/// The time at which this iteration of the event loop began. Unlike `std::time::Instant::now`,
/// it reads no clock.
#[inline]
pub fn now() -> Instant {
    system().now.get()
}

/// The time since 1970 began in UTC, as of [`now`].
#[inline]
pub fn unix_time() -> Duration {
    system().unix_time(now())
}

/// Waits for `duration`.
pub fn sleep(duration: Duration) -> Sleep {
    Sleep { slot: system().timers.borrow_mut().insert(), until: now() + duration }
}

/// Runs `future` for at most `duration`. `None` if that was not enough.
pub async fn timeout<T>(duration: Duration, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut limit) = (pin!(future), sleep(duration));
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(value) => Poll::Ready(Some(value)),
        Poll::Pending => Pin::new(&mut limit).poll(context).map(|()| None),
    })
    .await
}

/// A future that is ready once its deadline has come.
#[must_use = "it does nothing unless it is awaited"]
#[derive(Debug)]
pub struct Sleep {
    slot: usize,
    until: Instant,
}

impl Sleep {
    /// Moves the deadline. The change takes effect when the future is next polled.
    #[inline]
    pub fn reset(&mut self, until: Instant) {
        self.until = until;
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.until <= now() {
            return Poll::Ready(());
        }
        system().timers.borrow_mut().arm(self.slot, self.until, context.waker());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        system().timers.borrow_mut().remove(self.slot);
    }
}

//! Clocks, sleeping and timeouts.

use core::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
    time::Duration,
};

pub use pinnace_time::Instant;
use pinnace_time::Timers;
use slab::Slab;

use crate::platform::system;

/// The time at which this round of tasks began. Reading it costs nothing.
#[inline]
pub fn now() -> Instant {
    system().now.get()
}

/// The time since 1970 began in UTC, as of [`now`].
#[inline]
pub fn unix_time() -> Duration {
    let system = system();
    let (mut read_at, mut reading) = system.wall_clock.get();
    // The host's clock can be set, so it is read again each second.
    if reading.is_zero() || now().since(read_at).as_secs() > 0 {
        (read_at, reading) = (now(), system.platform.unix_time());
        system.wall_clock.set((read_at, reading));
    }
    reading + now().since(read_at)
}

/// Waits for `duration`.
pub fn sleep(duration: Duration) -> Sleep {
    Sleep { slot: system().sleepers.borrow_mut().wakers.insert(None), until: now() + duration }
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

/// A future that is ready from some moment on.
#[must_use = "it does nothing unless it is awaited"]
#[derive(Debug)]
pub struct Sleep {
    slot: usize,
    until: Instant,
}

impl Sleep {
    /// Moves the moment. It takes effect when this is next polled.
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
        let mut sleepers = system().sleepers.borrow_mut();
        sleepers.wakers[self.slot] = Some(context.waker().clone());
        sleepers.timers.set(self.slot, self.until);
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let mut sleepers = system().sleepers.borrow_mut();
        sleepers.timers.set(self.slot, Instant::NEVER);
        sleepers.wakers.remove(self.slot);
    }
}

#[derive(Default)]
pub(crate) struct Sleepers {
    wakers: Slab<Option<Waker>>,
    pub(crate) timers: Timers,
}

impl Sleepers {
    pub(crate) fn wake_due(&mut self, now: Instant) {
        while let Some(slot) = self.timers.pop(now) {
            self.wakers[slot].take().into_iter().for_each(Waker::wake);
        }
    }
}

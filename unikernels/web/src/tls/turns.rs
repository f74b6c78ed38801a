//! Makes handshakes take turns, with each other and with established connections.
//!
//! A step of a handshake takes as long as hundreds of requests. Only one runs in each iteration of
//! the event loop, so however many clients arrive at once, a request waits for about one of them.

use core::{
    cell::Cell,
    future::poll_fn,
    task::{Context, Poll},
};

use crate::wait_queue::{WaitQueue, Waiter};

/// The right to run a step of a handshake, and those who wait for it.
#[derive(Default)]
pub struct Turns {
    is_taken: Cell<bool>,
    /// Handshakes that work has been spent on. They go first, so that it is not wasted.
    begun: WaitQueue,
    new: WaitQueue,
}

impl Turns {
    /// The number of handshakes that wait.
    pub fn waiting(&self) -> usize {
        self.begun.len() + self.new.len()
    }

    /// Waits for a turn, which comes no sooner than in the next iteration of the event loop.
    pub async fn take(&self, has_begun: bool) -> Turn<'_> {
        let queue = if has_begun { &self.begun } else { &self.new };
        let turn = Turn { turns: self, waiter: queue.join() };
        if !self.is_taken.get() {
            self.pass();
        }
        let mut is_first_poll = true;
        poll_fn(|context: &mut Context<'_>| {
            let poll = turn.waiter.poll_turn(context);
            if core::mem::take(&mut is_first_poll) && poll.is_ready() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            poll
        })
        .await;
        turn
    }

    fn pass(&self) {
        self.is_taken.set(self.begun.wake_first() || self.new.wake_first());
    }
}

/// A turn, or the wait for one. Dropping it passes the turn on.
pub struct Turn<'a> {
    turns: &'a Turns,
    waiter: Waiter<'a>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.waiter.has_turn() {
            self.turns.pass();
        }
    }
}

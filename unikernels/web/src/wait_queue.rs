//! A queue of tasks that wait for their turn.

use alloc::collections::VecDeque;
use core::{
    cell::{Cell, RefCell},
    task::{Context, Poll, Waker},
};

/// Waiters in order of arrival.
#[derive(Default)]
pub struct WaitQueue {
    /// Sorted by ticket. A waiter whose ticket has left the queue has been given its turn.
    waiters: RefCell<VecDeque<(u64, Waker)>>,
    next_ticket: Cell<u64>,
}

impl WaitQueue {
    pub fn len(&self) -> usize {
        self.waiters.borrow().len()
    }

    /// Joins the back of the queue.
    pub fn join(&self) -> Waiter<'_> {
        let ticket = self.next_ticket.replace(self.next_ticket.get() + 1);
        self.waiters.borrow_mut().push_back((ticket, Waker::noop().clone()));
        Waiter { queue: self, ticket }
    }

    /// Gives the first waiter its turn. Returns false if there is none.
    pub fn wake_first(&self) -> bool {
        let first = self.waiters.borrow_mut().pop_front();
        first.map(|(_, waker)| waker.wake()).is_some()
    }
}

/// A position in a [`WaitQueue`]. Dropping it leaves the queue.
pub struct Waiter<'a> {
    queue: &'a WaitQueue,
    ticket: u64,
}

impl Waiter<'_> {
    fn index(&self) -> Option<usize> {
        self.queue.waiters.borrow().binary_search_by_key(&self.ticket, |waiter| waiter.0).ok()
    }

    pub fn has_turn(&self) -> bool {
        self.index().is_none()
    }

    /// Ready once this waiter has been given its turn.
    pub fn poll_turn(&self, context: &mut Context<'_>) -> Poll<()> {
        let Some(index) = self.index() else { return Poll::Ready(()) };
        self.queue.waiters.borrow_mut()[index].1.clone_from(context.waker());
        Poll::Pending
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(index) = self.index() {
            self.queue.waiters.borrow_mut().remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_go_in_order_of_arrival_and_pass_over_those_who_left() {
        let queue = WaitQueue::default();
        let [first, second, third] = [(); 3].map(|()| queue.join());
        assert!(queue.wake_first());
        assert_eq!([&first, &second, &third].map(Waiter::has_turn), [true, false, false]);
        drop(second);
        assert!(queue.wake_first() && third.has_turn());
        assert!(!queue.wake_first());
    }
}

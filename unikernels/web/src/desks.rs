//! The places at which requests are answered. A connection has one only while it needs it, so
//! an idle one costs next to nothing, and busy ones cannot exhaust the heap.

use alloc::{boxed::Box, collections::VecDeque, vec::Vec};
use core::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::Pin,
    task::{Poll, Waker},
};

/// Those who wait for a desk, in order of arrival.
#[derive(Default)]
pub struct Queue {
    free: Cell<usize>,
    waiting: RefCell<VecDeque<Waker>>,
    /// How many who have waited have been given one.
    served: Cell<usize>,
}

impl Queue {
    pub fn open(&self, desks: usize) {
        self.free.set(desks);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty()
    }

    /// It must not be cancelled, or its desk is lost.
    pub fn enter(&self) -> impl Future<Output = ()> {
        let mut ticket = None;
        poll_fn(move |context| match (ticket, self.free.get()) {
            (None, 0) => {
                let mut waiting = self.waiting.borrow_mut();
                ticket = Some(self.served.get() + waiting.len());
                waiting.push_back(context.waker().clone());
                Poll::Pending
            }
            (None, free) => {
                self.free.set(free - 1);
                Poll::Ready(())
            }
            (Some(ticket), _) if ticket < self.served.get() => Poll::Ready(()),
            (Some(_), _) => Poll::Pending,
        })
    }

    pub fn leave(&self) {
        match self.waiting.borrow_mut().pop_front() {
            Some(next) => {
                self.served.update(|served| served + 1);
                next.wake();
            }
            None => self.free.update(|free| free + 1),
        }
    }
}

/// Memory for futures of one type, which is used again and again.
pub struct Desks<F>(RefCell<Vec<Pin<Box<Option<F>>>>>);

impl<F: Future> Desks<F> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    /// Runs `work` at a desk. What this returns is small, however large `work` is.
    #[inline]
    pub fn run(&self, work: impl FnOnce() -> F) -> impl Future<Output = F::Output> {
        let mut desk = self.0.borrow_mut().pop().unwrap_or_else(|| Box::pin(None));
        desk.set(Some(work()));
        let mut desk = Some(desk);
        poll_fn(move |context| {
            let work = desk.as_mut().and_then(|desk| desk.as_mut().as_pin_mut());
            let poll = work.map_or(Poll::Pending, |work| work.poll(context));
            if let Some(mut desk) = desk.take_if(|_| poll.is_ready()) {
                desk.set(None);
                self.0.borrow_mut().push(desk);
            }
            poll
        })
    }
}

#[cfg(test)]
mod tests {
    use core::{pin::pin, task::Context};

    use super::*;

    #[test]
    fn those_who_wait_are_served_in_order_and_before_a_newcomer() {
        let (queue, mut context) = (Queue::default(), Context::from_waker(Waker::noop()));
        queue.open(1);
        let mut all =
            [pin!(queue.enter()), pin!(queue.enter()), pin!(queue.enter()), pin!(queue.enter())];
        let mut enters = |index: usize| all[index].as_mut().poll(&mut context).is_ready();
        assert_eq!([0, 1, 2].map(&mut enters), [true, false, false]);
        queue.leave();
        assert_eq!([3, 2, 1].map(&mut enters), [false, false, true]);
        queue.leave();
        assert_eq!([3, 2].map(&mut enters), [false, true]);
        queue.leave();
        assert!(enters(3) && queue.is_empty());
    }
}

//! Request slots, which bound how many requests are served at once. A connection holds a slot only
//! while it has work, so an idle one costs next to nothing, and busy ones cannot exhaust the heap.

use alloc::collections::VecDeque;
use core::{
    cell::{Cell, RefCell},
    num::NonZeroU64,
    pin::Pin,
    task::{Context, Poll, Waker},
};

/// A semaphore that serves its waiters in order of arrival.
#[derive(Default)]
pub struct RequestSlots {
    /// Zero while any task waits, since a released slot goes straight to the first waiter.
    free: Cell<usize>,
    /// Sorted by ticket. A waiter whose ticket has left the queue owns a slot.
    waiters: RefCell<VecDeque<(NonZeroU64, Waker)>>,
    tickets_issued: Cell<u64>,
}

impl RequestSlots {
    /// Sets the number of slots. Call it before any is acquired.
    pub fn set_count(&self, count: usize) {
        self.free.set(count);
    }

    pub fn has_waiters(&self) -> bool {
        !self.waiters.borrow().is_empty()
    }

    /// Waits for a slot. Dropping the future gives up its turn, or the slot it has been granted.
    #[inline]
    pub fn acquire_slot(&self) -> AcquireSlot<'_> {
        AcquireSlot { slots: self, ticket: None }
    }

    /// Takes a slot if one is free.
    #[inline]
    pub fn try_acquire_slot(&self) -> Option<Slot<'_>> {
        self.free.set(self.free.get().checked_sub(1)?);
        Some(Slot(self))
    }

    #[inline]
    fn release(&self) {
        let first = self.waiters.borrow_mut().pop_front();
        match first {
            Some((_, waker)) => waker.wake(),
            None => self.free.update(|free| free + 1),
        }
    }

    /// The index of a ticket that is still in the queue.
    fn position(&self, ticket: NonZeroU64) -> Option<usize> {
        self.waiters.borrow().binary_search_by_key(&ticket, |waiter| waiter.0).ok()
    }
}

/// A slot, which is released when this guard is dropped.
pub struct Slot<'a>(&'a RequestSlots);

impl Drop for Slot<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.release();
    }
}

/// The future of [`RequestSlots::acquire_slot`].
pub struct AcquireSlot<'a> {
    slots: &'a RequestSlots,
    /// Set from when the future joins the queue until it returns its slot.
    ticket: Option<NonZeroU64>,
}

impl<'a> AcquireSlot<'a> {
    #[cold]
    fn wait(&mut self, waker: &Waker) -> Poll<Slot<'a>> {
        let slots = self.slots;
        match self.ticket.map(|ticket| slots.position(ticket)) {
            None => {
                let ticket = NonZeroU64::MIN.saturating_add(slots.tickets_issued.get());
                slots.tickets_issued.set(ticket.get());
                slots.waiters.borrow_mut().push_back((ticket, waker.clone()));
                self.ticket = Some(ticket);
            }
            Some(Some(index)) => slots.waiters.borrow_mut()[index].1.clone_from(waker),
            Some(None) => {
                self.ticket = None;
                return Poll::Ready(Slot(slots));
            }
        }
        Poll::Pending
    }

    #[cold]
    fn cancel(&self, ticket: NonZeroU64) {
        match self.slots.position(ticket) {
            Some(index) => drop(self.slots.waiters.borrow_mut().remove(index)),
            None => self.slots.release(),
        }
    }
}

impl<'a> Future for AcquireSlot<'a> {
    type Output = Slot<'a>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Slot<'a>> {
        if self.ticket.is_none()
            && let Some(slot) = self.slots.try_acquire_slot()
        {
            return Poll::Ready(slot);
        }
        self.wait(context.waker())
    }
}

impl Drop for AcquireSlot<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.cancel(ticket);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn poll<'a>(future: &mut AcquireSlot<'a>) -> Option<Slot<'a>> {
        match Pin::new(future).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(slot) => Some(slot),
            Poll::Pending => None,
        }
    }

    /// Takes the only slot, and queues three waiters for it.
    fn contend(slots: &RequestSlots) -> (Slot<'_>, [AcquireSlot<'_>; 3]) {
        slots.set_count(1);
        let held = poll(&mut slots.acquire_slot()).unwrap();
        let mut waiters = [(); 3].map(|()| slots.acquire_slot());
        assert!(waiters.iter_mut().all(|waiter| poll(waiter).is_none()));
        (held, waiters)
    }

    #[test]
    fn waiters_are_served_in_order_and_before_a_newcomer() {
        let slots = RequestSlots::default();
        let (mut held, mut waiters) = contend(&slots);
        for turn in 0..waiters.len() {
            drop(held);
            assert!(slots.try_acquire_slot().is_none());
            assert!(waiters[turn + 1..].iter_mut().all(|later| poll(later).is_none()));
            held = poll(&mut waiters[turn]).unwrap();
        }
        drop((held, waiters));
        assert_eq!((slots.free.get(), slots.has_waiters()), (1, false));
    }

    #[test]
    fn a_cancelled_waiter_loses_no_slot_whether_or_not_it_was_granted_one() {
        let slots = RequestSlots::default();
        let (held, [granted, queued, mut last]) = contend(&slots);
        drop(queued);
        drop(held);
        assert!(poll(&mut last).is_none());
        drop(granted);
        assert!(poll(&mut last).is_some());
        assert_eq!((slots.free.get(), slots.has_waiters()), (1, false));
    }
}

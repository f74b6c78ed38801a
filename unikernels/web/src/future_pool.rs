//! Reusable heap storage for large futures, so that the task which awaits one stays small.

use alloc::boxed::Box;
use core::{
    pin::Pin,
    task::{Context, Poll},
};

use pinnace_dma::{FreeList, Lease};

/// Storage for futures of one type.
pub struct FuturePool<F>(FreeList<Pin<Box<Option<F>>>>);

impl<F: Future> FuturePool<F> {
    /// A pool that keeps the storage of at most `max_spare` finished futures.
    pub fn new(max_spare: usize) -> Self {
        Self(FreeList::new(max_spare))
    }

    /// Puts the future from `make` into the pool's storage, and returns a small one that polls it.
    #[inline]
    pub fn run(&self, make: impl FnOnce() -> F) -> Pooled<'_, F> {
        let mut storage = self.0.lease(|| Box::pin(None));
        storage.set(Some(make()));
        Pooled(storage)
    }
}

/// A future in a pool's storage. Dropping this drops the future, and returns the storage.
pub struct Pooled<'a, F>(Lease<'a, Pin<Box<Option<F>>>>);

impl<F: Future> Future for Pooled<'_, F> {
    type Output = F::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        self.0.as_mut().as_pin_mut().map_or(Poll::Pending, |future| future.poll(context))
    }
}

impl<F> Drop for Pooled<'_, F> {
    #[inline]
    fn drop(&mut self) {
        self.0.set(None);
    }
}

#[cfg(test)]
mod tests {
    use alloc::rc::Rc;
    use core::{future::pending, task::Waker};

    use super::*;

    #[test]
    fn a_cancelled_future_is_dropped_at_once_and_its_storage_is_reused() {
        let (pool, resource) = (FuturePool::new(4), Rc::new(()));
        for _ in 0..2 {
            let held = resource.clone();
            let mut future = pool.run(|| async move { (held, pending::<()>().await) });
            let mut context = Context::from_waker(Waker::noop());
            assert!(Pin::new(&mut future).poll(&mut context).is_pending());
            assert_eq!((Rc::strong_count(&resource), pool.0.len()), (2, 0));
            drop(future);
            assert_eq!((Rc::strong_count(&resource), pool.0.len()), (1, 1));
        }
    }
}

//! A bounded stack of spare values, for memory that is reused instead of freed.

use alloc::vec::Vec;
use core::{
    cell::RefCell,
    ops::{Deref, DerefMut},
};

/// Keeps up to a fixed number of unused values for reuse. The one returned last is reused first,
/// since it is the likeliest to be in the cache. A value comes back as its last user left it.
///
/// ```
/// let buffers = pinnace_dma::FreeList::new(16);
/// buffers.lease(Vec::new).push(7);
/// assert_eq!(*buffers.lease(Vec::new), [7]);
/// ```
pub struct FreeList<T> {
    spares: RefCell<Vec<T>>,
    limit: usize,
}

impl<T> FreeList<T> {
    /// An empty list that keeps at most `limit` values.
    pub const fn new(limit: usize) -> Self {
        Self { spares: RefCell::new(Vec::new()), limit }
    }

    /// Takes a spare value, if there is one.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        self.spares.borrow_mut().pop()
    }

    /// Keeps `value` for reuse, or drops it if the list is full.
    #[inline]
    pub fn push(&self, value: T) {
        let mut spares = self.spares.borrow_mut();
        if spares.len() < self.limit {
            spares.push(value);
        }
    }

    /// Takes a spare value, or else one from `make`, in a guard that returns it to the list.
    #[inline]
    pub fn lease(&self, make: impl FnOnce() -> T) -> Lease<'_, T> {
        Lease { value: Some(self.pop().unwrap_or_else(make)), list: self }
    }

    /// The number of spare values.
    pub fn len(&self) -> usize {
        self.spares.borrow().len()
    }

    /// Whether there is no spare value.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A value that returns to its [`FreeList`] when this guard is dropped.
pub struct Lease<'a, T> {
    /// `None` only during the drop.
    value: Option<T>,
    list: &'a FreeList<T>,
}

impl<T> Deref for Lease<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.as_ref().expect("only the drop takes the value")
    }
}

impl<T> DerefMut for Lease<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("only the drop takes the value")
    }
}

impl<T> Drop for Lease<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            self.list.push(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_value_is_reused_first_and_one_past_the_limit_is_dropped() {
        let list = FreeList::new(2);
        (1..=3).for_each(|value| list.push(value));
        assert_eq!([list.pop(), list.pop(), list.pop()], [Some(2), Some(1), None]);
    }

    #[test]
    fn a_lease_returns_its_value_as_it_was_left() {
        let list = FreeList::new(2);
        let mut lease = list.lease(|| 1);
        *lease += 1;
        assert!(list.is_empty());
        drop(lease);
        assert_eq!(*list.lease(|| 0), 2);
        assert_eq!(list.len(), 1);
    }
}

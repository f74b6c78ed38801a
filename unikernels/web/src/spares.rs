//! Memory that is lent for a while, and used again.

use alloc::{boxed::Box, vec::Vec};
use core::{
    cell::RefCell,
    ops::{Deref, DerefMut},
};

#[derive(Default)]
pub struct Spares<T>(RefCell<Vec<Box<T>>>);

/// It goes back when this is dropped, as it was left.
pub struct Loan<'a, T>(Option<Box<T>>, &'a Spares<T>);

impl<T: Default> Spares<T> {
    #[inline]
    pub fn borrow(&self) -> Loan<'_, T> {
        Loan(Some(self.0.borrow_mut().pop().unwrap_or_default()), self)
    }
}

impl<T> Deref for Loan<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl<T> DerefMut for Loan<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("only dropping takes it")
    }
}

impl<T> Drop for Loan<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.1.0.borrow_mut().extend(self.0.take());
    }
}

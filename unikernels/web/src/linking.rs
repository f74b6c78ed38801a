//! Keeps a future's code out of the programs that never run it. Code that follows an await is linked
//! even where a constant rules it out, since the state that resumes there is just a number.

use alloc::boxed::Box;
use core::{future::poll_fn, pin::Pin, task::Poll};

/// Boxes a future, which also keeps its state out of its caller's. Its code is linked only into a
/// program that creates it.
pub fn out_of_line<'a, T>(
    future: impl Future<Output = T> + 'a,
) -> Pin<Box<dyn Future<Output = T> + 'a>> {
    Box::pin(future)
}

/// Runs a future with no allocation. If `IS_USED` is false, its code is not linked, and it never ends.
#[inline(always)]
pub fn linked_if<const IS_USED: bool, F: Future>(
    mut future: Pin<&mut F>,
) -> impl Future<Output = F::Output> {
    poll_fn(move |context| if IS_USED { future.as_mut().poll(context) } else { Poll::Pending })
}

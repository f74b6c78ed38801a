//! NICs, for a guest that drives them itself. See [`main!`](crate::main).

use std::{future::poll_fn, mem, task::Poll};

pub use crate::interface::Nics as Cards;
use crate::system::system;

#[doc(hidden)]
pub fn take() -> Cards {
    system().nics.take().expect("the NICs are taken once")
}

/// Yields to the other tasks and to the tender's control messages. If `may_sleep`, it then waits
/// until the guest has slept and is woken, by a NIC's interrupt or by anything else.
/// Only one task at a time may wait like that.
pub async fn pause(may_sleep: bool) {
    let mut first = true;
    poll_fn(|context| {
        if !mem::take(&mut first) {
            return Poll::Ready(());
        } else if may_sleep {
            system().interrupt_waker.set(Some(context.waker().clone()));
        } else {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await;
}

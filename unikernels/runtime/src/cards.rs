//! Network cards, for a guest that drives them itself. See [`main!`](crate::main).

use alloc::{boxed::Box, vec::Vec};
use core::{future::poll_fn, mem, task::Poll};

use pinnace_dma::{DmaMemory, Nic};

use crate::platform::system;

/// The guest's cards, reset and with their links starting.
#[non_exhaustive]
pub struct Cards {
    /// One or two, in the order of the command line or of the PCI bus.
    pub cards: Vec<Box<dyn Nic>>,
    /// Memory that they reach: enough to start each with one queue.
    pub memory: DmaMemory,
}

#[doc(hidden)]
pub fn take() -> Cards {
    system().cards.take().expect("the cards are taken once")
}

/// Lets the other tasks run, and the tender be heard. If `may_sleep`, it then waits until
/// the guest has slept and is woken, by a card's interrupt or by anything else.
/// One task at a time may wait so.
pub async fn pause(may_sleep: bool) {
    let mut first = true;
    poll_fn(|context| {
        if !mem::take(&mut first) {
            return Poll::Ready(());
        } else if may_sleep {
            system().interruptible.set(Some(context.waker().clone()));
        } else {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await;
}

//! Keys that the tender hands over at the start, and again at each reload.

use alloc::vec::Vec;
use core::{
    future::poll_fn,
    task::{Poll, Waker},
};

use pinnace_abi::{MessagePart, ToHost};

use crate::platform::system;

/// Whether there will be any.
pub fn are_given() -> bool {
    crate::arguments("secrets").next().is_some()
}

/// The next that come, or `None` once the guest is draining. Only one task may wait.
pub async fn next() -> Option<Vec<u8>> {
    poll_fn(|context| {
        let inbox = &mut system().control.borrow_mut().secrets;
        inbox.waiter = Some(context.waker().clone());
        match inbox.whole.take() {
            None if !crate::is_draining() => Poll::Pending,
            secrets => Poll::Ready(secrets),
        }
    })
    .await
}

/// Tells the operator that they are in use.
pub fn confirm() {
    system().control.borrow_mut().send(ToHost::SecretsTaken);
}

#[derive(Default)]
pub(crate) struct Inbox {
    partial: Vec<u8>,
    whole: Option<Vec<u8>>,
    waiter: Option<Waker>,
}

impl Inbox {
    pub(crate) fn add(&mut self, MessagePart { bytes, is_last }: MessagePart<'_>) {
        self.partial.extend_from_slice(bytes);
        if is_last {
            self.whole = Some(core::mem::take(&mut self.partial));
            self.waiter.take().into_iter().for_each(Waker::wake);
        }
    }
}

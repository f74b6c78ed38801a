//! Keys that the tender hands over at the start, and again at each reload.

use std::{future::poll_fn, task::Poll};

use pinnace_abi::ToHost;

use crate::system::system;

/// Whether the tender will send keys.
pub fn are_given() -> bool {
    system().arguments("secrets").next().is_some()
}

/// The next keys that the tender sends, or `None` once the guest is draining. Only one task may wait.
pub async fn next() -> Option<Vec<u8>> {
    poll_fn(|context| {
        let buffer = &mut system().control.borrow_mut().secrets;
        buffer.waker = Some(context.waker().clone());
        match buffer.complete.take() {
            None if !system().draining.get() => Poll::Pending,
            secrets => Poll::Ready(secrets),
        }
    })
    .await
}

/// Tells the operator that the last keys are in use.
pub fn confirm() {
    system().control.borrow_mut().send(ToHost::SecretsTaken);
}

/// The key that this guest and its replicas encrypt TLS session tickets with in a
/// [period](pinnace_abi::TicketKey::period). A guest with no replicas has none.
#[doc(hidden)]
pub fn ticket_key(period: u64) -> Option<[u8; 32]> {
    system().control.borrow().ticket_keys.get(period)
}

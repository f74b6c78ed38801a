//! The only code in a guest that knows what it runs on, and the only unsafe code.
//!
//! Its soundness rests on two promises of the guest ABI: there is one thread, and the
//! boot info tells the truth about memory.

#[cfg(feature = "guest")]
mod entry;
mod memory;
mod process;

use core::{
    cell::OnceCell,
    ptr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::{RawWaker, RawWakerVTable, Waker},
};

use pinnace_ring::RingLink;
pub use process::{Bell, Platform, exit};

use crate::system::System;

pub type Channel = pinnace_ring::Channel<Bell>;

/// What the platform hands over at the start.
pub struct Devices {
    pub console: Channel,
    pub control: Channel,
    pub link: RingLink<Bell>,
    pub seed: [u8; 32],
    pub arguments: &'static str,
}

struct OneThread<T>(T);

// SAFETY: a guest has one thread. Elsewhere there is no entry point to set the one
// such value that exists, so threads only ever read that it is unset.
unsafe impl<T> Sync for OneThread<T> {}

static SYSTEM: OneThread<OnceCell<System>> = OneThread(OnceCell::new());
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn system() -> &'static System {
    SYSTEM.0.get().expect("pinnace-runtime works only inside a guest")
}

/// How often the heap has been asked for memory.
pub fn allocations() -> u64 {
    ALLOCATIONS.load(Relaxed)
}

/// The waker of task number `id`.
#[inline]
pub fn waker(id: usize) -> Waker {
    static TABLE: RawWakerVTable =
        RawWakerVTable::new(|id| RawWaker::new(id, &TABLE), wake, wake, |_| {});
    fn wake(id: *const ()) {
        system().executor.wake(id.addr());
    }
    // SAFETY: the data is a number that is never dereferenced, and there is one thread.
    unsafe { Waker::new(ptr::without_provenance(id), &TABLE) }
}

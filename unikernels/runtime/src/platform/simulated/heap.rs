//! Measures each simulated guest's heap. Guests allocate from the test's own heap, and a block is
//! charged to whichever is running.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use crate::platform::block_len;

/// The bytes that a guest has allocated. They can be below zero if it frees what another allocated.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub current: isize,
    pub peak: isize,
}

thread_local! {
    static RUNNING: Cell<Usage> = const { Cell::new(Usage { current: 0, peak: 0 }) };
}

/// The bytes that the running guest has allocated.
pub fn in_use() -> usize {
    RUNNING.get().current.try_into().unwrap_or(0)
}

/// Charges to `usage` all that `run` allocates and frees.
pub fn charge<T>(usage: &Cell<Usage>, run: impl FnOnce() -> T) -> T {
    let outer = RUNNING.replace(usage.get());
    let result = run();
    usage.set(RUNNING.replace(outer));
    result
}

/// Charges nobody for what `run` allocates and frees, such as frames on the wire.
pub fn uncharged<T>(run: impl FnOnce() -> T) -> T {
    charge(&Cell::default(), run)
}

fn add(change: isize) {
    RUNNING.with(|usage| {
        let current = usage.get().current + change;
        usage.set(Usage { current, peak: usage.get().peak.max(current) });
    });
}

struct Counting;

#[cfg_attr(not(feature = "guest"), global_allocator)]
static HEAP: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        add(block_len(layout.size()).cast_signed());
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        add(-block_len(layout.size()).cast_signed());
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

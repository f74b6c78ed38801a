//! The guest's global allocator.

use std::{
    alloc::{GlobalAlloc, Layout},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use talc::{TalcCell, source::Manual};

use crate::platform::{count_allocation, count_heap_use};

struct Heap(TalcCell<Manual>);

// SAFETY: a guest has one thread.
unsafe impl Sync for Heap {}

#[global_allocator]
static HEAP: Heap = Heap(TalcCell::new(Manual));
static RAN_OUT: AtomicBool = AtomicBool::new(false);

/// Gives the heap `len` more bytes.
///
/// # Safety
/// The memory stays mapped, and nothing else uses it.
pub unsafe fn add(start: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { HEAP.0.claim(start, len) };
}

/// Whether the last allocation failed.
pub fn ran_out() -> bool {
    RAN_OUT.load(Relaxed)
}

/// Counts a request for `len` bytes, which replace a block of `old_len` if there is one.
#[inline]
fn counted(block: *mut u8, len: usize, old_len: Option<usize>) -> *mut u8 {
    if !block.is_null() {
        count_heap_use(Some(len), old_len);
    }
    count_allocation();
    RAN_OUT.store(block.is_null(), Relaxed);
    block
}

// SAFETY: every call goes to talc unchanged.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        counted(unsafe { self.0.alloc(layout) }, layout.size(), None)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count_heap_use(None, Some(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        counted(unsafe { self.0.realloc(block, layout, len) }, len, Some(layout.size()))
    }
}

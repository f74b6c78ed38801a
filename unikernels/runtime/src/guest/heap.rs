//! The guest's global allocator.

use std::{
    alloc::{GlobalAlloc, Layout},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use talc::{TalcCell, source::Manual};

use crate::platform::count_allocation;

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

fn counted(block: *mut u8) -> *mut u8 {
    count_allocation();
    RAN_OUT.store(block.is_null(), Relaxed);
    block
}

// SAFETY: every call goes to talc unchanged.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        counted(unsafe { self.0.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        counted(unsafe { self.0.realloc(block, layout, len) })
    }
}

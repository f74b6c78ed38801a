//! The guest's global allocator.
//!
//! A heap can have much free memory and no piece of it that is large enough. So a guest with a memory
//! budget keeps a few blocks in reserve. An allocation that fails frees one and tries again, and the
//! budget then holds new work back until the reserve is whole.

use std::{
    alloc::{GlobalAlloc, Layout},
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed},
};

use talc::{TalcCell, source::Manual};

use super::{count_allocation, count_heap_use};

struct Heap(TalcCell<Manual>);

// SAFETY: a guest has one thread.
unsafe impl Sync for Heap {}

#[global_allocator]
static HEAP: Heap = Heap(TalcCell::new(Manual));
static RAN_OUT: AtomicBool = AtomicBool::new(false);

/// A block of the reserve, which holds the largest buffer that a request needs.
const RESERVE_BLOCK: Layout = Layout::new::<[u8; 48 << 10]>();
/// The blocks of the reserve. The first `RESERVE_COUNT` are allocated.
static RESERVE: [AtomicPtr<u8>; 6] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static RESERVE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Allocates what the reserve lacks. Returns whether it is whole.
#[inline]
pub fn refill_reserve() -> bool {
    while let Some(slot) = RESERVE.get(RESERVE_COUNT.load(Relaxed)) {
        // SAFETY: the layout is not empty.
        let block = unsafe { HEAP.0.alloc(RESERVE_BLOCK) };
        if block.is_null() {
            return false;
        }
        slot.store(block, Relaxed);
        RESERVE_COUNT.fetch_add(1, Relaxed);
    }
    true
}

/// Calls `allocate` for `len` bytes. If that fails, it frees a block of the reserve and calls it again.
#[inline]
fn with_reserve(len: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() || len > RESERVE_BLOCK.size() || RESERVE_COUNT.load(Relaxed) == 0 {
        return block;
    }
    let spare = RESERVE[RESERVE_COUNT.fetch_sub(1, Relaxed) - 1].load(Relaxed);
    // SAFETY: `refill_reserve` allocated it with this layout, and it has just left the reserve.
    unsafe { HEAP.0.dealloc(spare, RESERVE_BLOCK) };
    allocate()
}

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

// SAFETY: every call goes to talc with its arguments unchanged.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        counted(
            with_reserve(layout.size(), || unsafe { self.0.alloc(layout) }),
            layout.size(),
            None,
        )
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count_heap_use(None, Some(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on. A call that fails leaves the block as it was.
        let resize = || unsafe { self.0.realloc(block, layout, len) };
        counted(with_reserve(len, resize), len, Some(layout.size()))
    }
}

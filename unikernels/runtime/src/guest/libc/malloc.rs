//! `malloc` and its relatives, on the global allocator. `std` uses them for its own bookkeeping.
//!
//! `free` is not told a block's size, so each block has its layout stored just in front of it.

use std::{
    alloc::{self, Layout},
    ffi::c_int,
    ptr,
};

use super::errors::{EINVAL, ENOMEM};

/// The alignment that `malloc` promises. It is also room enough for a `Layout`.
const MIN_ALIGN: usize = 16;
const _: () = assert!(size_of::<Layout>() <= MIN_ALIGN);

/// Allocates `len` bytes after a header of `align` bytes, which ends with the layout of both.
fn allocate(len: usize, align: usize) -> Option<*mut u8> {
    let align = align.max(MIN_ALIGN);
    let layout = Layout::from_size_align(len.checked_add(align)?, align).ok()?;
    // SAFETY: the layout is not empty, and the header lies inside the allocation.
    unsafe {
        let block = ptr::NonNull::new(alloc::alloc(layout))?.add(align).as_ptr();
        block.cast::<Layout>().sub(1).write(layout);
        Some(block)
    }
}

#[unsafe(no_mangle)]
extern "C" fn pinnace_malloc(len: usize) -> *mut u8 {
    allocate(len, MIN_ALIGN).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn pinnace_calloc(count: usize, size: usize) -> *mut u8 {
    let len = count.saturating_mul(size);
    // SAFETY: the block has that many bytes.
    let zero = |block: &*mut u8| unsafe { block.write_bytes(0, len) };
    allocate(len, MIN_ALIGN).inspect(zero).unwrap_or_default()
}

/// # Safety
/// `result` is writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_posix_memalign(
    result: *mut *mut u8,
    align: usize,
    len: usize,
) -> c_int {
    if !align.is_power_of_two() {
        return EINVAL;
    }
    let Some(block) = allocate(len, align) else { return ENOMEM };
    // SAFETY: the caller's promise.
    unsafe { result.write(block) };
    0
}

/// # Safety
/// `block` is null, or came from one of these functions and has not been freed.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_realloc(block: *mut u8, len: usize) -> *mut u8 {
    let new = pinnace_malloc(len);
    if !new.is_null() && !block.is_null() {
        // SAFETY: the caller's promise, so the layout is in front of the block.
        unsafe {
            let layout = block.cast::<Layout>().sub(1).read();
            new.copy_from_nonoverlapping(block, len.min(layout.size() - layout.align()));
            pinnace_free(block);
        }
    }
    new
}

/// # Safety
/// `block` is null, or came from one of these functions and has not been freed.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_free(block: *mut u8) {
    if !block.is_null() {
        // SAFETY: the caller's promise, so the layout is in front of the block.
        unsafe {
            let layout = block.cast::<Layout>().sub(1).read();
            alloc::dealloc(block.sub(layout.align()), layout);
        }
    }
}

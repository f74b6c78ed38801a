//! Lowers the resident memory of a process that has finished setting up.

use std::{ptr, slice, time::Duration};

/// Gives the pages of freed memory back to the kernel, which the allocator would otherwise keep.
pub fn release_free_memory() {
    // SAFETY: it touches only memory that the allocator holds as free.
    unsafe { libc::malloc_trim(0) };
}

/// How long after a guest's start its host processes have finished setting up.
pub const RELEASE_SETUP_AFTER: Duration = Duration::from_millis(250);

/// Unmaps the pages of code and constants that this process has used so far. A process
/// that has finished setting up needs few of them again, and finds those in their files.
pub fn release_setup_pages() {
    extern "C" fn shed(object: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
        // SAFETY: the loader passes one object's description, with that many headers.
        let (base, headers) = unsafe {
            let libc::dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *object;
            (dlpi_addr, slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into()))
        };
        for it in headers.iter().filter(|it| it.p_type == libc::PT_LOAD) {
            let start = (base + it.p_vaddr).next_multiple_of(4096);
            let len = (base + it.p_vaddr + it.p_memsz).saturating_sub(start) & !4095;
            if it.p_flags & libc::PF_W == 0 {
                // SAFETY: these pages were never written, so they read the same afterwards.
                unsafe { libc::syscall(libc::SYS_madvise, start, len, libc::MADV_DONTNEED) };
            }
        }
        0
    }
    // SAFETY: `shed` has the signature that it calls, and ignores the null.
    unsafe { libc::dl_iterate_phdr(Some(shed), ptr::null_mut()) };
}

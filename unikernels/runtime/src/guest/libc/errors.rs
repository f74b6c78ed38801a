//! `errno`, its messages, and the stubs for everything that a guest cannot do.
//!
//! Both codes that the stubs use are `io::ErrorKind::Unsupported`. They differ so that each
//! can have a message that says what to use instead.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

pub const EBADF: c_int = 9;
pub const EAGAIN: c_int = 11;
pub const ENOMEM: c_int = 12;
pub const EINVAL: c_int = 22;
pub const ERANGE: c_int = 34;
pub const ENOSYS: c_int = 38;
pub const EOPNOTSUPP: c_int = 95;
pub const ETIMEDOUT: c_int = 110;

static ERRNO: AtomicI32 = AtomicI32::new(0);

/// Sets `errno`, and returns -1.
pub fn fail_with(code: c_int) -> isize {
    ERRNO.store(code, Relaxed);
    -1
}

#[unsafe(no_mangle)]
extern "C" fn pinnace_errno_location() -> *mut c_int {
    ERRNO.as_ptr()
}

fn message(code: c_int) -> &'static CStr {
    match code {
        ENOSYS => c"a Pinnace guest has no threads, files or processes; spawn a task, or put the data in the image",
        EOPNOTSUPP => c"a Pinnace guest has no std::net and no DNS; use the sockets in pinnace_service::net",
        EBADF => c"Bad file descriptor",
        EAGAIN => c"Resource temporarily unavailable",
        ENOMEM => c"Cannot allocate memory",
        EINVAL => c"Invalid argument",
        ETIMEDOUT => c"Timed out",
        _ => c"Unknown error",
    }
}

/// # Safety
/// `len` bytes at `buffer` are writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_strerror_r(code: c_int, buffer: *mut c_char, len: usize) -> c_int {
    let text = message(code).to_bytes_with_nul();
    if text.len() > len {
        return ERANGE;
    }
    // SAFETY: the caller's promise, and the text fits.
    unsafe { buffer.copy_from_nonoverlapping(text.as_ptr().cast(), text.len()) };
    0
}

/// The stub for a function that fails with -1 and `errno`.
#[unsafe(no_mangle)]
extern "C" fn pinnace_unsupported() -> isize {
    fail_with(ENOSYS)
}

/// The stub for a function that fails with a null pointer and `errno`.
#[unsafe(no_mangle)]
extern "C" fn pinnace_unsupported_pointer() -> *mut c_void {
    fail_with(ENOSYS);
    ptr::null_mut()
}

/// The stub for a function that returns its error code.
#[unsafe(no_mangle)]
extern "C" fn pinnace_unsupported_code() -> c_int {
    ENOSYS
}

/// The stub for a function of the kernel's sockets.
#[unsafe(no_mangle)]
extern "C" fn pinnace_unsupported_socket() -> isize {
    fail_with(EOPNOTSUPP)
}

#[unsafe(no_mangle)]
extern "C" fn pinnace_getaddrinfo() -> c_int {
    /// The code that says to look at `errno`.
    const EAI_SYSTEM: c_int = -11;
    fail_with(EOPNOTSUPP);
    EAI_SYSTEM
}

#[unsafe(no_mangle)]
extern "C" fn pinnace_gai_strerror() -> *const c_char {
    message(EOPNOTSUPP).as_ptr()
}

/// The stub for a function that has nothing to do, or whose answer is "no" or "none".
#[unsafe(no_mangle)]
extern "C" fn pinnace_zero() -> usize {
    0
}

/// The stub for the ID of the only process or thread.
#[unsafe(no_mangle)]
extern "C" fn pinnace_one() -> usize {
    1
}

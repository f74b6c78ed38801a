//! The functions of a C library that `std` and ordinary crates call, written on the runtime.
//!
//! A function `pinnace_NAME` here is the C library's `NAME`. `pinnace-libc.ld` gives it that name, and
//! points every function that a guest cannot have at one of the stubs in [`errors`]. The compiler
//! thus never sees a definition of `malloc` or `strlen`, which it might turn into a call to itself.

pub mod environment;
mod errors;
mod malloc;
mod math;
mod thread;
mod time;

use std::{
    ffi::{CStr, c_char, c_int, c_long, c_void},
    ptr, slice,
};

use self::errors::{EBADF, ENOSYS, fail_with};
use crate::platform::heap;
use crate::{
    platform,
    system::{system, try_system},
};

/// No version at all makes `std` keep to the oldest functions.
#[unsafe(no_mangle)]
extern "C" fn pinnace_libc_version() -> *const c_char {
    c"".as_ptr()
}

/// Walks no stack frames, since an image has no unwind tables. The optimiser sees this body, and
/// so leaves out the 170 KB of code with which `std` would name the frames.
#[unsafe(no_mangle)]
extern "C" fn _Unwind_Backtrace(_visit: *const c_void, _state: *mut c_void) -> c_int {
    const END_OF_STACK: c_int = 5;
    END_OF_STACK
}

/// Calls the static constructors that crates have registered, with no arguments or environment.
pub fn run_constructors() {
    type Constructor = unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);
    unsafe extern "C" {
        static pinnace_constructors: [Constructor; 0];
        static pinnace_constructors_end: [Constructor; 0];
    }
    let mut next = (&raw const pinnace_constructors).cast::<Constructor>();
    // The lists must outlive the call, since `std` may keep them.
    let empty = const { &[ptr::null::<c_char>()] }.as_ptr();
    // The compiler must not assume that two symbols have different addresses.
    while std::hint::black_box(next) < (&raw const pinnace_constructors_end).cast() {
        // SAFETY: the linker script puts the `.init_array` sections between the two symbols.
        unsafe {
            next.read_volatile()(0, empty, empty);
            next = next.wrapping_add(1);
        }
    }
}

/// # Safety
/// `len` bytes at `bytes` are readable.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_write(descriptor: c_int, bytes: *const u8, len: usize) -> isize {
    if !matches!(descriptor, 1 | 2) {
        return fail_with(EBADF);
    } else if let Some(system) = try_system().filter(|_| len > 0) {
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts(bytes, len) };
        // When memory runs out, `std` advises this variable, which does nothing in a guest.
        if !(heap::ran_out() && bytes.starts_with(b"note: run with `RUST_BACKTRACE")) {
            system.console.write(bytes);
        }
    }
    len.cast_signed()
}

#[repr(C)]
struct IoVector {
    bytes: *const u8,
    len: usize,
}

/// # Safety
/// `vectors` points to `count` ranges of readable bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_writev(
    descriptor: c_int,
    vectors: *const IoVector,
    count: c_int,
) -> isize {
    let mut written = 0;
    for index in 0..usize::try_from(count).unwrap_or(0) {
        // SAFETY: the caller's promise.
        match unsafe {
            pinnace_write(descriptor, (*vectors.add(index)).bytes, (*vectors.add(index)).len)
        } {
            -1 => return -1,
            len => written += len,
        }
    }
    written
}

/// Standard input is empty, and there is no other descriptor.
#[unsafe(no_mangle)]
extern "C" fn pinnace_read(descriptor: c_int) -> isize {
    if descriptor == 0 { 0 } else { fail_with(EBADF) }
}

/// # Safety
/// `len` bytes at `bytes` are writable. They need not be initialised.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_getrandom(bytes: *mut u8, len: usize) -> isize {
    if len > 0 {
        // SAFETY: the caller's promise, and the bytes are initialised before they are borrowed.
        let bytes = unsafe {
            bytes.write_bytes(0, len);
            slice::from_raw_parts_mut(bytes, len)
        };
        system().random.borrow_mut().fill(bytes);
    }
    len.cast_signed()
}

/// The `getrandom` crate looks up the function of that name, and nothing else can be found.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_dlsym(_library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: the caller's promise.
    let found = unsafe { CStr::from_ptr(name) } == c"getrandom";
    if found { pinnace_getrandom as *const c_void } else { ptr::null() }
}

/// The system calls that crates make by number. None of them reaches the host.
///
/// # Safety
/// The arguments are valid for that system call.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
) -> isize {
    const GETTID: c_long = 186;
    const FUTEX: c_long = 202;
    const GETRANDOM: c_long = 318;
    let (pointer, timeout) =
        (ptr::with_exposed_provenance_mut::<u8>(a), ptr::with_exposed_provenance(d));
    match number {
        GETTID => 1,
        // SAFETY: the caller's promise.
        FUTEX => unsafe { thread::futex(pointer.cast(), b, c, timeout) },
        // SAFETY: the caller's promise.
        GETRANDOM => unsafe { pinnace_getrandom(pointer, b) },
        _ => fail_with(ENOSYS),
    }
}

#[unsafe(no_mangle)]
extern "C" fn pinnace_sysconf(name: c_int) -> isize {
    const PAGE_SIZE: c_int = 30;
    const PROCESSORS: c_int = 83;
    const PROCESSORS_ONLINE: c_int = 84;
    match name {
        PAGE_SIZE => 4096,
        PROCESSORS | PROCESSORS_ONLINE => 1,
        _ => fail_with(ENOSYS),
    }
}

/// `std::process::exit` has flushed standard output already.
#[unsafe(no_mangle)]
extern "C" fn pinnace_exit(status: c_int) -> ! {
    try_system().inspect(|system| system.reset_connections());
    try_system().inspect(|system| system.console.finish_line());
    platform::exit(status.to_le_bytes()[0])
}

#[unsafe(no_mangle)]
extern "C" fn pinnace_abort() -> ! {
    if heap::ran_out() {
        super::fail(format_args!("the guest ran out of memory; give it more, as with --mem"))
    }
    super::fail(format_args!("the guest aborted"))
}

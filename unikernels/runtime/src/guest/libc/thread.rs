//! What locks and `std::thread::current` need where there is one thread.

use std::{
    ffi::{c_int, c_uint, c_void},
    ptr,
    sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use super::{
    errors::{EAGAIN, EINVAL, ENOSYS, ETIMEDOUT, fail_with},
    time::{self, Timespec},
};

/// No other thread can end a wait, so one with a timeout runs out, and one without is a deadlock.
///
/// # Safety
/// For a wait, `word` is readable, and `timeout` is readable or null.
pub unsafe fn futex(
    word: *const u32,
    operation: usize,
    expected: usize,
    timeout: *const Timespec,
) -> isize {
    const COMMAND: usize = 0x7f;
    const ON_REALTIME_CLOCK: usize = 0x100;
    const WAIT: usize = 0;
    const WAKE: usize = 1;
    const WAIT_UNTIL: usize = 9;
    let start = match operation & COMMAND {
        WAKE => return 0,
        WAIT => None,
        WAIT_UNTIL if operation & ON_REALTIME_CLOCK != 0 => time::read(time::REALTIME),
        WAIT_UNTIL => time::read(time::MONOTONIC),
        _ => return fail_with(ENOSYS),
    };
    // SAFETY: the caller's promise.
    let (value, timeout) = unsafe { (word.read(), timeout.as_ref()) };
    // The caller passed 32 bits, and the rest of the register is undefined.
    if value as usize != expected & u32::MAX as usize {
        return fail_with(EAGAIN);
    }
    let timeout = timeout.map(|&it| Duration::from(it).saturating_sub(start.unwrap_or_default()));
    if let Some(wake) = crate::system::try_system().and_then(|it| it.wait_interceptor.take()) {
        wake(timeout);
        return 0;
    }
    let Some(timeout) = timeout else {
        crate::guest::fail(format_args!(
            "the guest is deadlocked: its only thread blocks on a lock or a channel; \
             release a lock before each await, and use async channels"
        ))
    };
    time::block(timeout);
    fail_with(ETIMEDOUT)
}

/// The value of each thread-specific key. The thread never ends, so no destructor is called.
static VALUES: [AtomicPtr<c_void>; 32] = [const { AtomicPtr::new(ptr::null_mut()) }; 32];

/// # Safety
/// `result` is writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_pthread_key_create(result: *mut c_uint) -> c_int {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let key = NEXT.load(Relaxed);
    if key as usize == VALUES.len() {
        return EAGAIN;
    }
    NEXT.store(key + 1, Relaxed);
    // SAFETY: the caller's promise.
    unsafe { result.write(key) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn pinnace_pthread_setspecific(key: c_uint, value: *mut c_void) -> c_int {
    VALUES.get(key as usize).map(|slot| slot.store(value, Relaxed)).map_or(EINVAL, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn pinnace_pthread_getspecific(key: c_uint) -> *mut c_void {
    VALUES.get(key as usize).map_or(ptr::null_mut(), |slot| slot.load(Relaxed))
}

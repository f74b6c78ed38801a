//! The clocks behind `std::time`, and `std::thread::sleep`.

use std::{ffi::c_int, time::Duration};

use pinnace_time::Instant;

use super::errors::{EINVAL, fail_with};
use crate::system::system;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Timespec {
    seconds: u64,
    nanoseconds: u64,
}

impl From<Timespec> for Duration {
    fn from(time: Timespec) -> Self {
        Self::from_secs(time.seconds).saturating_add(Self::from_nanos(time.nanoseconds))
    }
}

pub const REALTIME: c_int = 0;
pub const MONOTONIC: c_int = 1;

/// The time on a clock, or `None` if the guest has no such clock.
pub fn read(clock: c_int) -> Option<Duration> {
    const MONOTONIC_RAW: c_int = 4;
    const REALTIME_COARSE: c_int = 5;
    const MONOTONIC_COARSE: c_int = 6;
    const BOOTTIME: c_int = 7;
    let system = system();
    match clock {
        REALTIME | REALTIME_COARSE => Some(system.unix_time(system.platform.now())),
        MONOTONIC | MONOTONIC_RAW | MONOTONIC_COARSE | BOOTTIME => {
            Some(system.platform.now().since(Instant::default()))
        }
        _ => None,
    }
}

/// Stops the whole guest, its network included, for `duration`.
pub fn block(duration: Duration) {
    let platform = system().platform;
    let deadline = platform.now() + duration;
    while let Some(now) = Some(platform.now()).filter(|&now| now < deadline) {
        platform.sleep(now, deadline);
    }
    // Timers are set from this time, and so is the event loop's next sleep.
    system().now.set(platform.now());
}

/// # Safety
/// `result` is writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_clock_gettime(clock: c_int, result: *mut Timespec) -> isize {
    let Some(time) = read(clock) else { return fail_with(EINVAL) };
    let time = Timespec { seconds: time.as_secs(), nanoseconds: time.subsec_nanos().into() };
    // SAFETY: the caller's promise.
    unsafe { result.write(time) };
    0
}

/// # Safety
/// `duration` is readable.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_nanosleep(duration: *const Timespec) -> c_int {
    // SAFETY: the caller's promise.
    block(unsafe { duration.read() }.into());
    0
}

/// # Safety
/// `time` is readable.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_clock_nanosleep(
    clock: c_int,
    flags: c_int,
    time: *const Timespec,
) -> c_int {
    const ABSOLUTE: c_int = 1;
    let Some(now) = read(clock) else { return EINVAL };
    // SAFETY: the caller's promise.
    let time = Duration::from(unsafe { time.read() });
    block(if flags & ABSOLUTE == 0 { time } else { time.saturating_sub(now) });
    0
}

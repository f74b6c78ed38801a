//! The platform of a guest that is a Linux process: four system calls.

use std::{arch::asm, ptr, time::Duration};

use pinnace_time::Instant;

const WRITE: usize = 1;
const CLOCK_GETTIME: usize = 228;
const EXIT_GROUP: usize = 231;
const EPOLL_PWAIT2: usize = 441;
const CLOCK_REALTIME: usize = 0;
const CLOCK_MONOTONIC: usize = 1;

/// Seconds and nanoseconds.
type Timespec = [u64; 2];

/// Makes a system call, and ignores its result: on a guest's own descriptors these calls can only
/// be interrupted, and every caller polls its state again afterwards.
///
/// # Safety
/// Each argument that the call takes as an address must be valid for what it does there.
#[inline]
unsafe fn syscall(number: usize, [a, b, c, d]: [usize; 4]) {
    // SAFETY: the kernel changes only the registers named here, and the caller's memory.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number => _,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") 0usize, in("r9") 0usize,
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
}

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: it takes no address.
        unsafe { syscall(EXIT_GROUP, [status.into(), 0, 0, 0]) };
    }
}

#[inline]
fn clock(id: usize) -> Duration {
    let mut time = Timespec::default();
    // SAFETY: it writes one timespec.
    unsafe { syscall(CLOCK_GETTIME, [id, (&raw mut time).expose_provenance(), 0, 0]) };
    Duration::new(time[0], u32::try_from(time[1]).unwrap_or(0))
}

/// Rings a doorbell, by writing to its eventfd.
pub fn ring(descriptor: u32) {
    static ONE: u64 = 1;
    // SAFETY: it reads eight bytes.
    unsafe { syscall(WRITE, [descriptor as usize, (&raw const ONE).expose_provenance(), 8, 0]) };
}

#[inline]
pub fn now() -> Instant {
    Instant::default() + clock(CLOCK_MONOTONIC)
}

pub fn unix_time() -> Duration {
    clock(CLOCK_REALTIME)
}

pub fn sleep(epoll: u32, now: Instant, deadline: Instant) {
    let timeout = deadline.since(now);
    let timeout: Timespec = [timeout.as_secs(), timeout.subsec_nanos().into()];
    let limit = if deadline == Instant::NEVER { ptr::null() } else { &raw const timeout };
    let mut event = [0u32; 3];
    let event = (&raw mut event).expose_provenance();
    // SAFETY: it writes one 12-byte event, and reads one timespec or none.
    unsafe { syscall(EPOLL_PWAIT2, [epoll as usize, event, 1, limit.expose_provenance()]) };
}

//! I/O ports, and the time-stamp counter. Ring 3 may use both in a KVM guest and on bare metal.
//!
//! Only the platform can call these, and it names no port that makes a device write to memory, apart
//! from those of a legacy virtio device, which it gives only to that device's driver.

use std::arch::asm;

pub fn read8(port: u16) -> u8 {
    let value;
    // SAFETY: the platform names no port that lets a device write to Rust's memory.
    unsafe { asm!("in al, dx", in("dx") port, out("al") value, options(nostack, preserves_flags)) };
    value
}

pub fn write8(port: u16, value: u8) {
    // SAFETY: the platform names no port that lets a device write to Rust's memory.
    unsafe { asm!("out dx, al", in("dx") port, in("al") value, options(nostack, preserves_flags)) };
}

pub fn read16(port: u16) -> u16 {
    let value;
    // SAFETY: the platform names no port that lets a device write to Rust's memory.
    unsafe { asm!("in ax, dx", in("dx") port, out("ax") value, options(nostack, preserves_flags)) };
    value
}

pub fn write16(port: u16, value: u16) {
    // SAFETY: the platform names no port that lets a device write to Rust's memory.
    unsafe { asm!("out dx, ax", in("dx") port, in("ax") value, options(nostack, preserves_flags)) };
}

pub fn read32(port: u16) -> u32 {
    let value;
    // SAFETY: the platform names no port that lets a device write to Rust's memory.
    unsafe {
        asm!("in eax, dx", in("dx") port, out("eax") value, options(nostack, preserves_flags))
    };
    value
}

#[inline]
pub fn write32(port: u16, value: u32) {
    // SAFETY: the platform names no port that lets a device write to Rust's memory.
    unsafe {
        asm!("out dx, eax", in("dx") port, in("eax") value, options(nostack, preserves_flags))
    };
}

#[inline]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Converts the `ticks` of a counter that runs at `khz` to a duration.
#[inline]
pub fn ticks_to_duration(ticks: u64, khz: u64) -> std::time::Duration {
    let khz = khz.max(1);
    std::time::Duration::from_millis(ticks / khz)
        + std::time::Duration::from_nanos(ticks % khz * 1_000_000 / khz)
}

//! The launcher's machine code, and the addresses that are built into it.

use std::slice;

use pinnace_image::PAGE;

/// The launcher lies above any image and below all that the plan places.
pub const CODE: u64 = 1 << 44;
pub const HANDLER_OFFSET: u64 = 256;
pub const CODE_LEN: usize = 512;
pub const SCRIPT: u64 = CODE + PAGE;
/// What the script's calls point to.
pub const DATA: u64 = SCRIPT + 4 * PAGE;
/// The longest filter takes eight pages.
pub const END: u64 = DATA + 9 * PAGE;
pub const REPORT: u64 = END + PAGE;

std::arch::global_asm!(
    include_str!("launcher.s"),
    script = const SCRIPT,
    report = const REPORT,
    handler = const HANDLER_OFFSET,
    len = const CODE_LEN,
);

/// The launcher's machine code.
pub fn code() -> &'static [u8] {
    unsafe extern "C" {
        static pinnace_launcher: u8;
    }
    // SAFETY: the assembly pads itself to this many read-only bytes.
    unsafe { slice::from_raw_parts(&raw const pinnace_launcher, CODE_LEN) }
}

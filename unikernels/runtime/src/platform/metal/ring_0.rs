//! The calls into `boot.s`, for what ring 3 may not do itself.

const HALT: u64 = 0;
const READ_MSR: u64 = 1;
const WRITE_MSR: u64 = 2;
const TRIPLE_FAULT: u64 = 3;

unsafe extern "C" {
    /// Traps into ring 0. Any `call` but those above is the address of page tables to load.
    fn pinnace_call(call: u64, msr: u32, value: u64) -> u32;
}

/// Waits for an interrupt.
pub fn halt() {
    // SAFETY: it changes no memory.
    unsafe { pinnace_call(HALT, 0, 0) };
}

/// Reads the low half of a model-specific register.
pub fn read_msr(msr: u32) -> u32 {
    // SAFETY: it changes no memory. An MSR that does not exist is a fault, which is reported.
    unsafe { pinnace_call(READ_MSR, msr, 0) }
}

/// Writes a model-specific register.
///
/// # Safety
/// Whatever the write makes the processor or the hypervisor do to memory is sound.
pub unsafe fn write_msr(msr: u32, value: u64) {
    // SAFETY: the caller's promise.
    unsafe { pinnace_call(WRITE_MSR, msr, value) };
}

/// Resets the processor.
pub fn triple_fault() {
    // SAFETY: nothing runs afterwards.
    unsafe { pinnace_call(TRIPLE_FAULT, 0, 0) };
}

/// Switches to the page tables at `root`.
///
/// # Safety
/// They map all that is in use where it is now.
pub unsafe fn load_tables(root: u64) {
    // SAFETY: the caller's promise.
    unsafe { pinnace_call(root, 0, 0) };
}

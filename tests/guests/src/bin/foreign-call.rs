//! Uses the 32-bit entry, where the numbers mean other calls.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    // SAFETY: `getpid` takes no address.
    unsafe { core::arch::asm!("int 0x80", inout("eax") 20 => _, clobber_abi("C")) };
    Err("it was allowed")
}

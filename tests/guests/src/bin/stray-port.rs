//! Writes to a port that the ABI does not have.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    // SAFETY: it touches no memory.
    unsafe { core::arch::asm!("out 0x80, al", in("al") 0u8) };
    Err("it was allowed")
}

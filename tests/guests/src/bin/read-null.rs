//! Reads address zero.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    // SAFETY: none. The read must fault.
    unsafe { core::arch::asm!("mov rax, [0]", out("rax") _) };
    Err("it was allowed")
}

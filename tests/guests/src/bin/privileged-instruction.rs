//! Does what only ring 0 may.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    // SAFETY: it only reads a register, and must fault.
    unsafe { core::arch::asm!("mov rax, cr3", out("rax") _) };
    Err("it was allowed")
}

//! Makes an allowed call on a descriptor that it was not given.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    // SAFETY: `write` reads the eight bytes.
    unsafe {
        core::arch::asm!("syscall", inout("rax") 1 => _, in("rdi") 1, in("rsi") b"escaped\n", in("rdx") 8, out("rcx") _, out("r11") _);
    }
    Err("it was allowed")
}

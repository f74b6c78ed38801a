//! Asks for a socket.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    // SAFETY: `socket` takes no address.
    unsafe {
        core::arch::asm!("syscall", inout("rax") 41 => _, in("rdi") 2, in("rsi") 1, in("rdx") 0, out("rcx") _, out("r11") _);
    }
    Err("it was allowed")
}

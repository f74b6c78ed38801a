//! Jumps into its heap.

#![no_std]
#![no_main]

extern crate alloc;

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    let code = core::hint::black_box(alloc::vec![0xc3u8]);
    // SAFETY: the byte is a `ret`, and fetching it must fault.
    unsafe { core::arch::asm!("call {}", in(reg) code.as_ptr(), clobber_abi("C")) };
    Err("it was allowed")
}

//! Writes to its own code.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    let code = pinnace_runtime::is_draining as fn() -> bool as *mut u8;
    // SAFETY: none. The write must fault.
    unsafe { code.write_volatile(0xc3) };
    Err("it was allowed")
}

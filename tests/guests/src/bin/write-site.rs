//! Writes to its site.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    // SAFETY: none. The write must fault.
    unsafe { pinnace_runtime::archive().as_ptr().cast_mut().write_volatile(0) };
    Err("it was allowed")
}

//! Never finishes, and never waits.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    pinnace_runtime::println!("spinning");
    loop {
        core::hint::spin_loop();
    }
}

//! Panics, with text that would steer a terminal.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    panic!("the answer was {}\x1b[2J", core::hint::black_box(41));
}

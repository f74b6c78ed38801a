//! Recurses in small steps, and says how many KiB deep it has come.

#![no_std]
#![no_main]

use core::hint::black_box;

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    let top = 0u8;
    descend((&raw const top).addr());
    Err("it was allowed")
}

fn descend(top: usize) {
    let frame = [0u8; 4096];
    let depth = (top - black_box(&frame).as_ptr().addr()) >> 10;
    pinnace_runtime::println!("took {depth} KiB");
    if depth < 1024 {
        descend(top);
    }
    black_box(&frame);
}

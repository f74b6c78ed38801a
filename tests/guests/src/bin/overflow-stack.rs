//! Recurses without end.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    descend(&[0; 100_000]);
    Err("it was allowed")
}

/// Each frame is larger than a page, so that a guard of one page could be stepped over.
fn descend(above: &[u8; 100_000]) {
    let frame = core::hint::black_box(*above);
    if frame[0] == 0 {
        descend(&frame);
    }
    core::hint::black_box(&frame);
}

//! Publishes an impossible index in its network ring.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    pinnace_test_guests::corrupt(|boot| boot.network);
    pinnace_runtime::time::sleep(core::time::Duration::from_secs(20)).await;
    Err("it was allowed")
}

//! Publishes an impossible index in its console ring.

#![no_std]
#![no_main]

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    pinnace_test_guests::corrupt(|boot| boot.console)
}

//! One process of a crowd or of an upstream. `pinnace_e2e::crowd` starts it.

fn main() {
    pinnace_e2e::crowd::worker_main();
}

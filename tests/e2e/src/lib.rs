//! What the end-to-end suites and the benchmark share. `tests/run` builds what they run.
//!
//! Every [`Bed`] moves its thread into a new network namespace, which the thread's
//! sockets and children then use, so tests run side by side and touch no real interface.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod authority;
mod backend;
mod bed;
mod client;
pub mod crowd;
pub mod lab;
mod process;
pub mod route;
pub mod solo5;
pub mod switch;

use std::{
    env,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

pub use authority::P256;
pub use backend::Backend;
pub use bed::{Bed, GUEST, GUEST_MAC, HOST, TAP, noise};
pub use client::{Client, Reply};
pub use process::{Ended, Process, cpu_seconds, resident_mib, status_field};

/// How long anything may take before a test gives up. No test passes for being quick.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Something that `tests/run` built, by its path in the target folder.
pub fn built(path: &str) -> PathBuf {
    let target = env::var_os("PINNACE_TARGET").expect("run this through tests/run or tests/bench");
    PathBuf::from(target).join(path)
}

/// The mode that `pinnace run` gets where a test names none.
pub fn mode() -> String {
    env::var("PINNACE_MODE").unwrap_or_else(|_| "process".into())
}

/// Tries until `attempt` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

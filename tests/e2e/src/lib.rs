//! Helpers for the end-to-end suites and the benchmark. `tests/run` builds the programs they run.
//!
//! A test first makes a [`Testbed`]: a temporary folder and a new network namespace, which the
//! thread's sockets and children then use. So tests run in parallel and touch no real interface.
//! It then starts `pinnace` as a [`Process`], and talks to it with curl or a [`Client`].
//! A test waits for a state with [`eventually`] or [`Process::wait_for`], never for a fixed time.
//!
//! ```no_run
//! use pinnace_e2e::{GUEST, TAP_FLAGS, Testbed};
//!
//! let bed = Testbed::new();
//! let server = bed.serve(&format!("site {TAP_FLAGS}"));
//! assert_eq!(bed.curl(GUEST).status_and_text(), (200, "home\n"));
//! server.stop().assert(0, &[]);
//! ```
//!
//! Larger topologies join several testbeds: [`switch`] has a host and a remote machine, [`routed`]
//! a client behind a lossy link, and [`lab`] emulated machines with a model of the 82599.
//! [`crowd`] has thousands of clients at once.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

pub mod acme;
mod backend;
mod certificates;
mod client;
pub mod crowd;
pub mod lab;
mod process;
pub mod routed;
pub mod solo5;
mod stepping;
pub mod switch;
mod testbed;
pub mod traffic;
pub mod workloads;

use std::{
    env,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

pub use backend::{Backend, OVMF};
pub use certificates::P256;
pub use client::{Client, Response};
pub use process::{
    Output, Process, assert_idle, cpu_seconds, raise_descriptor_limit, resident_mib, status_field,
    wait_until_blocked,
};
pub use testbed::{GUEST, GUEST_MAC, HOST, TAP_FLAGS, Testbed, random_bytes};

/// How long anything may take before a test gives up. No test passes for being quick.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// The full path of a file in cargo's target folder, such as a program that `tests/run` built.
pub fn target_path(path: &str) -> PathBuf {
    let target = env::var_os("PINNACE_TARGET").expect("run this through tests/run or tests/bench");
    PathBuf::from(target).join(path)
}

/// The `--mode` that `pinnace run` gets when a test names none.
pub fn mode() -> String {
    env::var("PINNACE_MODE").unwrap_or_else(|_| "process".into())
}

/// Calls `attempt` until it returns a value, and panics after [`TIMEOUT`].
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

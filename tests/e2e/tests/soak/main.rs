//! Long runs of mixed load. Each has four phases, and `PINNACE_SOAK` is the length of one, in seconds.

#![cfg(test)]

mod crowds;
mod faults;
mod renewals;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

/// The most that all processes together may grow in a phase, once they have warmed up.
const MAX_GROWTH_MIB: f64 = 2.0;

/// Tells the clients to stop, on a panic too.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn phase() -> Duration {
    Duration::from_secs(env::var("PINNACE_SOAK").map_or(30, |it| it.parse().unwrap()))
}

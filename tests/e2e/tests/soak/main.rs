//! Long runs of mixed load. Each has four phases, and `PINNACE_SOAK` is the length of one, in seconds.

#![cfg(test)]

mod crowds;
mod faults;

use std::{env, time::Duration};

fn phase() -> Duration {
    Duration::from_secs(env::var("PINNACE_SOAK").map_or(30, |it| it.parse().unwrap()))
}

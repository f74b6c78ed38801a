//! Time for code that does not read a clock itself.
//!
//! The caller passes the current [`Instant`] into each call, so the same code runs on a real clock
//! and in a simulation. [`Timers`] is the deadline queue that the network stack and the executor
//! both use: [`set`](Timers::set) timers, sleep until [`next`](Timers::next), and then
//! [`pop`](Timers::pop) until none is due.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod instant;
mod rate_limit;
mod timers;

pub use instant::Instant;
pub use rate_limit::RateLimiter;
pub use timers::Timers;

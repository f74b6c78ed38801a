//! The platform of a guest in a simulation: a virtual clock, and an exit that ends that guest alone.

pub mod heap;

use std::{cell::Cell, panic, rc::Rc, time::Duration};

use pinnace_time::Instant;

use super::{Backend, Platform};

/// The time of day at which every simulation starts: 2030-01-01 00:00:00 UTC.
pub const START_TIME: Duration = Duration::from_secs(1_893_456_000);

/// A virtual clock. Its clones show the same time.
#[derive(Clone, Default)]
pub struct Clock(Rc<Cell<Instant>>);

impl Clock {
    pub fn now(&self) -> Instant {
        self.0.get()
    }

    pub fn unix_time(&self) -> Duration {
        START_TIME + self.now().since(Instant::default())
    }

    pub fn advance_to(&self, time: Instant) {
        self.0.set(self.now().max(time));
    }
}

pub fn open(clock: Clock, site: &'static [u8], heap_len: usize) -> Platform {
    Platform { site, heap_len, boot: None, backend: Backend::Simulated(clock) }
}

/// What [`exit`] unwinds with, for the simulation to catch.
pub struct Exit(pub u8);

pub fn exit(status: u8) -> ! {
    panic::resume_unwind(Box::new(Exit(status)))
}

//! The platform of a KVM guest: I/O ports to ring a doorbell, wait and exit, and a clock page.

use std::{cell::Cell, ptr, time::Duration};

use pinnace_abi::{BootInfo, ClockPage, PORT_EXIT, PORT_WAIT, WAIT_FOREVER};
use pinnace_time::Instant;

use super::port;

/// How often a guest that never sleeps has the clock page renewed, so that its clock cannot drift.
const RESYNC_INTERVAL: Duration = Duration::from_secs(1);

pub fn exit(status: u8) -> ! {
    loop {
        port::write32(PORT_EXIT, status.into());
    }
}

pub struct Kvm {
    page: *const ClockPage,
    /// The time-stamp counter when the clock page was last written.
    written_at: Cell<u64>,
    /// The latest time that `now` has returned, which keeps the clock monotonic.
    latest: Cell<Instant>,
}

impl Kvm {
    /// # Safety
    /// `boot` is what the monitor passed.
    pub unsafe fn new(boot: &BootInfo) -> Self {
        let page = ptr::with_exposed_provenance(super::address(boot.clock));
        Self { page, written_at: Cell::new(port::ticks()), latest: Cell::default() }
    }

    /// Returns the clock page, and the time since it was written.
    #[inline]
    fn read(&self) -> (ClockPage, Duration) {
        // SAFETY: the page is mapped permanently, and is written only while the guest is stopped.
        let page = unsafe { self.page.read_volatile() };
        (
            page,
            port::ticks_to_duration(
                port::ticks().saturating_sub(self.written_at.get()),
                page.tsc_khz,
            ),
        )
    }

    #[inline]
    pub fn now(&self) -> Instant {
        let (page, age) = self.read();
        if age > RESYNC_INTERVAL {
            self.wait(0);
        }
        self.latest.set(self.latest.get().max(Instant::from_micros(page.monotonic_micros) + age));
        self.latest.get()
    }

    pub fn unix_time(&self) -> Duration {
        let (page, age) = self.read();
        Duration::from_micros(page.unix_micros) + age
    }

    pub fn sleep(&self, now: Instant, deadline: Instant) {
        let micros = u32::try_from(deadline.since(now).as_micros()).unwrap_or(WAIT_FOREVER - 1);
        self.wait(if deadline == Instant::NEVER { WAIT_FOREVER } else { micros });
    }

    fn wait(&self, micros: u32) {
        port::write32(PORT_WAIT, micros);
        self.written_at.set(port::ticks());
    }
}

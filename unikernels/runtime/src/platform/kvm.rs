//! The platform of a KVM guest: three kinds of port, and a page that tells the time.

use std::{cell::Cell, ptr, time::Duration};

use pinnace_abi::{BootInfo, ClockPage, PORT_EXIT, PORT_WAIT, WAIT_FOREVER};
use pinnace_time::Instant;

use super::port;

/// A guest that never sleeps asks for the time this often, so that its clock cannot drift.
const RESYNC: Duration = Duration::from_secs(1);

pub fn exit(status: u8) -> ! {
    loop {
        port::write32(PORT_EXIT, status.into());
    }
}

pub struct Kvm {
    page: *const ClockPage,
    /// The counter when the page was last written.
    written_at: Cell<u64>,
    latest: Cell<Instant>,
}

impl Kvm {
    /// # Safety
    /// `boot` is what the monitor passed.
    pub unsafe fn new(boot: &BootInfo) -> Self {
        let page = ptr::with_exposed_provenance(super::address(boot.clock));
        Self { page, written_at: Cell::new(port::ticks()), latest: Cell::default() }
    }

    /// The page, and its age.
    #[inline]
    fn read(&self) -> (ClockPage, Duration) {
        // SAFETY: the page is mapped for good, and is written only while the guest is stopped.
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
        if age > RESYNC {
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

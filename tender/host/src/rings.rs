//! The shared-memory rings between a guest and the host.

use pinnace_linux::{Bell, SharedRing, Waiter};
use pinnace_ring::Capacity;

pub const NETWORK_RING: Capacity = Capacity::new(512 << 10).unwrap();
pub const CONSOLE_RING: Capacity = Capacity::new(256 << 10).unwrap();
pub const CONTROL_RING: Capacity = Capacity::new(64 << 10).unwrap();

/// A channel's memory, and the doorbell of the host's end.
pub struct RingDevice {
    pub ring: SharedRing,
    pub bell: Bell,
    /// The I/O port by which a KVM guest rings it.
    pub number: u16,
}

pub struct GuestRings {
    pub control: RingDevice,
    pub console: RingDevice,
    /// A guest has this or cards.
    pub network: Option<RingDevice>,
    /// What the guest sleeps on.
    pub wait: Waiter,
}

impl GuestRings {
    pub fn ports(&self) -> impl Iterator<Item = &RingDevice> {
        [&self.control, &self.console].into_iter().chain(&self.network)
    }
}

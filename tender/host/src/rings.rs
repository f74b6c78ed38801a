//! The shared-memory rings between a guest and the host.

use pinnace_linux::{Bell, SharedRing, Waiter};
use pinnace_ring::Capacity;

pub const NETWORK_RING: Capacity = Capacity::new(512 << 10).unwrap();
pub const CONNECTOR_RING: Capacity = Capacity::new(512 << 10).unwrap();
pub const CONSOLE_RING: Capacity = Capacity::new(256 << 10).unwrap();
pub const CONTROL_RING: Capacity = Capacity::new(64 << 10).unwrap();

/// One channel's shared memory, and the doorbell that wakes the host's end.
pub struct RingDevice {
    pub ring: SharedRing,
    pub bell: Bell,
    /// The I/O port through which a KVM guest rings the doorbell.
    pub io_port: u16,
}

/// All of a Pinnace guest's channels.
pub struct GuestRings {
    pub control: RingDevice,
    pub console: RingDevice,
    /// The network channel, unless the guest drives NICs.
    pub network: Option<RingDevice>,
    /// The channel to the connector, if the guest has a grant.
    pub connector: Option<RingDevice>,
    /// The epoll instance on which the guest sleeps.
    pub wait: Waiter,
}

impl GuestRings {
    pub fn iter(&self) -> impl Iterator<Item = &RingDevice> {
        [&self.control, &self.console].into_iter().chain(&self.network).chain(&self.connector)
    }
}

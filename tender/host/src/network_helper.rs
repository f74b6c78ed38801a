//! Chooses the helper that serves a guest's network ring.

use std::{io, mem};

use pinnace_linux::{Bell, Waiter};

use crate::{helper::Helper, network::OpenNetwork, pump, relay, rings::RingDevice, site::Site};

/// Starts the helper that serves the guest's network ring: an agent, a pump or a relay. The guest
/// sleeps on `wait`, and the doorbell `guest` wakes it.
pub fn start(
    opened: &mut OpenNetwork,
    is_standby: bool,
    site: &Site,
    device: &RingDevice,
    guest: &Bell,
    wait: &Waiter,
) -> io::Result<Helper> {
    if let Some(switch) = opened.switch.take() {
        return switch.start_agent(device, wait);
    }
    if let Some(shared) = opened.pump.take() {
        return pump::join(shared, is_standby, site, device, guest);
    }
    relay::start(mem::take(&mut opened.listeners), device, guest)
}

//! Brings a device up (virtio 1.2, section 3.1).

use core::time::Duration;

use pinnace_dma::DmaMemory;
use virtio_drivers::transport::{DeviceStatus, Transport};

use crate::{Error, queue::Queue};

pub const VERSION_1: u64 = 1 << 32;
/// The device's addresses go through an IOMMU, which is off unless somebody turned it on.
const ACCESS_PLATFORM: u64 = 1 << 33;
const TIMEOUT: Duration = Duration::from_secs(5);

/// What a virtio driver needs from its platform.
pub trait Host {
    /// A monotonic clock, for deadlines.
    fn uptime(&self) -> Duration;

    /// Routes a queue's interrupt to the processor. A reset undoes the routing, so the driver asks
    /// for it afterwards. False if the device refused.
    fn route_interrupt(&mut self, queue: u16) -> bool;

    /// Zeroed memory that the device can reach, and does not outlive. The fuzzer has its own.
    #[doc(hidden)]
    fn memory(&self, len: usize) -> DmaMemory {
        DmaMemory::new(len)
    }
}

pub fn wait_for<T>(
    host: &impl Host,
    what: &'static str,
    mut poll: impl FnMut() -> Option<T>,
) -> Result<T, Error> {
    let deadline = host.uptime() + TIMEOUT;
    loop {
        let late = host.uptime() > deadline;
        match poll() {
            Some(value) => return Ok(value),
            None if late => return Err(Error::TimedOut(what)),
            None => core::hint::spin_loop(),
        }
    }
}

pub fn reset(transport: &mut impl Transport, host: &impl Host) -> Result<(), Error> {
    transport.set_status(DeviceStatus::empty());
    wait_for(host, "reset", || transport.get_status().is_empty().then_some(()))
}

/// Resets the device, and agrees on the features that `choose` picks from those offered.
pub fn negotiate(
    transport: &mut impl Transport,
    host: &impl Host,
    choose: impl FnOnce(u64) -> u64,
) -> Result<u64, Error> {
    reset(transport, host)?;
    let found = DeviceStatus::ACKNOWLEDGE | DeviceStatus::DRIVER;
    transport.set_status(DeviceStatus::ACKNOWLEDGE);
    transport.set_status(found);
    let offered = transport.read_device_features();
    let features = offered & (choose(offered) | VERSION_1 | ACCESS_PLATFORM);
    transport.write_driver_features(features);
    transport.set_status(found | DeviceStatus::FEATURES_OK);
    if !transport.get_status().contains(DeviceStatus::FEATURES_OK) {
        return Err(Error::Lacks("a set of features that this driver can use"));
    }
    transport.set_guest_page_size(4096);
    Ok(features)
}

/// Sets up the queue numbered `index`, with `min_size` to `max_size` descriptors.
pub fn add_queue(
    transport: &mut impl Transport,
    host: &impl Host,
    index: u16,
    [min_size, max_size]: [u16; 2],
) -> Result<Queue, Error> {
    let offered = u16::try_from(transport.max_queue_size(index)).unwrap_or(u16::MAX);
    if offered < min_size {
        return Err(Error::Lacks("a long enough queue"));
    }
    let size = 1 << offered.min(max_size).ilog2();
    let queue = Queue::new(size, |len| host.memory(len));
    let [descriptors, available, used] = queue.addresses();
    transport.queue_set(index, size.into(), descriptors, available, used);
    Ok(queue)
}

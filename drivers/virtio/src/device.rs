//! Brings a device up (virtio 1.2, section 3.1).

use core::{mem::ManuallyDrop, time::Duration};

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

    /// Writes a queue's addresses ahead of the transport. On PCI they must be written in halves,
    /// which `virtio-drivers` does not do, and Firecracker ignores any wider write.
    fn write_addresses(&self, _queue: u16, _addresses: [u64; 3]) {}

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

/// Asks the device to reset, and does not wait. Firecracker before 1.17 never confirms the reset of a
/// device that has run, and a transport that is dropped may wait for that without a deadline. The
/// queues' memory is never freed, so the device can do no harm meanwhile.
pub fn abandon(transport: &mut ManuallyDrop<impl Transport>) {
    transport.set_status(DeviceStatus::empty());
}

/// Resets the device, and agrees on the features that `choose` picks from those offered.
pub fn negotiate(
    transport: &mut impl Transport,
    host: &impl Host,
    choose: impl FnOnce(u64) -> u64,
) -> Result<u64, Error> {
    transport.set_status(DeviceStatus::empty());
    wait_for(host, "reset", || transport.get_status().is_empty().then_some(()))?;
    let found = DeviceStatus::ACKNOWLEDGE | DeviceStatus::DRIVER;
    transport.set_status(DeviceStatus::ACKNOWLEDGE);
    transport.set_status(found);
    let offered = transport.read_device_features();
    let features = offered & (choose(offered) | VERSION_1 | ACCESS_PLATFORM);
    transport.write_driver_features(features);
    // A legacy device has no step in which it accepts them.
    if features & VERSION_1 != 0 {
        transport.set_status(found | DeviceStatus::FEATURES_OK);
        if !transport.get_status().contains(DeviceStatus::FEATURES_OK) {
            return Err(Error::Lacks("a set of features that this driver can use"));
        }
    }
    transport.set_guest_page_size(4096);
    Ok(features)
}

/// Tells the device that its queues are set up.
pub fn start(transport: &mut impl Transport) {
    transport.set_status(transport.get_status() | DeviceStatus::DRIVER_OK);
}

/// Sets up the queue numbered `index`, with `least` to `most` buffers. A chain's first `header_len`
/// bytes get a descriptor of their own, unless that is zero.
pub fn add_queue(
    transport: &mut impl Transport,
    host: &impl Host,
    index: u16,
    [least, most]: [u16; 2],
    header_len: usize,
) -> Result<Queue, Error> {
    let offered = u16::try_from(transport.max_queue_size(index)).unwrap_or(u16::MAX);
    let (is_fixed, each) =
        (transport.requires_legacy_layout(), if header_len == 0 { 1 } else { 2 });
    if offered < least * each || is_fixed && !offered.is_power_of_two() {
        return Err(Error::Lacks("a long enough queue"));
    }
    // A legacy device on PCI cannot be given a shorter queue than it offers.
    let size = if is_fixed { offered } else { 1 << offered.min(most * each).ilog2() };
    let queue = Queue::new(size, most.min(size / each), header_len, |len| host.memory(len));
    host.write_addresses(index, queue.addresses());
    let [descriptors, available, used] = queue.addresses();
    transport.queue_set(index, size.into(), descriptors, available, used);
    Ok(queue)
}

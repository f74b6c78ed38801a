//! The legacy PCI transport (virtio 1.2, 4.1.4.10), whose registers are I/O ports. `virtio-drivers`
//! has only the modern one.

use virtio_drivers::{
    Error, PhysAddr,
    transport::{DeviceStatus, DeviceType, InterruptStatus, Transport},
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const DEVICE_FEATURES: u8 = 0;
const DRIVER_FEATURES: u8 = 4;
const QUEUE_PAGE: u8 = 8;
const QUEUE_SIZE: u8 = 12;
const QUEUE_SELECT: u8 = 14;
const QUEUE_NOTIFY: u8 = 16;
const STATUS: u8 = 18;
const INTERRUPT_STATUS: u8 = 19;
/// The device's own settings start here. With MSI-X on, two vector registers come first.
const CONFIGURATION: u8 = 20;
const QUEUE_VECTOR: u8 = 22;
const CONFIGURATION_WITH_MSI_X: u8 = 24;
const PAGE: u64 = 4096;

/// The I/O ports of one device. An access is 1, 2 or 4 bytes wide.
pub trait Ports {
    /// Reads the register at `offset`.
    fn read(&self, offset: u8, width: usize) -> u32;

    /// Writes the register at `offset`.
    fn write(&self, offset: u8, width: usize, value: u32);
}

/// A legacy device on PCI.
pub struct LegacyTransport<P> {
    /// The ports of the device's first BAR.
    pub ports: P,
    /// The kind of device.
    pub kind: DeviceType,
    /// Whether MSI-X is on. Every queue then signals vector 0.
    pub has_msi_x: bool,
}

impl<P: Ports> LegacyTransport<P> {
    fn select(&self, queue: u16) {
        self.ports.write(QUEUE_SELECT, 2, queue.into());
    }
}

impl<P: Ports> Transport for LegacyTransport<P> {
    fn device_type(&self) -> DeviceType {
        self.kind
    }

    fn read_device_features(&mut self) -> u64 {
        self.ports.read(DEVICE_FEATURES, 4).into()
    }

    fn write_driver_features(&mut self, features: u64) {
        self.ports.write(DRIVER_FEATURES, 4, (features & 0xffff_ffff) as u32);
    }

    fn max_queue_size(&mut self, queue: u16) -> u32 {
        self.select(queue);
        self.ports.read(QUEUE_SIZE, 2)
    }

    fn notify(&mut self, queue: u16) {
        self.ports.write(QUEUE_NOTIFY, 2, queue.into());
    }

    fn get_status(&self) -> DeviceStatus {
        DeviceStatus::from_bits_truncate(self.ports.read(STATUS, 1))
    }

    fn set_status(&mut self, status: DeviceStatus) {
        self.ports.write(STATUS, 1, status.bits());
    }

    fn set_guest_page_size(&mut self, _: u32) {}

    fn requires_legacy_layout(&self) -> bool {
        true
    }

    /// The device works the rings' addresses out from that of the descriptors, and from its own size.
    fn queue_set(&mut self, queue: u16, _: u32, descriptors: PhysAddr, _: PhysAddr, _: PhysAddr) {
        self.select(queue);
        if self.has_msi_x {
            self.ports.write(QUEUE_VECTOR, 2, 0);
        }
        // An address that the register cannot hold leaves the queue off.
        self.ports.write(QUEUE_PAGE, 4, (descriptors / PAGE).try_into().unwrap_or(0));
    }

    fn queue_unset(&mut self, queue: u16) {
        self.select(queue);
        self.ports.write(QUEUE_PAGE, 4, 0);
    }

    fn queue_used(&mut self, queue: u16) -> bool {
        self.select(queue);
        self.ports.read(QUEUE_PAGE, 4) != 0
    }

    fn ack_interrupt(&mut self) -> InterruptStatus {
        InterruptStatus::from_bits_retain(self.ports.read(INTERRUPT_STATUS, 1))
    }

    fn read_config_generation(&self) -> u32 {
        0
    }

    fn read_config_space<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T, Error> {
        let start = if self.has_msi_x { CONFIGURATION_WITH_MSI_X } else { CONFIGURATION };
        let mut value = T::new_zeroed();
        for (byte, at) in value.as_mut_bytes().iter_mut().zip(usize::from(start) + offset..) {
            let at = at.try_into().map_err(|_| Error::ConfigSpaceTooSmall)?;
            [*byte, ..] = self.ports.read(at, 1).to_le_bytes();
        }
        Ok(value)
    }

    fn write_config_space<T: IntoBytes + Immutable>(
        &mut self,
        _: usize,
        _: T,
    ) -> Result<(), Error> {
        Err(Error::Unsupported)
    }
}

//! The list of PCI NIC drivers. No other crate of the product names a driver's crate.
//!
//! A platform [finds](find) the driver for a PCI ID, maps as many registers as the driver
//! asks for, and opens the device. From there on it uses the traits of `pinnace-dma`:
//!
//! ```
//! use pinnace_dma::{Clock, DmaMemory, NicError, NicLink, PciId, RegisterSpace, Rss};
//!
//! fn start(
//!     id: PciId,
//!     map_registers: impl FnOnce(usize) -> RegisterSpace,
//!     clock: Clock,
//! ) -> Result<Box<dyn NicLink>, NicError> {
//!     let driver = pinnace_drivers::find(id).ok_or(NicError::Unsupported(id))?;
//!     let nic = (driver.open)(id, map_registers(driver.registers_len), clock)?;
//!     nic.start(&mut DmaMemory::new((driver.memory_needed)(1)), &Rss::NONE)
//! }
//! ```
//!
//! To add a driver, write a crate that exports a [`Driver`], and add that to [`DRIVERS`].
//!
//! virtio-net is not listed. Its registers are spread over several BARs or are not on PCI
//! at all, and only a guest with no tender drives it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod forward;
mod queues;

use core::fmt;

pub use forward::Forwarder;
use pinnace_dma::{Driver, PciId};
pub use queues::{queue_pairs_memory, start_queue_pairs};

/// Every driver.
pub const DRIVERS: &[Driver] =
    &[pinnace_ixgbe::DRIVER, pinnace_gigabit::IGB, pinnace_gigabit::E1000E, pinnace_gigabit::E1000];

/// The driver that runs the device `id`, if there is one.
pub fn find(id: PciId) -> Option<&'static Driver> {
    DRIVERS.iter().find(|driver| (driver.supports)(id))
}

/// Displays the names of the supported NICs, as a list with "or".
#[derive(Clone, Copy, Debug)]
pub struct SupportedNics;

impl fmt::Display for SupportedNics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        DRIVERS.iter().enumerate().try_for_each(|(index, driver)| {
            let separator = match index {
                0 => "",
                _ if index + 1 == DRIVERS.len() => " or ",
                _ => ", ",
            };
            write!(out, "{separator}{}", driver.name)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_is_found_by_both_vendor_and_device() {
        let name = |vendor, device| find(PciId { vendor, device }).map(|driver| driver.name);
        assert_eq!(name(0x8086, 0x10fb), Some("Intel 82599"));
        assert_eq!([name(0x1af4, 0x10fb), name(0x8086, 0xffff)], [None, None]);
    }

    #[test]
    fn one_queue_of_any_driver_fits_the_dma_memory_that_a_guest_gets() {
        for driver in DRIVERS {
            assert!((driver.memory_needed)(1) <= pinnace_abi::DMA_PER_NIC, "{}", driver.name);
        }
    }
}

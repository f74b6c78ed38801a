//! Drivers for Intel's 1 Gbit/s NICs, in safe code: [`E1000`], [`E1000E`] and [`IGB`].
//!
//! The three families are generations of one design. They have the same registers for resets, rings,
//! filters and the PHY, so they share this crate. `family` has each place where they differ, apart
//! from the descriptors: igb has the 82599's, and the other two have older ones.
//!
//! Programs reach a driver through the list in `pinnace-drivers`. Opening resets the port and starts
//! its link, and starting gives it one receive and one transmit ring. Dropping it ends the DMA before
//! any buffer is freed.
//!
//! They have run against QEMU's models of the 82540EM, 82545EM, 82574L and 82576, and not on silicon.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod device;
mod driver;
mod family;
mod link;
mod phy;
mod registers;
mod rx_queue;
mod tx_queue;

use alloc::boxed::Box;

pub use device::Gigabit;
use family::Family;
use pinnace_dma::{Clock, Driver, Nic, NicError, PciId, RegisterSpace};
use pinnace_intel::{Bar, REGISTERS_LEN};

/// The driver of the 82540EM and 82545EM, as hypervisors emulate them.
pub const E1000: Driver = Driver {
    name: "Intel e1000",
    supports: |id| Family::of(id) == Some(Family::E1000),
    has_msi_x: false,
    ..E1000E
};

/// The driver of the 82574.
pub const E1000E: Driver = Driver {
    name: "Intel e1000e",
    supports: |id| Family::of(id) == Some(Family::E1000e),
    has_msi_x: true,
    registers_len: REGISTERS_LEN,
    memory_needed: |_| link::MEMORY_NEEDED,
    open,
};

/// The driver of the 82576, I350, I210 and I211 with copper ports.
pub const IGB: Driver = Driver {
    name: "Intel igb",
    supports: |id| Family::of(id).is_some_and(Family::is_igb),
    ..E1000E
};

fn open(id: PciId, registers: RegisterSpace, clock: Clock) -> Result<Box<dyn Nic>, NicError> {
    let bar: Bar = registers.into_bar().ok_or(NicError::Unsupported(id))?;
    Ok(Box::new(Gigabit::open(id, bar, clock)?))
}

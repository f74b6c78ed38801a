//! A strict model of one port of an Intel 82599, for testing drivers without the NIC.
//!
//! A test makes a [`Model`], maps [`Memory`] for it, and passes on the driver's register accesses.
//! It calls [`Model::arrive`] for each frame from the wire, and takes sent frames, interrupts and
//! violations from the model's fields. The program `model-82599` does the same for QEMU.
//!
//! Whatever a driver does that the NIC does not allow is a [`Violation`], and so is whatever the
//! model does not know. The register definitions are the model's own, and must never be shared with
//! a driver, so that one typo cannot agree with itself.

#![forbid(unsafe_code)]

mod config;
mod device;
mod eeprom;
mod frame;
mod interrupts;
mod memory;
mod receive;
mod registers;
mod sfp;
#[cfg(test)]
mod tests;
mod transmit;

pub use device::{Fault, Model};
pub use memory::Memory;

/// The size of the BAR that holds the registers.
pub const REGISTERS_LEN: u64 = 512 << 10;
/// The size of the BAR that holds the MSI-X table.
pub const MSI_X_LEN: u64 = 16 << 10;
/// How many MSI-X vectors there are.
pub const VECTORS: u32 = 64;
/// The address in the EEPROM.
pub const MAC: [u8; 6] = [0x00, 0x1b, 0x21, 0x12, 0x34, 0x56];

/// Which variant of the 82599 is modelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// Device 0x10F8.
    Backplane,
    /// Device 0x10FB, with a passive cable in its cage.
    Sfp,
}

/// A rule of the NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// Registers are read and written whole, and only those that exist.
    UnknownRegister,
    /// Reserved bits are written as zero, and read-only registers not at all.
    ReservedBits,
    /// Steps come in the datasheet's order, each after the last has finished.
    Order,
    /// Shared hardware is used under its semaphore.
    Semaphore,
    /// A ring is whole descriptors, and its tail lies inside it.
    Ring,
    /// A descriptor agrees with itself, its context and its packet.
    Descriptor,
    /// The NIC reaches memory only as a bus master.
    BusMaster,
    /// The NIC accesses only memory that the IOMMU maps for that access.
    Iommu,
    /// The driver uses something that the NIC has and the model lacks.
    NotModelled,
}

/// A driver broke a rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation(pub Rule, pub String);

fn require(holds: bool, rule: Rule, what: impl FnOnce() -> String) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation(rule, what())) }
}

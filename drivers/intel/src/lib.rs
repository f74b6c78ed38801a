//! What the hardware of the 82599 and of Intel's 1 Gbit/s NICs has in common. It is no driver.
//!
//! - [`Hardware`] reads and writes registers, waits with deadlines, takes the semaphores that are
//!   shared with the firmware, and handles the address filters and the statistics.
//! - [`offload`] reads a frame's offload request, and writes the transmit descriptors for it.
//! - [`Watchdog`] decides when a NIC must be reset to make it send again.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod filter;
mod hardware;
pub mod offload;
mod statistics;
mod watchdog;

pub use filter::{FilterRegisters, StoredFilter};
pub use hardware::{Hardware, Result, Semaphores};
pub use watchdog::Watchdog;

/// The bytes at the start of BAR 0 that the drivers use.
pub const REGISTERS_LEN: usize = 128 << 10;

/// The PCI vendor ID of Intel.
pub const VENDOR: u16 = 0x8086;

/// One register.
pub type Register = pinnace_dma::Register<REGISTERS_LEN>;

/// `N` registers of one kind.
pub type Array<const N: usize> = pinnace_dma::RegisterArray<REGISTERS_LEN, N>;

/// A NIC's registers, mapped into memory.
pub type Bar = pinnace_dma::Bar<REGISTERS_LEN>;

/// Access to a NIC's registers: a [`Bar`], or in a test a model.
pub trait Registers: pinnace_dma::Registers<REGISTERS_LEN> + 'static {}

impl<R: pinnace_dma::Registers<REGISTERS_LEN> + 'static> Registers for R {}

//! A driver for the Intel 82599 (X520), in safe code.
//!
//! Programs reach it through the list in `pinnace-drivers`, where [`DRIVER`] is its entry.
//!
//! 1. [`Ixgbe::open`] resets one port and starts to bring its link up. The result is a
//!    [`Nic`](pinnace_dma::Nic).
//! 2. [`IxgbeLink::start`] gives the port rings and buffer pools, and makes it a
//!    [`Link`](pinnace_dma::Link). Or else [`Forwarder::start`] joins two ports with no pool.
//! 3. Dropping either ends the DMA and resets the port, before any buffer is freed.
//!
//! The types are generic over [`Registers`] so that tests can put a model in the device's place.
//! Section numbers in comments are those of the 82599's datasheet.
//!
//! It is verified against a model of the NIC, and has not run on silicon.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod device;
mod driver;
mod eeprom;
mod filter;
mod forward;
mod hardware;
mod link;
mod offload;
mod phy;
mod queues;
mod registers;
mod rx_queue;
mod sfp;
mod statistics;
mod tx_queue;
mod tx_ring;

pub use device::Ixgbe;
pub use driver::DRIVER;
pub use forward::Forwarder;
pub use link::IxgbeLink;
pub use phy::Medium;

/// The bytes at the start of BAR 0 that the driver uses.
pub const REGISTERS_LEN: usize = 128 << 10;

/// A NIC's registers, mapped into memory.
pub type Bar = pinnace_dma::Bar<REGISTERS_LEN>;

/// Access to an 82599's registers: a [`Bar`], or in a test a model.
pub trait Registers: pinnace_dma::Registers<REGISTERS_LEN> + 'static {}

impl<R: pinnace_dma::Registers<REGISTERS_LEN> + 'static> Registers for R {}

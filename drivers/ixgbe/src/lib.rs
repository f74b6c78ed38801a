//! A driver for the Intel 82599 (X520), in safe code.
//!
//! Programs reach it through the list in `pinnace-drivers`, where [`DRIVER`] is its entry.
//!
//! 1. [`Ixgbe::open`] resets one port and starts to bring its link up. The result is a
//!    [`Nic`](pinnace_dma::Nic).
//! 2. [`IxgbeLink::start`] gives the port rings and buffer pools, and makes it a
//!    [`Link`](pinnace_dma::Link). Or else [`Forwarder::start`] joins two ports with no pool,
//!    or [`QueuePair::start_all`] makes a link of each queue, for a process each.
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
mod forward;
mod hardware;
mod header_layout;
mod link;
mod phy;
mod queue_pair;
mod queues;
mod registers;
mod rx_queue;
mod sfp;
mod tx_queue;
mod tx_ring;

pub use device::Ixgbe;
pub use driver::DRIVER;
pub use forward::Forwarder;
pub use link::IxgbeLink;
pub use phy::Medium;
pub use pinnace_intel::{Bar, REGISTERS_LEN, Registers};
pub use queue_pair::QueuePair;

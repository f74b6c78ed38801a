//! A driver for the Intel 82599 (X520), in safe code.
//!
//! [`Card::open`] resets a port and starts its link. A [`Port`] then makes it a
//! [`Link`](pinnace_dma::Link), or a [`Forwarder`] passes frames between two without a
//! pool. Section numbers are those of the 82599's datasheet.
//!
//! It is verified against a model of the card, and has not run on silicon.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod card;
mod eeprom;
mod filter;
mod forward;
mod hardware;
mod link;
mod offload;
mod port;
mod queues;
mod receive;
mod registers;
mod sender;
mod sfp;
mod statistics;
mod transmit;

pub use card::Card;
pub use filter::Filter;
pub use forward::Forwarder;
pub use link::Medium;
use pinnace_dma::LinkError;
pub use port::{Port, Spread};
pub use statistics::Statistics;

/// The bytes at the start of BAR 0 that the driver uses.
pub const REGISTERS_LEN: usize = 128 << 10;

/// A card's registers, mapped into memory.
pub type Bar = pinnace_dma::Bar<REGISTERS_LEN>;

/// The way to a card's registers.
pub trait Registers: pinnace_dma::Registers<REGISTERS_LEN> {}

impl<R: pinnace_dma::Registers<REGISTERS_LEN>> Registers for R {}

/// Why a card cannot be started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The card vanished, or did not answer in time.
    #[error(transparent)]
    Device(#[from] LinkError),
    /// Its EEPROM's checksum is wrong, or it holds no address.
    #[error("the card's EEPROM is damaged; restore it with its maker's tool")]
    Eeprom,
    /// The DMA memory does not hold the rings and buffers.
    #[error("there is too little DMA memory for the card's rings")]
    TooLittleMemory,
    /// More was asked for than the card has: this many of these.
    #[error("there can be from 1 to {0} {1}")]
    Limit(usize, &'static str),
}

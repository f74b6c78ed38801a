//! Opens network cards through Linux's VFIO, behind an IOMMU that lets them reach one
//! area of memory and nothing else.

#![deny(unsafe_code)]

mod address;
mod error;
mod function;
mod passthrough;
#[allow(unsafe_code)]
mod sys;

pub use address::{AddressError, PciAddress};
pub use error::Error;
pub use function::{Function, VFIO_DRIVER};
pub use passthrough::{OpenCard, Passthrough};
pub use sys::memory_for_model;

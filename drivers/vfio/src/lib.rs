//! Opens network cards through Linux's VFIO, behind an IOMMU that lets them reach one
//! area of memory and nothing else.

#![deny(unsafe_code)]

mod address;
mod device;
mod error;
mod passthrough;
#[allow(unsafe_code)]
mod sys;

pub use address::{AddressError, PciAddress};
pub use device::{PciDevice, VFIO_DRIVER};
pub use error::Error;
pub use passthrough::{OpenNic, Passthrough, open_link, open_nic};

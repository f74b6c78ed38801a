//! Opens NICs through Linux's VFIO, behind an IOMMU that lets them reach one area of memory and
//! nothing else. A NIC must be bound to vfio-pci first, which `pinnace nic bind` does.
//!
//! - [`open_link`] runs the NIC's driver in this process, and returns a link. [`open_nic`] stops
//!   a step earlier, for a caller that starts the NIC itself. [`open_queues`] returns a link for
//!   each of several queues.
//! - [`Passthrough`] prepares NICs for a driver in another process. The tender opens it, routes
//!   the interrupts, and maps the registers and the DMA memory into a guest.
//! - [`PciDevice`] reads what sysfs says about a device, and opens nothing.
//!
//! ```no_run
//! use pinnace_dma::Filter;
//!
//! let waiter = pinnace_linux::Waiter::new()?;
//! let link = pinnace_vfio::open_link("01:00.0".parse()?, None, &Filter::default(), &waiter, 0)?;
//! println!("the NIC's address is {}", link.info().mac);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
pub use passthrough::{OpenNic, Passthrough, QueueLink, open_link, open_nic, open_queues};

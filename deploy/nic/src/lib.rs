//! The work of `pinnace nic`: lends cards to vfio-pci, gives them back, and tests the
//! driver on them.

#![forbid(unsafe_code)]

mod binding;
mod check;
mod frames;
mod usage;

use std::{io, path::PathBuf};

pub use binding::{bind, unbind};
pub use check::{check, check_nic};
pub use frames::Flow;
pub use pinnace_vfio::{Error as VfioError, PciAddress, PciDevice};
pub use usage::interfaces;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The card cannot be found or opened.
    #[error(transparent)]
    Vfio(#[from] pinnace_vfio::Error),
    /// Only root can change a device's driver.
    #[error("only root can change a card's driver; run this with sudo")]
    NotRoot,
    /// There is no such user.
    #[error("there is no user {0:?}; give --user a name or a number")]
    NoUser(String),
    /// The host reaches this network through this interface, which rests on the card.
    #[error(
        "the host's route to {network} leads through {interface:?}, which would go with the card; move the route, or use --force"
    )]
    InUse {
        /// The route's destination.
        network: String,
        /// Its interface.
        interface: String,
    },
    /// The kernel has no vfio-pci.
    #[error("cannot load the vfio-pci module; install it, or use a kernel that has it")]
    NoModule,
    /// The driver did not take the card.
    #[error("the driver {1} would not take {0}; the kernel's log may say why")]
    Refused(PciAddress, String),
    /// vfio-pci does not have it.
    #[error("{0} is not bound to vfio-pci, so there is nothing to undo")]
    NotBound(PciAddress),
    /// A file of the kernel's, or our record, cannot be written.
    #[error("cannot write {0:?}: {1}")]
    Write(PathBuf, #[source] io::Error),
    /// The host would not do this step.
    #[error("cannot {0}: {1}")]
    Host(&'static str, #[source] io::Error),
    /// The driver gave up.
    #[error(transparent)]
    Driver(#[from] pinnace_dma::NicError),
    /// The card did not do what the driver expects of it.
    #[error("the check failed: {0}; please report this with the lines above and the card's model")]
    Check(&'static str),
}

impl From<pinnace_dma::LinkError> for Error {
    fn from(error: pinnace_dma::LinkError) -> Self {
        Self::Driver(error.into())
    }
}

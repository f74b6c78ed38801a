//! The work of `pinnace nic`.
//!
//! [`bind`] moves a NIC from its kernel driver to vfio-pci, and gives it to a user. [`check`] then
//! tests our driver on it in loopback, and [`unbind`] gives it back. Binding and unbinding need
//! root. The kernel driver's name is recorded under `/run`, so that `unbind` can also undo a `bind`
//! that was killed halfway.

#![forbid(unsafe_code)]

mod binding;
mod check;
mod frames;
mod usage;

use std::{io, path::PathBuf};

pub use binding::{bind, unbind};
pub use check::{check, check_nic};
pub use frames::TestFlow;
pub use pinnace_vfio::{Error as VfioError, PciAddress, PciDevice};
pub use usage::interfaces;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The NIC cannot be found or opened.
    #[error(transparent)]
    Vfio(#[from] pinnace_vfio::Error),
    /// Only root can change a device's driver.
    #[error("only root can change a NIC's driver; run this with sudo")]
    NotRoot,
    /// There is no such user.
    #[error("there is no user {0:?}; give --user a name or a number")]
    NoUser(String),
    /// The host has a route through an interface that depends on the NIC.
    #[error(
        "the host's route to {network} uses {interface:?}, which binding the NIC would remove; move the route, or use --force"
    )]
    InUse {
        /// The route's destination.
        network: String,
        /// The route's interface.
        interface: String,
    },
    /// The kernel has no vfio-pci.
    #[error("cannot load the vfio-pci module; install it, or use a kernel that has it")]
    NoModule,
    /// The device file of the NIC's IOMMU group is missing.
    #[error(
        "{0:?} did not appear, so the NIC is left as it was; in a container, mount the host's /dev/vfio"
    )]
    NoDeviceFile(PathBuf),
    /// The named kernel driver refused the NIC.
    #[error("the driver {1} would not take {0}; the kernel's log may say why")]
    Refused(PciAddress, String),
    /// The NIC is not bound to vfio-pci.
    #[error("{0} is not bound to vfio-pci, so there is nothing to undo")]
    NotBound(PciAddress),
    /// A file in sysfs, or the record of a binding, cannot be written.
    #[error("cannot write {0:?}: {1}")]
    Write(PathBuf, #[source] io::Error),
    /// A system call failed. The text names the step.
    #[error("cannot {0}: {1}")]
    Host(&'static str, #[source] io::Error),
    /// Our driver cannot start the NIC, or has failed.
    #[error(transparent)]
    Driver(#[from] pinnace_dma::NicError),
    /// The NIC did not do what the driver expects of it.
    #[error("the check failed: {0}; please report this with the lines above and the NIC's model")]
    Check(&'static str),
}

impl From<pinnace_dma::LinkError> for Error {
    fn from(error: pinnace_dma::LinkError) -> Self {
        Self::Driver(error.into())
    }
}

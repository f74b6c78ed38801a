//! Why a card cannot be opened.

use std::io;

use pinnace_dma::{NicError, PciId};
use pinnace_drivers::SupportedNics;

use crate::address::PciAddress;

/// Why a card cannot be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing is at that address.
    #[error("there is no PCI device {0}; see `pinnace nic list`")]
    Missing(PciAddress),
    /// There is no driver for it here.
    #[error("{0} is device {1}, not an {SupportedNics} that has a driver; see `pinnace nic list`")]
    Unsupported(PciAddress, PciId),
    /// Nothing would confine its DMA.
    #[error(
        "{0} is not behind an IOMMU; turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on on Intel machines"
    )]
    NoIommu(PciAddress),
    /// vfio-pci does not have it.
    #[error("{0} is not bound to vfio-pci; run `sudo pinnace nic bind {0}`")]
    NotBound(PciAddress),
    /// Its IOMMU group has these devices, which the kernel is using.
    #[error(
        "{0} shares its IOMMU group with {1}; the IOMMU cannot tell them apart, so unbind their drivers too, or move the card to another slot"
    )]
    SharedGroup(PciAddress, String),
    /// Its group's file belongs to somebody else.
    #[error("this user may not open {0}; run `sudo pinnace nic bind {0} --user $USER`")]
    PermissionDenied(PciAddress),
    /// Its group is open already.
    #[error("{0}, or a card in its IOMMU group, is in use by another program; stop that program")]
    Busy(PciAddress),
    /// A card could forge any interrupt.
    #[error(
        "this machine does not remap interrupts, so a card could attack the host; turn interrupt remapping on in the firmware, and boot without intremap=off"
    )]
    NoRemapping,
    /// The kernel has been told not to check the above.
    #[error(
        "the kernel is set to do without interrupt remapping, which keeps a card from attacking the host; write N to {0}"
    )]
    UnsafeInterrupts(&'static str),
    /// Nothing could stop the card after a crash.
    #[error(
        "the kernel has no way to reset {0}, so it could not be stopped safely; allow one in its reset_method file"
    )]
    NoReset(PciAddress),
    /// The DMA memory cannot be locked.
    #[error(
        "the card needs {needed} bytes of locked memory, and this user is allowed {allowed}; raise it with `ulimit -l {}`, memlock in /etc/security/limits.conf, or LimitMEMLOCK in a systemd unit",
        .needed >> 10
    )]
    Memlock {
        /// What it takes.
        needed: u64,
        /// The limit.
        allowed: u64,
    },
    /// The driver cannot start the NIC.
    #[error(transparent)]
    Driver(#[from] NicError),
    /// The host would not do this step.
    #[error("cannot {0}: {1}")]
    Other(&'static str, #[source] io::Error),
}

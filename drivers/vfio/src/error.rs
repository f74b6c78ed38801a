//! Why a NIC cannot be opened.

use std::io;

use pinnace_dma::{NicError, PciId};
use pinnace_drivers::SupportedNics;

use crate::address::PciAddress;

/// Why a NIC cannot be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no device at the address.
    #[error("there is no PCI device {0}; see `pinnace nic list`")]
    Missing(PciAddress),
    /// None of our drivers supports the device.
    #[error("{0} is device {1}, not an {SupportedNics} that has a driver; see `pinnace nic list`")]
    Unsupported(PciAddress, PciId),
    /// The device has only INTx, which the host would have to unmask after every interrupt.
    #[error(
        "{0} is an {1}, which has no MSI-X and so cannot be passed through; boot the image on that machine itself, or use the NIC's kernel interface with --net macvtap: or --uplink xdp:"
    )]
    NoMsiX(PciAddress, &'static str),
    /// The firmware has reserved memory that the device must reach, so the kernel will not confine it.
    #[error(
        "the firmware has reserved memory for {0} (an RMRR), so the kernel will not pass it through; turn off the NIC's shared memory or health monitoring in the firmware's settings, update the firmware, or use another slot or NIC"
    )]
    ReservedMemory(PciAddress),
    /// No IOMMU would confine the device's DMA.
    #[error(
        "{0} is not behind an IOMMU; turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on on Intel machines"
    )]
    NoIommu(PciAddress),
    /// The device is not bound to vfio-pci.
    #[error("{0} is not bound to vfio-pci; run `sudo pinnace nic bind {0}`")]
    NotBound(PciAddress),
    /// The kernel is using other devices in the IOMMU group. The text lists them with their
    /// drivers.
    #[error(
        "{0} shares its IOMMU group with {1}; the IOMMU cannot tell them apart, so unbind their drivers too, or move the NIC to another slot"
    )]
    SharedGroup(PciAddress, String),
    /// The IOMMU group's device file belongs to another user.
    #[error("this user may not open {0}; run `sudo pinnace nic bind {0} --user $USER`")]
    PermissionDenied(PciAddress),
    /// Another process has the IOMMU group open.
    #[error("{0}, or a NIC in its IOMMU group, is in use by another program; stop that program")]
    Busy(PciAddress),
    /// The machine does not remap interrupts, so the NIC could forge any.
    #[error(
        "this machine does not remap interrupts, so a NIC could attack the host; turn interrupt remapping on in the firmware, and boot without intremap=off"
    )]
    NoRemapping,
    /// This module parameter turns off the kernel's check for interrupt remapping.
    #[error(
        "the kernel allows VFIO without interrupt remapping, so a NIC could attack the host; write N to {0}"
    )]
    UnsafeInterrupts(&'static str),
    /// The device has no reset method, so nothing could stop it after a crash.
    #[error(
        "the kernel has no way to reset {0}, so it could not be stopped safely; allow one in its reset_method file"
    )]
    NoReset(PciAddress),
    /// The DMA memory cannot be locked.
    #[error(
        "the NIC needs {needed} bytes of locked memory, and this user is allowed {allowed}; raise it with `ulimit -l {}`, memlock in /etc/security/limits.conf, or LimitMEMLOCK in a systemd unit",
        .needed >> 10
    )]
    Memlock {
        /// The bytes that must be locked.
        needed: u64,
        /// The limit on locked memory, in bytes.
        allowed: u64,
    },
    /// The driver cannot start the NIC.
    #[error(transparent)]
    Driver(#[from] NicError),
    /// A system call failed. The text names the step.
    #[error("cannot {0}: {1}")]
    Other(&'static str, #[source] io::Error),
}

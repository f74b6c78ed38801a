//! The errors that only a Solo5 guest can cause.

use std::{io, path::PathBuf};

use pinnace_image::solo5::DeviceKind;

use super::Error;

/// Why a Solo5 guest did not start, or was ended.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Solo5Error {
    /// A hypercall cannot name addresses beyond 4 GiB.
    #[error("an hvt guest can have at most 4096 MiB; give a smaller --mem, or build it for spt")]
    TooMuchMemory,
    /// The command line is too long, at this many bytes.
    #[error("the guest's arguments have {0} bytes, and Solo5 takes at most 8191")]
    LongArguments(usize),
    /// A flag names a device that is not in the manifest.
    #[error("the image declares no {0} device {1:?}; `pinnace inspect` lists its devices")]
    Undeclared(DeviceKind, String),
    /// Two flags give the same setting for this device.
    #[error("the device {0} is given twice; keep one of its flags")]
    Twice(String),
    /// This disk is not attached.
    #[error("the image's block device {0} is not attached; add --block:{0}=FILE")]
    NoDisk(String),
    /// This interface is not attached.
    #[error(
        "the image's net device {0} is not attached; add --net:{0}=IFACE, or to `pinnace run`, --publish HOSTPORT:GUESTPORT"
    )]
    NoNet(String),
    /// `--net` or `--publish` needs exactly one unattached net device, and there are this many.
    #[error(
        "--net and --publish need exactly one net device that --net:NAME= has not attached, but the image has {0}; `pinnace inspect` lists its devices"
    )]
    NotOneNet(usize),
    /// The guest was given a NIC, for which it has no driver.
    #[error(
        "a Solo5 guest has no driver for a NIC; give the NIC to `pinnace switch --uplink vfio:`, and use --net switch"
    )]
    NicPassthrough,
    /// Published ports were asked for with addresses that do not suit them.
    #[error(
        "with --publish, give --ip once at most, as the address that the guest takes, on a network with room for two"
    )]
    PublishedAddress,
    /// A descriptor cannot be used.
    #[error(
        "cannot use descriptor {0} as a net device: {1}; start the tender with a TAP or a datagram socket open there"
    )]
    Descriptor(i32, io::Error),
    /// A disk cannot be opened.
    #[error("cannot open {0:?} to read and write it: {1}; make a disk with `truncate -s 1G FILE`")]
    Disk(PathBuf, io::Error),
    /// A disk's size, given first, is not a positive multiple of its sector size.
    #[error(
        "{0:?} has {1} bytes, which is not one or more whole sectors of {2}; resize it with `truncate`"
    )]
    DiskSize(PathBuf, u64, u16),
    /// A sector size is not one that the ABI can carry.
    #[error("{0} is not a valid sector size; give a power of two from 512 to 32768")]
    SectorSize(u16),
    /// A hypercall named memory that the guest does not have, or may not write.
    #[error(
        "the guest's {call} hypercall points outside the memory that it may use ({len} bytes at {address:#x})"
    )]
    BadPointer {
        /// The hypercall's name.
        call: &'static str,
        /// The address that it named.
        address: u64,
        /// The length that it named.
        len: u64,
    },
    /// KVM failed to emulate the instruction at this address.
    #[error(
        "KVM could not run the guest's instruction at {0:#x}, as happens to SSE code where KVM emulates ring 0; build the unikernel for spt"
    )]
    Unemulated(u64),
    /// The guest caused a triple fault.
    #[error("the guest caused an exception that it could not handle (a triple fault)")]
    TripleFault,
    /// KVM cannot be opened, or refused this step.
    #[error(
        "an hvt image needs KVM, and the tender cannot {0}: {1}; build the unikernel for spt, which needs no KVM"
    )]
    Kvm(&'static str, #[source] io::Error),
}

impl Solo5Error {
    /// Rewords a KVM error for an hvt guest, for which `--mode process` is no remedy.
    pub(crate) fn of_hvt(error: Error) -> Error {
        match error {
            Error::NoKvm(cause) => Self::Kvm("use /dev/kvm", cause).into(),
            Error::Kvm(step, cause) => Self::Kvm(step, cause).into(),
            other => other,
        }
    }
}

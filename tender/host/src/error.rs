//! Why a run failed.

mod solo5;

use std::{io, net::SocketAddr};

use pinnace_linux::TapError;
use pinnace_ring::Corrupt;
use pinnace_x86::Fault;

pub use self::solo5::Solo5Error;

/// Why a run failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The guest does not fit.
    #[error(
        "{given} MiB is too little memory for this image; give it at least {needed} with --mem"
    )]
    TooLittleMemory {
        /// The memory that the guest was given, in MiB.
        given: u32,
        /// The least memory that it starts with, in MiB.
        needed: u64,
    },
    /// A published port cannot be opened.
    #[error("cannot listen on {address}: {cause}; {remedy}", remedy = listen_remedy(.cause))]
    Listen {
        /// The host's address.
        address: SocketAddr,
        /// The error from the host.
        cause: io::Error,
    },
    /// The TAP cannot be opened.
    #[error(transparent)]
    Tap(#[from] TapError),
    /// The switch cannot be joined.
    #[error(transparent)]
    Switch(#[from] pinnace_attach::Error),
    /// A Solo5 guest cannot start, or has broken its ABI.
    #[error(transparent)]
    Solo5(#[from] Solo5Error),
    /// A NIC cannot be opened.
    #[error(transparent)]
    Vfio(#[from] pinnace_vfio::Error),
    /// More NICs were given than the guest ABI has room for.
    #[error("a guest takes at most {} NICs", pinnace_abi::MAX_NICS)]
    TooManyNics,
    /// The guest would have the address of the host's own end of the TAP.
    #[error("{0} is the host's own address on the TAP; give the guest another with --mac")]
    SameMac(pinnace_dma::Mac),
    /// The named step of the set-up failed.
    #[error("cannot {0}: {1}")]
    Setup(&'static str, #[source] io::Error),
    /// The guest faulted, or made a forbidden system call.
    #[error("the guest {0}")]
    Fault(#[from] Fault),
    /// The guest made a system call of another architecture, such as `int 0x80`.
    #[error("the guest made a forbidden system call of another architecture")]
    ForeignSyscall,
    /// The guest used an unknown I/O port, or caused another unexpected VM exit, near this address.
    #[error("the guest used a port or an instruction that the monitor does not offer, at {0:#x}")]
    UnexpectedExit(u64),
    /// The guest was stopped, because the file that its site is mapped from was about to change.
    #[error(
        "the guest was stopped, because its image file was opened for writing; replace a running image by renaming, as `mv` and `pinnace build` do"
    )]
    ImageChanged,
    /// Another process or the kernel killed the guest with this signal.
    #[error(
        "the guest was killed by signal {0}; if nobody sent it, look in dmesg for the OOM killer, and check that the host has --mem MiB free"
    )]
    Killed(i32),
    /// KVM's device cannot be used.
    #[error("cannot use /dev/kvm: {0}; {remedy}, or use --mode process, which needs no KVM", remedy = kvm_remedy(.0))]
    NoKvm(#[source] io::Error),
    /// KVM refused this step.
    #[error("KVM would not {0}: {1}; use --mode process, which needs no KVM")]
    Kvm(&'static str, #[source] io::Error),
    /// The guest broke the rules of the named ring.
    #[error("the guest corrupted its {0} ring: {1}")]
    Corrupt(&'static str, #[source] Corrupt),
    /// A helper process failed, with this message.
    #[error("{0}")]
    Helper(String),
    /// The state folder cannot be used.
    #[error("cannot keep state in {0:?}: {1}; name a folder that this user can write with --state")]
    State(std::path::PathBuf, #[source] io::Error),
    /// The metrics exporter cannot be started.
    #[error("cannot serve metrics on {0}: {1}; choose another address with --metrics")]
    Metrics(SocketAddr, #[source] io::Error),
    /// The guest had not finished when the grace period, of this many seconds, ended.
    #[error(
        "the guest had not finished after {0} s, so any open connections were cut; allow longer with --grace"
    )]
    GraceExpired(u64),
    /// A second signal cut the drain short.
    #[error("stopped by a second signal; open connections were cut")]
    Interrupted,
}

fn listen_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => {
            "stop the program that has the port, or choose another with --publish HOSTPORT:GUESTPORT"
        }
        io::ErrorKind::PermissionDenied => {
            "choose a port from 1024 up with --publish HOSTPORT:GUESTPORT"
        }
        _ => "name one of this machine's addresses with --publish ADDRESS:HOSTPORT:GUESTPORT",
    }
}

fn kvm_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => "join the group that owns it",
        _ => "turn on virtualisation in the firmware and load the kvm module",
    }
}

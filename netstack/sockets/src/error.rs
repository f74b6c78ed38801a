//! The stack's errors as the kernel's, and why a stack may not start.

use std::{
    io::{self, ErrorKind},
    net::{SocketAddr, ToSocketAddrs},
};

use pinnace_stack::Error;
use rustix::io::Errno;

pub fn from_stack(error: Error) -> io::Error {
    io::Error::from(match error {
        Error::PortInUse(_) => Errno::ADDRINUSE,
        Error::Refused => Errno::CONNREFUSED,
        Error::Reset => Errno::CONNRESET,
        Error::TimedOut => Errno::TIMEDOUT,
        Error::ShutDown => Errno::PIPE,
        Error::Unreachable => Errno::NETUNREACH,
        Error::TooLarge { .. } => Errno::MSGSIZE,
        _ => Errno::NOBUFS,
    })
}

pub fn invalid(why: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why)
}

/// Tries each address, and gives the first success or the last error.
pub fn each<T>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut outcome = Err(no_address());
    for address in addresses.to_socket_addrs()? {
        outcome = attempt(address);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

pub fn no_address() -> io::Error {
    invalid("could not resolve to any addresses")
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}: {1}")]
    Setting(&'static str, String),
    #[error(transparent)]
    Switch(#[from] pinnace_attach::Error),
    #[error(transparent)]
    Tap(#[from] pinnace_linux::TapError),
    #[error(transparent)]
    Vfio(#[from] pinnace_vfio::Error),
    #[error("there is no Ethernet interface {0:?}; see `ip link`")]
    NoInterface(String),
    #[error("there is no default route to tell the interface by; name one")]
    NoDefaultRoute,
    #[error(
        "the macvtap {0} exists; stop the program that has it, or after a crash run `sudo ip link delete {0}`"
    )]
    MacvtapExists(String),
    #[error("cannot set up a macvtap: {0}; that needs root")]
    Macvtap(io::Error),
    #[error("no DHCP server has answered; give an address with ip=CIDR")]
    NoLease,
    #[error("cannot start the network stack: {0}")]
    Io(#[from] io::Error),
}

impl From<StartError> for io::Error {
    fn from(error: StartError) -> Self {
        let kind = match error {
            StartError::Setting(..) => ErrorKind::InvalidInput,
            StartError::Switch(pinnace_attach::Error::Denied(_)) => ErrorKind::PermissionDenied,
            _ => ErrorKind::NetworkDown,
        };
        // A `main` that returns it prints its debug form, which must have the remedy too.
        Self::new(kind, error.to_string())
    }
}

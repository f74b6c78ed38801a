//! Maps the stack's errors to the kernel's error numbers, and lists why a stack can fail to start.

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

pub fn invalid_input(reason: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason)
}

/// Tries each address, and returns the first success or the last error.
pub fn try_each<T>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut result = Err(no_address());
    for address in addresses.to_socket_addrs()? {
        result = attempt(address);
        if result.is_ok() {
            break;
        }
    }
    result
}

pub fn no_address() -> io::Error {
    invalid_input("could not resolve to any addresses")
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
    #[error("there is no default route from which to choose an interface; name one")]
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
        // A `main` that returns this error prints its `Debug` form, which must show the remedy too.
        Self::new(kind, error.to_string())
    }
}

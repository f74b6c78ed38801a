//! Notifies a service manager, as `sd_notify(3)` describes.

use std::{
    env,
    os::{
        fd::{AsFd, BorrowedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
};

/// A socket to the manager. It is connected in advance, so a confined process can use it.
pub struct Notifier(UnixDatagram);

impl Notifier {
    /// Connects to `NOTIFY_SOCKET`. `None` if it is unset or cannot be reached; a manager that is
    /// waiting reports that itself.
    pub fn connect() -> Option<Self> {
        let name = env::var_os("NOTIFY_SOCKET")?;
        let address = match name.as_encoded_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&name),
        };
        let socket = UnixDatagram::unbound().ok()?;
        socket.connect_addr(&address.ok()?).ok().map(|()| Self(socket))
    }

    /// Says that the service has started.
    pub fn ready(self) {
        let _ = rustix::io::write(&self.0, b"READY=1");
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

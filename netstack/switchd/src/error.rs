//! Why the switch cannot run.

use std::{io, net::SocketAddr, path::PathBuf, time::Duration};

/// Why the switch cannot run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options contradict each other.
    #[error("{0}")]
    Usage(String),
    /// The named setting of usnetd is invalid, for this reason.
    #[error("in the setting {0}: {1}")]
    Setting(&'static str, String),
    /// An operation on a file has failed.
    #[error("cannot {0} {1:?}: {2}{remedy}", remedy = remedy_for(.2))]
    File(&'static str, PathBuf, #[source] io::Error),
    /// Another switch is using the socket.
    #[error("a switch is running at {0:?} already; stop it, or give this one another --socket")]
    Running(PathBuf),
    /// The named interface cannot be used, for this reason.
    #[error("the interface {0:?} {1}")]
    Interface(String, String),
    /// `--uplink auto` has found no interface.
    #[error(
        "there is no default route for --uplink auto; name the interface, as in --uplink auto:eth0"
    )]
    NoDefaultRoute,
    /// No client has confirmed the switch in time.
    #[error("`pinnace status --confirm` was not run within {} s, so the switch has stopped and returned the interface to the host", .0.as_secs())]
    Unconfirmed(Duration),
    /// Starting would cut off an SSH login.
    #[error("this would cut off the SSH login from {from}; add --allow tcp:{port}, or use --force")]
    Login {
        /// The address of the SSH client.
        from: SocketAddr,
        /// The port of the host's SSH server.
        port: u16,
    },
    /// The named uplink's packet process has failed, for this reason.
    #[error("{0}: {1}")]
    Uplink(String, String),
    /// A system call for the named step has failed.
    #[error("cannot {0}: {1}{remedy}", remedy = remedy_for(.1))]
    Host(&'static str, #[source] io::Error),
    /// A TAP cannot be opened.
    #[error(transparent)]
    Tap(#[from] pinnace_linux::TapError),
    /// A NIC cannot be opened through VFIO.
    #[error(transparent)]
    Vfio(#[from] pinnace_vfio::Error),
    /// The uplink has failed.
    #[error(transparent)]
    Link(#[from] pinnace_dma::LinkError),
    /// The rules or addresses of the host or of a VM were refused.
    #[error(transparent)]
    Refused(#[from] pinnace_switch::EndpointError),
}

fn remedy_for(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => "; run the switch with sudo",
        io::ErrorKind::ResourceBusy => "; another program has the interface, so stop that",
        _ => "",
    }
}

/// For `map_err`: names the `step` that a system call was part of.
pub fn host_error<E: Into<io::Error>>(step: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::Host(step, error.into())
}

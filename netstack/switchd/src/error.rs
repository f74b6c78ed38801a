//! Why the switch cannot run.

use std::{io, net::SocketAddr, path::PathBuf};

/// Why the switch cannot run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options contradict each other.
    #[error("{0}")]
    Usage(String),
    /// One of usnetd's settings cannot be used.
    #[error("in the setting {0}: {1}")]
    Setting(&'static str, String),
    /// A file cannot be used for this.
    #[error("cannot {0} {1:?}: {2}{remedy}", remedy = as_root(.2))]
    File(&'static str, PathBuf, #[source] io::Error),
    /// Another has the socket.
    #[error("a switch is running at {0:?} already; stop it, or give this one another --socket")]
    Running(PathBuf),
    /// The interface is not fit for the switch, for this reason.
    #[error("the interface {0:?} {1}")]
    Interface(String, String),
    /// A login would be lost.
    #[error("this would cut off the SSH login from {from}; add --allow tcp:{port}, or use --force")]
    Login {
        /// Its client.
        from: SocketAddr,
        /// The host's port.
        port: u16,
    },
    /// The packet process of this uplink said this.
    #[error("{0}: {1}")]
    Uplink(String, String),
    /// The host would not do this step.
    #[error("cannot {0}: {1}{remedy}", remedy = as_root(.1))]
    Host(&'static str, #[source] io::Error),
    /// A TAP cannot be opened.
    #[error(transparent)]
    Tap(#[from] pinnace_linux::TapError),
    /// A card cannot be opened.
    #[error(transparent)]
    Vfio(#[from] pinnace_vfio::Error),
    /// The uplink has failed.
    #[error(transparent)]
    Link(#[from] pinnace_dma::LinkError),
    /// The host or a VM does not get its place.
    #[error(transparent)]
    Refused(#[from] pinnace_switch::EndpointError),
}

fn as_root(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => "; run the switch with sudo",
        io::ErrorKind::ResourceBusy => "; another program has the interface, so stop that",
        _ => "",
    }
}

pub fn failed<E: Into<io::Error>>(step: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::Host(step, error.into())
}

//! The errors of socket operations.

/// Why a socket operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another socket has the port.
    #[error("port {0} is in use")]
    PortInUse(u16),
    /// Nothing listens at the remote address.
    #[error("the connection was refused")]
    Refused,
    /// The connection was reset, by the peer or by this side.
    #[error("the connection was reset")]
    Reset,
    /// The peer stopped answering.
    #[error("the peer stopped answering")]
    TimedOut,
    /// Data was written after this side shut down.
    #[error("the connection is shut down")]
    ShutDown,
    /// There is no source address or no route for the destination.
    #[error("there is no route to that address")]
    Unreachable,
    /// Only the host could reach the address, and the guest has no grant for it.
    #[error("the guest has no grant for that address")]
    NotGranted,
    /// The host has no Unix socket at the path.
    #[error("the socket does not exist")]
    NotFound,
    /// The host does not let its connector, which is never root, make the connection.
    #[error("permission was denied")]
    PermissionDenied,
    /// A table or queue is at its limit.
    #[error("too many sockets or queued packets")]
    Exhausted,
    /// A datagram does not fit in one packet.
    #[error("a datagram of {len} bytes is over the limit of {limit}")]
    TooLarge {
        /// The datagram's length, in bytes.
        len: usize,
        /// The longest datagram that fits, in bytes.
        limit: usize,
    },
}

impl From<pinnace_tcp::Error> for Error {
    fn from(error: pinnace_tcp::Error) -> Self {
        match error {
            pinnace_tcp::Error::Refused => Self::Refused,
            pinnace_tcp::Error::PortTaken => Self::PortInUse(0),
            pinnace_tcp::Error::Unreachable => Self::Unreachable,
            pinnace_tcp::Error::Reset => Self::Reset,
            pinnace_tcp::Error::TimedOut => Self::TimedOut,
            pinnace_tcp::Error::ShutDown => Self::ShutDown,
        }
    }
}

//! The error of starting a service, and that of a lost connection.

use pinnace_runtime::net;
use pinnace_settings::{DecodeError, Mistake};

/// Why a service cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The image's archive or settings are damaged.
    #[error(transparent)]
    Damaged(#[from] pinnace_abi::archive::Damaged),
    /// The image's settings are of a later version than this program reads.
    #[error(transparent)]
    SettingsVersion(DecodeError),
    /// The memory cannot hold `max_connections` connections.
    #[error(transparent)]
    Memory(#[from] net::TooLittleMemory),
    /// The port cannot be opened.
    #[error("cannot listen: {0}")]
    Listen(#[from] net::Error),
    /// A setting is wrong.
    #[error(transparent)]
    Setting(#[from] Mistake),
    /// HTTPS is on, and there is no certificate.
    #[error(
        "HTTPS has no certificate; name its `domains`, run the image with --cert, or build it with --bake-keys"
    )]
    NoKeys,
    /// The certificates are of a kind or an encoding that this image does not know.
    #[error("this image cannot use the certificates that it was given; build it again")]
    BadKeys,
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Damaged => Self::Damaged(pinnace_abi::archive::Damaged),
            DecodeError::UnknownVersion(_) => Self::SettingsVersion(error),
        }
    }
}

/// Turns any failure of a socket or of TLS into the HTTP server's error for a lost connection.
pub fn disconnected<E>(_: E) -> pinnace_http::Error {
    pinnace_http::Error::Disconnected
}

//! The error of reading a request or sending a response.

use crate::status::Status;

/// Why an exchange cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The connection is gone.
    #[error("the connection was lost")]
    Disconnected,
    /// The client was too slow.
    #[error("the client took too long")]
    TimedOut,
    /// The request is refused. The client gets this status, unless a response has begun.
    #[error("the request was refused with {0}")]
    Refused(Status),
    /// The handler set a header that is malformed, too long, or the server's to set.
    #[error("a response header is malformed, too long, or one that the server sets")]
    BadField,
    /// The handler wrote more or less than the length that it declared, or went on with a body
    /// after a write that did not complete.
    #[error("the response body is not of the declared length")]
    WrongLength,
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

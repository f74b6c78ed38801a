//! Why a lookup, a connection or a request has failed.

use std::time::Duration;

use pinnace_runtime::net;

/// Why a lookup, a connection or a request has failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is invalid, for this reason.
    #[error("the request is invalid: {0}")]
    Request(String),
    /// The name could not be resolved, for this reason.
    #[error("cannot resolve {0}: {1}")]
    Dns(String, String),
    /// The guest needs this grant.
    #[error("the guest has no grant for that server; add --grant {0}")]
    NotGranted(String),
    /// Connecting to this host and port has failed.
    #[error("cannot connect to {0}: {1}")]
    Connect(String, #[source] net::Error),
    /// The connection has failed.
    #[error(transparent)]
    Io(#[from] net::Error),
    /// The server has closed the connection too soon.
    #[error("the server closed the connection before the end of its answer")]
    Closed,
    /// The server's certificate does not lead to a trusted root.
    #[error("the server's certificate is not from a trusted authority")]
    Untrusted,
    /// The server's certificate is not valid at this time, as this text says.
    #[error("{0}; check this machine's clock")]
    Dates(String),
    /// TLS has failed in another way, such as by a certificate for another name.
    #[error("TLS has failed: {0}")]
    Tls(String),
    /// The server's response is not valid HTTP.
    #[error("the server's response is malformed")]
    Malformed,
    /// The response's body is longer than this limit.
    #[error("the response's body has more than {0} bytes")]
    TooLong(usize),
    /// The request has taken longer than this.
    #[error("the server has not answered within {} s", .0.as_secs_f32())]
    TimedOut(Duration),
}

impl From<http::Error> for Error {
    fn from(error: http::Error) -> Self {
        Self::Request(error.to_string())
    }
}

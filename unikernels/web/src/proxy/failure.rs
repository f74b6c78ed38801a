//! Why a request could not be forwarded, and what the client and the operator are told.

use core::fmt;

use pinnace_abi::connector::Grant;
use pinnace_http::{
    Error, Exchange, Request, Status, Transport, forward::BadResponse, http2::client,
};
use pinnace_runtime::net;

use crate::metrics::Event;

#[derive(Clone, Copy)]
pub enum Failure {
    /// Reading from the client or writing to it failed.
    Client(Error),
    /// No connection was made.
    Connect(net::Error),
    /// No connection was made, since resolving the name or TLS has failed.
    Dial,
    /// The upstream closed the connection.
    Closed,
    /// The connection failed.
    Lost(net::Error),
    Bad(BadResponse),
    /// The upstream has said that it did not process the request.
    Unprocessed,
    /// The upstream was silent for the route's timeout.
    TimedOut,
    /// There is no memory for the head of the response.
    NoMemory,
}

impl Failure {
    /// The status for the client and the event to count, or else the client's own error.
    pub fn outcome(self) -> Result<(Status, Event), Error> {
        Ok(match self {
            Self::Client(error) => return Err(error),
            Self::NoMemory => (Status::SERVICE_UNAVAILABLE, Event::RefusedLongHead),
            Self::Connect(net::Error::Exhausted) | Self::Lost(net::Error::Exhausted) => {
                (Status::SERVICE_UNAVAILABLE, Event::RefusedUpstreamConnection)
            }
            Self::TimedOut
            | Self::Connect(net::Error::TimedOut)
            | Self::Lost(net::Error::TimedOut) => (Status::GATEWAY_TIMEOUT, Event::UpstreamTimeout),
            _ => (Status::BAD_GATEWAY, Event::UpstreamError),
        })
    }

    /// Tells the client to try again, if the failure is that the proxy is busy.
    pub fn for_client(self, client: &mut Exchange<'_, impl Transport>) -> Self {
        if matches!(self.outcome(), Ok((Status::SERVICE_UNAVAILABLE, _))) {
            client.refuse_as_busy();
        }
        self
    }

    /// Whether a connection that was reused may have been closed before the request reached it.
    pub fn may_be_stale(self) -> bool {
        matches!(self, Self::Closed | Self::Lost(net::Error::Reset))
    }

    /// Whether the upstream is at fault, and not the client or a shortage of ours.
    pub fn is_upstream_fault(self) -> bool {
        matches!(self.outcome(), Ok((_, Event::UpstreamError | Event::UpstreamTimeout)))
    }

    /// Whether another upstream may get a request that has failed so before its response began. It must not
    /// have been delivered, or be one that has no effect.
    pub fn allows_next_upstream(self, request: &Request<'_>) -> bool {
        match self {
            Self::Connect(_) | Self::Dial => true,
            Self::Unprocessed => request.body_len() == Some(0),
            _ => self.may_be_stale() && may_repeat(request),
        }
    }

    /// The cause and its remedy, for the upstream at `address`.
    pub fn explain(self, address: Grant<'_>) -> impl fmt::Display {
        fmt::from_fn(move |out| {
            match self {
            Self::Connect(net::Error::Refused) => out.write_str("it refused the connection; check that it is running there"),
            Self::Connect(net::Error::NotFound) => out.write_str("its socket does not exist; check that it is running"),
            Self::Connect(net::Error::NotGranted) => write!(out, "the image may not reach it; add --grant {address}"),
            Self::Connect(net::Error::PermissionDenied) => {
                out.write_str("permission denied; give the user who runs pinnace (nobody, if that is root) access to its socket")
            }
            Self::Connect(net::Error::Unreachable) => {
                write!(out, "it cannot be reached; check the address, or have the host connect with --grant {address}")
            }
            Self::Connect(net::Error::TimedOut) => {
                write!(out, "connecting timed out; check the address and the firewall, or have the host connect with --grant {address}")
            }
            Self::Connect(net::Error::Exhausted) => out.write_str("there is no port, descriptor or memory for another connection, or its backlog is full"),
            Self::Connect(error) | Self::Lost(error) => write!(out, "{error}"),
            Self::Closed => out.write_str("it closed the connection before its response was complete"),
            Self::Dial => out.write_str("resolving its name or TLS has failed"),
            Self::Bad(why) => write!(out, "{why}"),
            Self::Unprocessed => out.write_str("it refused the stream"),
            Self::TimedOut => out.write_str("it timed out; raise the route's timeout if it is normally this slow"),
            Self::NoMemory => out.write_str("not enough memory for its response headers; raise --mem"),
            Self::Client(error) => write!(out, "{error}"),
        }
        })
    }
}

/// Whether a request can be sent again, even if the upstream may have received it.
pub fn may_repeat(request: &Request<'_>) -> bool {
    request.body_len() == Some(0) && matches!(request.method(), "GET" | "HEAD" | "OPTIONS")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // The upstream's headers have been checked, so only their length can be wrong.
        if error == Error::BadField {
            Self::Bad(BadResponse::LongHead)
        } else {
            Self::Client(error)
        }
    }
}

impl From<BadResponse> for Failure {
    fn from(why: BadResponse) -> Self {
        Self::Bad(why)
    }
}

impl From<client::Failure> for Failure {
    fn from(failure: client::Failure) -> Self {
        match failure {
            client::Failure::Unprocessed => Self::Unprocessed,
            client::Failure::Bad(why) => Self::Bad(why),
        }
    }
}

impl From<net::Error> for Failure {
    fn from(error: net::Error) -> Self {
        Self::Lost(error)
    }
}

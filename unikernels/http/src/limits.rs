//! The limits on a client.

use core::time::Duration;

/// The longest request line, with its line end. A longer one gets 414.
pub(crate) const MAX_REQUEST_LINE: usize = 8 << 10;
/// The longest head, from the method to the empty line. A longer one gets 431.
pub(crate) const MAX_HEAD: usize = 16 << 10;
/// The most headers. More get 431.
pub(crate) const MAX_HEADERS: usize = 100;

/// How much a client may send, and how long it may take.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The longest request body. A longer one gets 413. By default 1 MiB.
    pub max_body: u64,
    /// The timeout for a request's whole head, and for a new connection's first byte.
    /// By default 10 seconds.
    pub header_timeout: Duration,
    /// The timeout between two reads of a request body. By default 30 seconds.
    pub body_timeout: Duration,
    /// The timeout for the client to accept more of a response. By default 30 seconds.
    pub send_timeout: Duration,
    /// The timeout between a response and the next request. By default 60 seconds.
    pub keep_alive_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_body: 1 << 20,
            header_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(30),
            send_timeout: Duration::from_secs(30),
            keep_alive_timeout: Duration::from_secs(60),
        }
    }
}

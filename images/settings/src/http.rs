//! The `[http]` table of `pinnace.toml`.

use alloc::{string::String, vec, vec::Vec};
use core::num::{NonZeroU16, NonZeroU32};

use serde::{Deserialize, Serialize};

/// How a service listens and what it allows. Timeouts are in seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The TCP port for plain HTTP.
    pub port: NonZeroU16,
    /// The names of a folder's index file, in order of preference.
    pub index: Vec<String>,
    /// The page for a missing file. By default `404.html`, if the site has one.
    pub not_found: Option<String>,
    /// The most connections. By default, as many as the memory holds.
    pub max_connections: Option<NonZeroU32>,
    /// The longest request body, in bytes.
    pub max_body: u64,
    /// The timeout for a request's whole head, and for a new connection's first byte.
    pub header_timeout: NonZeroU32,
    /// The timeout between two reads of a request's body.
    pub body_timeout: NonZeroU32,
    /// The timeout for a client to accept more of a response.
    pub send_timeout: NonZeroU32,
    /// The timeout between a response and the next request.
    pub keep_alive_timeout: NonZeroU32,
    /// A path that answers 200 while the service takes requests.
    pub health: Option<String>,
    /// The format of the access log. `None` turns the log off.
    pub access_log: Option<LogFormat>,
    /// Whether the plain port also takes HTTP/2 from clients that begin with it.
    pub h2c: bool,
}

/// The format of an access log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LogFormat {
    /// The combined format of Apache and nginx.
    Combined,
    /// A JSON object on each line.
    Json,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            port: const { NonZeroU16::new(80).unwrap() },
            index: vec!["index.html".into(), "index.htm".into()],
            not_found: None,
            max_connections: None,
            max_body: 1 << 20,
            header_timeout: const { NonZeroU32::new(10).unwrap() },
            body_timeout: const { NonZeroU32::new(30).unwrap() },
            send_timeout: const { NonZeroU32::new(30).unwrap() },
            keep_alive_timeout: const { NonZeroU32::new(60).unwrap() },
            health: None,
            access_log: None,
            h2c: false,
        }
    }
}

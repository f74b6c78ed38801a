//! The `[http]` table of `pinnace.toml`.

use alloc::{string::String, vec, vec::Vec};
use core::{
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

use pinnace_abi::archive::Damaged;
use pinnace_http::Limits;
use serde::{Deserialize, Serialize};

/// How a service listens and what it allows. Times are in seconds; see [`Limits`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The TCP port.
    pub port: NonZeroU16,
    /// The files that stand for their folder, in order of preference.
    pub index: Vec<String>,
    /// The page for a missing file. By default `404.html`, if the site has one.
    pub not_found: Option<String>,
    /// The most connections. By default, as many as the memory holds.
    pub max_connections: Option<NonZeroU32>,
    /// The longest request body, in bytes.
    pub max_body: u64,
    /// For a request's head.
    pub header_timeout: NonZeroU32,
    /// Between two pieces of a request's body.
    pub body_timeout: NonZeroU32,
    /// For a client to take more of a response.
    pub send_timeout: NonZeroU32,
    /// Between requests.
    pub keep_alive_timeout: NonZeroU32,
    /// A path that answers 200 while the service takes requests.
    pub health: Option<String>,
    /// How to log requests, if at all.
    pub access_log: Option<LogFormat>,
}

/// The form of an access log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LogFormat {
    /// That of Apache and nginx.
    Combined,
    /// An object on each line.
    Json,
}

impl Default for Settings {
    fn default() -> Self {
        let limits = Limits::default();
        let seconds = |span: Duration| {
            u32::try_from(span.as_secs()).ok().and_then(NonZeroU32::new).unwrap_or(NonZeroU32::MAX)
        };
        Self {
            port: const { NonZeroU16::new(80).unwrap() },
            index: vec!["index.html".into(), "index.htm".into()],
            not_found: None,
            max_connections: None,
            max_body: limits.max_body,
            header_timeout: seconds(limits.header_timeout),
            body_timeout: seconds(limits.body_timeout),
            send_timeout: seconds(limits.send_timeout),
            keep_alive_timeout: seconds(limits.keep_alive_timeout),
            health: None,
            access_log: None,
        }
    }
}

impl Settings {
    /// Reads those in an archive.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Damaged> {
        postcard::from_bytes(bytes).map_err(|_| Damaged)
    }

    pub(crate) fn limits(&self) -> Limits {
        let span = |seconds: NonZeroU32| Duration::from_secs(seconds.get().into());
        let mut limits = Limits::default();
        limits.max_body = self.max_body;
        limits.header_timeout = span(self.header_timeout);
        limits.body_timeout = span(self.body_timeout);
        limits.send_timeout = span(self.send_timeout);
        limits.keep_alive_timeout = span(self.keep_alive_timeout);
        limits
    }
}

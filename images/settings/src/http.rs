//! The `[http]` table of `pinnace.toml`.

use alloc::{collections::BTreeMap, string::String, vec, vec::Vec};
use core::{
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

use serde::{Deserialize, Deserializer, Serialize, de::IntoDeserializer};

use crate::{
    list::List,
    route::is_default,
    units::{Size, Time},
};

/// How a service listens and what it allows. Timeouts are in seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Written")]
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
    /// The networks of the proxies whose word on a client's address and scheme is believed.
    #[serde(skip_serializing_if = "is_default")]
    pub trusted_proxies: Vec<String>,
    /// Whether those proxies begin each connection with a PROXY header.
    #[serde(skip_serializing_if = "is_default")]
    pub proxy_protocol: bool,
    /// The page of the site for each error status.
    #[serde(skip_serializing_if = "is_default")]
    pub error_pages: BTreeMap<String, String>,
    /// The milliseconds by which each of the four timeouts has been rounded up.
    #[serde(skip)]
    pub(crate) rounding: [u64; 4],
}

impl Settings {
    /// The timeouts for a head, a body, sending and keep-alive, to the millisecond.
    #[doc(hidden)]
    pub fn timeouts(&self) -> [Duration; 4] {
        let seconds =
            [self.header_timeout, self.body_timeout, self.send_timeout, self.keep_alive_timeout];
        core::array::from_fn(|it| Time(Time::from(seconds[it]).0 - self.rounding[it] % 1000).get())
    }
}

/// The table as it is written, with units.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    port: Option<NonZeroU16>,
    index: Option<Vec<String>>,
    not_found: Option<String>,
    max_connections: Option<NonZeroU32>,
    max_body: Option<Size>,
    header_timeout: Option<Time>,
    body_timeout: Option<Time>,
    send_timeout: Option<Time>,
    keep_alive_timeout: Option<Time>,
    health: Option<String>,
    #[serde(deserialize_with = "log_format")]
    access_log: Option<LogFormat>,
    h2c: bool,
    trusted_proxies: List,
    proxy_protocol: bool,
    error_pages: BTreeMap<String, String>,
}

fn log_format<'de, D: Deserializer<'de>>(input: D) -> Result<Option<LogFormat>, D::Error> {
    let word = Option::<String>::deserialize(input)?.map(|it| it.to_ascii_lowercase());
    word.filter(|it| it != "off")
        .map(|it| LogFormat::deserialize(it.into_deserializer()))
        .transpose()
}

impl From<Written> for Settings {
    fn from(written: Written) -> Self {
        let default = Self::default();
        let times = [
            written.header_timeout.unwrap_or(default.header_timeout.into()),
            written.body_timeout.unwrap_or(default.body_timeout.into()),
            written.send_timeout.unwrap_or(default.send_timeout.into()),
            written.keep_alive_timeout.unwrap_or(default.keep_alive_timeout.into()),
        ];
        let [header_timeout, body_timeout, send_timeout, keep_alive_timeout] =
            times.map(Into::into);
        Self {
            port: written.port.unwrap_or(default.port),
            index: written.index.unwrap_or(default.index),
            not_found: written.not_found,
            max_connections: written.max_connections,
            max_body: written.max_body.map_or(default.max_body, |it| it.0),
            header_timeout,
            body_timeout,
            send_timeout,
            keep_alive_timeout,
            health: written.health,
            access_log: written.access_log,
            h2c: written.h2c,
            trusted_proxies: written.trusted_proxies.0,
            proxy_protocol: written.proxy_protocol,
            error_pages: written.error_pages,
            rounding: times.map(|it| it.0.next_multiple_of(1000) - it.0),
        }
    }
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
            trusted_proxies: Vec::new(),
            proxy_protocol: false,
            error_pages: BTreeMap::new(),
            rounding: [0; 4],
        }
    }
}

//! All that `pinnace.toml` says about the service. The host reads and checks it, and the guest
//! gets it through the archive.

mod fields;
mod route;

use alloc::{format, string::String, vec::Vec};
use core::num::NonZeroU16;

use ipnet::IpNet;
use pinnace_abi::archive::Damaged;
use serde::{Deserialize, Serialize};

pub use self::route::{Action, Route, Upstream};
use crate::Settings;

/// The tables of `pinnace.toml`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    /// It comes first, so that [`Settings::from_bytes`] reads it too.
    pub http: Settings,
    /// `[https]`.
    pub https: Option<Https>,
    /// `[metrics]`.
    pub metrics: Option<Metrics>,
    /// Each `[[route]]`.
    pub routes: Vec<Route>,
    /// Certificates with their keys, if they are baked in.
    pub baked: Vec<u8>,
}

/// `[https]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Https {
    /// The TCP port.
    pub port: NonZeroU16,
    /// Whether plain HTTP only leads here.
    pub redirect: bool,
    /// Where the host finds them. A guest has no use for this.
    pub certificate: Vec<Certificate>,
}

/// `[[https.certificate]]`: the paths of PEM files.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    /// The certificate and its issuers, or certbot's folder.
    pub chain: String,
    /// Its key, unless that is in the same place.
    pub key: Option<String>,
}

impl Default for Https {
    fn default() -> Self {
        Self {
            port: const { NonZeroU16::new(443).unwrap() },
            redirect: true,
            certificate: Vec::new(),
        }
    }
}

/// `[metrics]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// A TCP port for them alone.
    pub port: NonZeroU16,
    /// The networks that may ask.
    pub allow: Vec<String>,
}

impl Default for Metrics {
    fn default() -> Self {
        let private = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];
        Self {
            port: const { NonZeroU16::new(9100).unwrap() },
            allow: private.map(Into::into).into(),
        }
    }
}

impl Metrics {
    pub(crate) fn networks(&self) -> Result<Vec<IpNet>, Mistake> {
        let parse = |text: &String| {
            let network =
                text.parse().or_else(|_| text.parse::<core::net::IpAddr>().map(IpNet::from));
            network
                .map_err(|_| Mistake::new("metrics.allow", "write each as 10.0.0.0/8 or 10.0.0.5"))
        };
        self.allow.iter().map(parse).collect()
    }
}

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` cannot be used: {remedy}")]
pub struct Mistake {
    /// Its tables and its name, with dots between them. A route has its number from 0.
    pub key: String,
    /// What to do.
    pub remedy: String,
}

impl Mistake {
    /// One with these parts.
    pub fn new(key: &str, remedy: impl Into<String>) -> Self {
        Self { key: key.into(), remedy: remedy.into() }
    }
}

impl Config {
    /// The form for an archive. It has no version, since it shares its image with the
    /// program that reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("plain data encodes into a growing buffer")
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, Damaged> {
        postcard::from_bytes(bytes).map_err(|_| Damaged)
    }

    /// Checks all that does not depend on the site's files.
    pub fn check(&self) -> Result<(), Mistake> {
        if self.http.index.iter().any(|name| name.is_empty() || name.contains('/')) {
            return Err(Mistake::new("http.index", "give each file's name, without a folder"));
        } else if self.http.health.as_ref().is_some_and(|path| !route::is_url_path(path)) {
            return Err(Mistake::new("http.health", "give a path, such as /healthz"));
        }
        let ports = [
            ("http", Some(self.http.port)),
            ("https", self.https.as_ref().map(|it| it.port)),
            ("metrics", self.metrics.as_ref().map(|it| it.port)),
        ];
        for (place, (table, port)) in ports.iter().enumerate() {
            if let Some((other, _)) =
                ports[..place].iter().find(|it| port.is_some() && it.1 == *port)
            {
                let remedy = format!("that is the port of [{other}] too; choose another");
                return Err(Mistake::new(&format!("{table}.port"), remedy));
            }
        }
        self.metrics.iter().try_for_each(|it| it.networks().map(drop))?;
        route::check(&self.routes)
    }
}

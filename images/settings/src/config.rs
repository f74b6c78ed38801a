//! A service's settings as a whole, with the `[https]` and `[metrics]` tables.

use alloc::{format, string::String, vec::Vec};
use core::num::NonZeroU16;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    acme::Acme,
    header_limit,
    http::Settings,
    list::parse_networks,
    mistake::Mistake,
    redirect_loop,
    route::{Route, is_default},
    route_check,
    upstream::{Upstream, is_url_path},
};

/// The tables of `pinnace.toml` that the guest needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// `[http]`.
    pub http: Settings,
    /// `[https]`.
    pub https: Option<Https>,
    /// `[metrics]`.
    pub metrics: Option<Metrics>,
    /// Each `[[route]]`.
    pub routes: Vec<Route>,
    /// The encoded certificates and keys of `--bake-keys`, or nothing.
    pub baked_keys: Vec<u8>,
    /// Each file that `auth` names, and its users.
    pub users: Vec<(String, Vec<User>)>,
    /// Each file that `upstream_ca` names, and its certificates in DER.
    pub roots: Vec<(String, Vec<Vec<u8>>)>,
}

/// A line of a password file. Images store it, so it must never change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// The user's name.
    pub name: String,
    /// The logarithm of the number of bcrypt's rounds.
    pub cost: u8,
    /// bcrypt's salt.
    pub salt: [u8; 16],
    /// The hash of the password.
    pub hash: [u8; 23],
}

/// `[https]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Https {
    /// The TCP port for HTTPS.
    pub port: NonZeroU16,
    /// Whether plain HTTP redirects to HTTPS.
    pub redirect: bool,
    /// Whether HTTP/2 is offered.
    pub http2: bool,
    /// The certificate files. Only the host reads them.
    pub certificate: Vec<Certificate>,
    /// The domains whose certificates come, and are renewed, by themselves.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub domains: Vec<String>,
    /// Where those come from.
    #[serde(skip_serializing_if = "is_default")]
    pub acme: Acme,
}

/// `[[https.certificate]]`: the paths of PEM files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    /// The file with the certificate and its issuers, or certbot's folder.
    pub chain: String,
    /// The file with the private key, unless `chain` has the key too.
    pub key: Option<String>,
}

impl Default for Https {
    fn default() -> Self {
        Self {
            port: const { NonZeroU16::new(443).unwrap() },
            redirect: true,
            http2: true,
            certificate: Vec::new(),
            domains: Vec::new(),
            acme: Acme::default(),
        }
    }
}

/// `[metrics]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// The TCP port that serves only the metrics.
    pub port: NonZeroU16,
    /// The networks that may fetch the metrics.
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
    /// Parses [`allow`](Self::allow).
    pub fn networks(&self) -> Result<Vec<IpNet>, Mistake> {
        parse_networks("metrics.allow", &self.allow)
    }
}

impl Config {
    /// Checks everything that does not depend on the site's files.
    pub fn check(&self) -> Result<(), Mistake> {
        if self.http.index.iter().any(|name| name.is_empty() || name.contains('/')) {
            return Err(Mistake::new("http.index", "give each file's name, without a folder"));
        } else if self.http.health.as_ref().is_some_and(|path| !is_url_path(path)) {
            return Err(Mistake::new("http.health", "give a path, such as /healthz"));
        }
        let ports = [
            ("http", Some(self.http.port)),
            ("https", self.https.as_ref().map(|it| it.port)),
            ("metrics", self.metrics.as_ref().map(|it| it.port)),
        ];
        for (index, (table, port)) in ports.iter().enumerate() {
            if let Some((other, _)) =
                ports[..index].iter().find(|it| port.is_some() && it.1 == *port)
            {
                let remedy = format!("that is the port of [{other}] too; choose another");
                return Err(Mistake::new(&format!("{table}.port"), remedy));
            }
        }
        self.metrics.iter().try_for_each(|it| it.networks().map(drop))?;
        self.https.iter().try_for_each(|it| it.acme.check(&it.domains))?;
        parse_networks("http.trusted_proxies", &self.http.trusted_proxies)?;
        if self.http.proxy_protocol && self.http.trusted_proxies.is_empty() {
            let remedy = "name the load balancers that send it in `trusted_proxies`";
            return Err(Mistake::new("http.proxy_protocol", remedy));
        }
        route_check::check_error_pages("http.error_pages", &self.http.error_pages)?;
        route_check::check(&self.routes)?;
        redirect_loop::check(&self.routes, self.https.as_ref().map(|it| it.port.get()))?;
        header_limit::check(&self.routes)
    }

    /// Whether these settings need a feature that the smaller stock programs leave out: the ACME, DNS and TLS
    /// clients, access rules, health checks or the compressor.
    pub fn needs_full_program(&self) -> bool {
        let needs = |route: &Route| {
            route.has_access_rules()
                || route.compress
                || route.health_check.is_some()
                || route.upstreams().iter().any(Upstream::needs_client)
        };
        self.https.as_ref().is_some_and(|it| !it.domains.is_empty())
            || self.routes.iter().any(needs)
    }
}

//! A `[[route]]`: which requests it matches, and what is done with them.

use alloc::{collections::BTreeMap, format, string::String, vec::Vec};
use core::{
    net::{IpAddr, Ipv4Addr},
    num::NonZeroU32,
    time::Duration,
};

use pinnace_abi::connector::Grant;
use serde::{Deserialize, Serialize};

use crate::mistake::Mistake;

/// The manifest has a copy of each route, and must stay short enough for the loader.
const MAX_ROUTES: usize = 4096;
const DEFAULT_TIMEOUT_SECONDS: u32 = 60;
/// The response headers that only the server may set.
const SERVER_HEADERS: [&str; 5] =
    ["connection", "content-length", "date", "server", "transfer-encoding"];

/// A route as `pinnace.toml` writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// The host names that the route matches. If there are none, it matches any.
    pub hosts: Vec<String>,
    /// The path that the route matches, with everything below it.
    pub path: Option<String>,
    /// A folder of the site to serve from.
    pub root: Option<String>,
    /// The page for any missing file.
    pub fallback: Option<String>,
    /// The path or URL to redirect to.
    pub redirect: Option<String>,
    /// The status of the redirect, or without `redirect` of a fixed response.
    pub status: Option<u16>,
    /// The URL of the upstream to forward requests to.
    pub proxy: Option<String>,
    /// Seconds that the upstream may be silent.
    pub timeout: Option<NonZeroU32>,
    /// Headers to add to every response.
    pub headers: BTreeMap<String, String>,
}

/// What a route does.
pub enum Action<'a> {
    /// Serves files.
    Files {
        /// The folder to serve, with no slash at either end.
        root: &'a str,
        /// The page for a missing file, relative to `root`.
        fallback: Option<&'a str>,
    },
    /// Redirects with this status code to this path or URL.
    Redirect(u16, &'a str),
    /// Forwards requests to an upstream.
    Proxy(Upstream<'a>),
    /// Responds with this status code.
    Respond(u16),
}

/// A server behind the proxy.
#[derive(Clone, Copy)]
pub struct Upstream<'a> {
    /// The URL as the settings write it.
    pub url: &'a str,
    /// The upstream's address. A loopback address means the host's loopback.
    pub address: Grant<'a>,
    /// Whether the upstream speaks HTTP/2, with prior knowledge.
    pub is_http2: bool,
    /// The host and port as the URL writes them.
    pub authority: &'a str,
    /// The URL's path, which replaces the route's path in forwarded requests.
    pub path: Option<&'a str>,
    /// How long the upstream may be silent.
    pub timeout: Duration,
}

impl Route {
    /// The route's path with no slash at either end.
    pub fn prefix(&self) -> &str {
        self.path.as_deref().unwrap_or_default().trim_matches('/')
    }

    /// What the route does, or `None` if it only adds headers. An error's key is relative to the
    /// route.
    pub fn action(&self) -> Result<Option<Action<'_>>, Mistake> {
        let Self { root, fallback, redirect, status, proxy, timeout, .. } = self;
        let wrong = |key, remedy| Err(Mistake::new(key, remedy));
        let serves_files = root.is_some() || fallback.is_some();
        Ok(Some(match (serves_files, redirect, *status, proxy) {
            (.., None) if timeout.is_some() => {
                return wrong("timeout", "give it only with `proxy`");
            }
            (false, None, None, None) => return Ok(None),
            (true, None, None, None) => Action::Files {
                root: root
                    .as_deref()
                    .filter(|&root| root != ".")
                    .unwrap_or_default()
                    .trim_start_matches("./")
                    .trim_matches('/'),
                fallback: fallback.as_deref().map(|page| page.trim_start_matches('/')),
            },
            (false, Some(to), ..) if !is_location(to) => {
                return wrong(
                    "redirect",
                    "give a path or a URL, which starts with / or https://, in ASCII and without spaces",
                );
            }
            (false, Some(to), None, None) => Action::Redirect(301, to),
            (false, Some(to), Some(status), None) => match status {
                301..=303 | 307 | 308 => Action::Redirect(status, to),
                _ => return wrong("status", "a redirect takes 301, 302, 303, 307 or 308"),
            },
            (false, None, Some(status), None) => match status {
                200..300 | 400..600 => Action::Respond(status),
                _ => {
                    return wrong(
                        "status",
                        "give one from 200 to 599, and a 3xx only with `redirect`",
                    );
                }
            },
            (false, None, None, Some(url)) => {
                let upstream =
                    Upstream::parse(url, timeout.map_or(DEFAULT_TIMEOUT_SECONDS, Into::into));
                Action::Proxy(upstream.map_err(|remedy| Mistake::new("proxy", remedy))?)
            }
            _ => {
                return wrong(
                    "",
                    "give a route only one of `root`, `redirect`, `status` and `proxy`",
                );
            }
        }))
    }

    fn check(&self) -> Result<(), Mistake> {
        let is_name = |name: &String| {
            let is_label = |label: &str| {
                !label.is_empty()
                    && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
            };
            name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label)
        };
        let is_plain = |path: &String| {
            path.starts_with('/')
                && !path.contains(['?', '*', '%'])
                && !path.contains("//")
                && !path.split('/').any(|name| matches!(name, "." | ".."))
        };
        if !self.hosts.iter().all(is_name) {
            let remedy =
                "write each as example.com or *.example.com, in ASCII and with no scheme or port";
            return Err(Mistake::new("hosts", remedy));
        } else if !self.path.as_ref().is_none_or(is_plain) {
            let remedy = "write it as /api, with no pattern or %-escape; it covers all below it";
            return Err(Mistake::new("path", remedy));
        }
        for (name, value) in &self.headers {
            if !is_allowed_header(name, value) {
                let remedy = "give a name without spaces or a colon, a value of one line, and no header that the server sets";
                return Err(Mistake::new(&format!("headers.{name}"), remedy));
            }
        }
        self.action().map(drop)
    }

    fn shares_a_host(&self, other: &Self) -> bool {
        let has = |name: &String| other.hosts.iter().any(|it| it.eq_ignore_ascii_case(name));
        self.hosts.iter().any(has) || self.hosts.is_empty() && other.hosts.is_empty()
    }
}

/// Checks each route, and that no two answer the same requests.
pub fn check(routes: &[Route]) -> Result<(), Mistake> {
    if routes.len() > MAX_ROUTES {
        let remedy = format!("there may be at most {MAX_ROUTES} routes; remove some");
        return Err(Mistake::new(&format!("route.{MAX_ROUTES}"), remedy));
    }
    let has_action = |route: &Route| matches!(route.action(), Ok(Some(_)));
    for (number, route) in routes.iter().enumerate() {
        let within =
            |Mistake { key, remedy }| Mistake { key: format!("route.{number}.{key}"), remedy };
        route.check().map_err(within)?;
        let is_duplicate =
            |it: &Route| has_action(it) && it.prefix() == route.prefix() && it.shares_a_host(route);
        if has_action(route) && routes[..number].iter().any(is_duplicate) {
            let remedy = "an earlier route answers for the same host and path; remove one";
            return Err(within(Mistake::new("", remedy)));
        }
    }
    Ok(())
}

impl<'a> Upstream<'a> {
    fn parse(url: &'a str, timeout: u32) -> Result<Self, &'static str> {
        const SYNTAX: &str = "write it as http://127.0.0.1:3000";
        const PORT: &str = "write it as http://127.0.0.1:3000, with a port from 1 to 65535";
        let timeout = Duration::from_secs(timeout.into());
        if url.starts_with("unix:") {
            let address = Grant::parse(url)?;
            return Ok(Self {
                url,
                address,
                is_http2: false,
                authority: "localhost",
                path: None,
                timeout,
            });
        } else if url.starts_with("http://unix:") {
            return Err("write a Unix socket as unix:/run/app.sock");
        }
        let is_http2 = url.starts_with("h2c://");
        let rest = url.strip_prefix(if is_http2 { "h2c://" } else { "http://" }).ok_or(
            match url.starts_with("https://") {
                true => "upstreams are reached over plain HTTP; write it as http://127.0.0.1:3000",
                false if url.starts_with("grpc://") => {
                    "gRPC is HTTP/2; write it as h2c://127.0.0.1:50051"
                }
                false => SYNTAX,
            },
        )?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'))
        {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0).ok_or(PORT)?),
            None => (authority, 80),
        };
        let ip: IpAddr = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            _ if host == "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
            Some(inside) => inside.parse().map(IpAddr::V6),
            None => host.parse().map(IpAddr::V4),
        }
        .map_err(|_| "an image has no resolver; give an IP address, or localhost for the host")?;
        if ip.is_unspecified() {
            return Err("that is an address to listen on; write localhost to reach the host");
        } else if !path.is_empty() && !is_url_path(path) {
            return Err("its path must be ASCII, without spaces or a query");
        }
        let path = Some(path).filter(|it| !it.is_empty());
        Ok(Self { url, address: Grant::Tcp((ip, port).into()), is_http2, authority, path, timeout })
    }
}

/// Whether a header is well formed (RFC 9110, 5.5 and 5.6.2), and not the server's to set.
fn is_allowed_header(name: &str, value: &str) -> bool {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty()
        && name.bytes().all(is_token)
        && value.bytes().all(|byte| byte == b'\t' || !byte.is_ascii_control())
        && !SERVER_HEADERS.iter().any(|ours| name.eq_ignore_ascii_case(ours))
}

pub fn is_url_path(text: &str) -> bool {
    text.starts_with('/') && text.bytes().all(|it| it.is_ascii_graphic() && !b"?#".contains(&it))
}

fn is_location(text: &str) -> bool {
    ["/", "http://", "https://"].iter().any(|start| text.starts_with(start))
        && text.bytes().all(|byte| byte.is_ascii_graphic())
}

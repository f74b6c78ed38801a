//! A `[[route]]`: which requests it is for, and what becomes of them.

use alloc::{collections::BTreeMap, format, string::String, vec::Vec};
use core::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    time::Duration,
};

use pinnace_http::Status;
use serde::{Deserialize, Serialize};

use super::Mistake;

/// The manifest has a copy of each, and must stay short enough for the loader.
const MAX_ROUTES: usize = 4096;
const DEFAULT_TIMEOUT: u32 = 60;

/// A route as it is written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// The names that it is for. By default, any.
    pub hosts: Vec<String>,
    /// The path that it is for, and all below it.
    pub path: Option<String>,
    /// A folder of the site to serve from.
    pub root: Option<String>,
    /// The page for any missing file.
    pub fallback: Option<String>,
    /// Where to send clients.
    pub redirect: Option<String>,
    /// That of the redirect, or the whole answer.
    pub status: Option<u16>,
    /// Where to pass requests on to.
    pub proxy: Option<String>,
    /// Seconds that the upstream may be silent.
    pub timeout: Option<NonZeroU32>,
    /// Fields for every response.
    pub headers: BTreeMap<String, String>,
}

/// What a route does.
pub enum Action<'a> {
    /// Serves files.
    Files {
        /// Their folder, with no slash at either end.
        root: &'a str,
        /// The page for a missing one, from there.
        fallback: Option<&'a str>,
    },
    /// Sends clients to this place.
    Redirect(Status, &'a str),
    /// Passes requests on.
    Proxy(Upstream<'a>),
    /// Answers with a status.
    Refuse(Status),
}

/// A server behind the proxy.
#[derive(Clone, Copy)]
pub struct Upstream<'a> {
    /// Where it listens. The loopback is the host's.
    pub address: SocketAddr,
    /// As it was written.
    pub authority: &'a str,
    /// What takes the place of the route's path.
    pub path: Option<&'a str>,
    /// How long it may be silent.
    pub timeout: Duration,
}

impl Route {
    /// Its path with no slash at either end.
    pub(crate) fn prefix(&self) -> &str {
        self.path.as_deref().unwrap_or_default().trim_matches('/')
    }

    /// `None` if it only adds fields. A mistake's key is the route's own.
    pub fn action(&self) -> Result<Option<Action<'_>>, Mistake> {
        let Self { root, fallback, redirect, status, proxy, timeout, .. } = self;
        let wrong = |key, remedy| Err(Mistake::new(key, remedy));
        let serves_files = root.is_some() || fallback.is_some();
        Ok(Some(match (serves_files, redirect, status.map(Status::new), proxy) {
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
            (false, Some(to), None, None) => Action::Redirect(Status::MOVED_PERMANENTLY, to),
            (false, Some(to), Some(status), None) => match status {
                Some(status) if matches!(status.code(), 301..=303 | 307 | 308) => {
                    Action::Redirect(status, to)
                }
                _ => return wrong("status", "a redirect takes 301, 302, 303, 307 or 308"),
            },
            (false, None, Some(status), None) => match status {
                Some(status) if status.code() / 100 != 3 => Action::Refuse(status),
                _ => {
                    return wrong(
                        "status",
                        "give one from 200 to 599, and a 3xx only with `redirect`",
                    );
                }
            },
            (false, None, None, Some(url)) => {
                let upstream = Upstream::parse(url, timeout.map_or(DEFAULT_TIMEOUT, Into::into));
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
            if !pinnace_http::is_settable(name, value.as_bytes())
                || name.eq_ignore_ascii_case("server")
            {
                let remedy = "give a name without spaces or a colon, a value of one line, and no field that the server sets";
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

pub fn check(routes: &[Route]) -> Result<(), Mistake> {
    if routes.len() > MAX_ROUTES {
        let remedy = format!("there may be at most {MAX_ROUTES} routes; remove some");
        return Err(Mistake::new(&format!("route.{MAX_ROUTES}"), remedy));
    }
    let acts = |route: &Route| matches!(route.action(), Ok(Some(_)));
    for (number, route) in routes.iter().enumerate() {
        let within =
            |Mistake { key, remedy }| Mistake { key: format!("route.{number}.{key}"), remedy };
        route.check().map_err(within)?;
        let is_twin =
            |it: &Route| acts(it) && it.prefix() == route.prefix() && it.shares_a_host(route);
        if acts(route) && routes[..number].iter().any(is_twin) {
            let remedy = "an earlier route answers for the same host and path; remove one";
            return Err(within(Mistake::new("", remedy)));
        }
    }
    super::fields::check(routes)
}

impl<'a> Upstream<'a> {
    fn parse(url: &'a str, timeout: u32) -> Result<Self, &'static str> {
        const SYNTAX: &str = "write it as http://127.0.0.1:3000";
        const PORT: &str = "write it as http://127.0.0.1:3000, with a port from 1 to 65535";
        let rest = url.strip_prefix("http://").ok_or(match url.starts_with("https://") {
            true => "upstreams are reached over plain HTTP; write it as http://127.0.0.1:3000",
            false => SYNTAX,
        })?;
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
        if ip.is_loopback() && ip != Ipv4Addr::LOCALHOST || ip.is_unspecified() {
            return Err("the host is reached at 127.0.0.1 alone; have the upstream listen there");
        } else if !path.is_empty() && !is_url_path(path) {
            return Err("its path must be ASCII, without spaces or a query");
        }
        let (path, timeout) =
            (Some(path).filter(|it| !it.is_empty()), Duration::from_secs(timeout.into()));
        Ok(Self { address: (ip, port).into(), authority, path, timeout })
    }
}

pub fn is_url_path(text: &str) -> bool {
    text.starts_with('/') && text.bytes().all(|it| it.is_ascii_graphic() && !b"?#".contains(&it))
}

fn is_location(text: &str) -> bool {
    ["/", "http://", "https://"].iter().any(|start| text.starts_with(start))
        && text.bytes().all(|byte| byte.is_ascii_graphic())
}

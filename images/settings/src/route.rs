//! A `[[route]]`: which requests it matches, and what is done with them.

use alloc::{collections::BTreeMap, string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::{
    list::List,
    mistake::Mistake,
    units::{Rate, Size, Time},
    upstream::Upstream,
};

/// The most upstreams of one route.
pub const MAX_UPSTREAMS: usize = 64;

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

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
    /// The URLs of the upstreams to forward requests to.
    pub proxy: Option<List>,
    /// How long an upstream may be silent.
    pub timeout: Option<Time>,
    /// Headers to add to every response.
    pub headers: BTreeMap<String, String>,
    /// Whether the route matches its path alone.
    #[serde(skip_serializing_if = "is_default")]
    pub exact: bool,
    /// Patterns of file names, such as `*.js`. If there are any, `headers` are only for those files.
    #[serde(skip_serializing_if = "is_default")]
    pub files: List,
    /// A folder or a file of the site to serve, in place of the route's path.
    #[serde(skip_serializing_if = "is_default")]
    pub alias: Option<String>,
    /// Whether `/about` serves `about.html`.
    #[serde(skip_serializing_if = "is_default")]
    pub clean_urls: bool,
    /// Whether a folder with no index page is listed.
    #[serde(skip_serializing_if = "is_default")]
    pub listing: bool,
    /// The page of the site for each error status.
    #[serde(skip_serializing_if = "is_default")]
    pub error_pages: BTreeMap<String, String>,
    /// The only networks whose clients are let in.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Option<List>,
    /// The file of the users who are let in.
    #[serde(skip_serializing_if = "is_default")]
    pub auth: Option<String>,
    /// How many requests each client may make.
    #[serde(skip_serializing_if = "is_default")]
    pub rate: Option<Rate>,
    /// How many requests a client may be ahead of the rate.
    #[serde(skip_serializing_if = "is_default")]
    pub burst: Option<u32>,
    /// The longest request body.
    #[serde(skip_serializing_if = "is_default")]
    pub max_body: Option<Size>,
    /// The timeout between two reads of a request's body.
    #[serde(skip_serializing_if = "is_default")]
    pub body_timeout: Option<Time>,
    /// The timeout for a client to accept more of a response.
    #[serde(skip_serializing_if = "is_default")]
    pub send_timeout: Option<Time>,
    /// The path that each upstream is asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub health_check: Option<String>,
    /// How often it is asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub health_interval: Option<Time>,
    /// A PEM file of the roots to trust for `https://` upstreams.
    #[serde(skip_serializing_if = "is_default")]
    pub upstream_ca: Option<String>,
    /// Headers to set on forwarded requests. An empty value removes one.
    #[serde(skip_serializing_if = "is_default")]
    pub request_headers: BTreeMap<String, String>,
    /// Whether responses that an upstream sends uncompressed are compressed.
    #[serde(skip_serializing_if = "is_default")]
    pub compress: bool,
    /// The protocols to which a client may upgrade.
    #[serde(skip_serializing_if = "is_default")]
    pub upgrades: Option<List>,
    /// Whether the paths of an upstream's cookies are moved under the route's path.
    #[serde(skip_serializing_if = "is_default")]
    pub rewrite_cookie_paths: bool,
    /// Whether a client that shuts its sending side still gets its response.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_half_close: bool,
}

/// What a route does.
pub enum Action<'a> {
    /// Serves files.
    Files(Files<'a>),
    /// Redirects with this status code to this path or URL.
    Redirect(u16, &'a str),
    /// Forwards requests to these upstreams, of which there is at least one.
    Proxy(Vec<Upstream<'a>>),
    /// Responds with this status code.
    Respond(u16),
}

/// How a route serves files.
#[derive(Clone, Copy, Default)]
pub struct Files<'a> {
    /// The folder to serve, with no slash at either end. That of an alias may be a file.
    pub root: &'a str,
    /// What is taken off the start of a path before it is added to `root`, with no slash at either end.
    pub prefix: &'a str,
    /// The page for a missing file, relative to `root`.
    pub fallback: Option<&'a str>,
    /// Whether `/about` serves `about.html`.
    pub clean_urls: bool,
    /// Whether a folder with no index page is listed.
    pub listing: bool,
}

impl Route {
    /// The route's path with no slash at either end.
    pub fn prefix(&self) -> &str {
        self.path.as_deref().unwrap_or_default().trim_matches('/')
    }

    /// Whether the route limits who is let in, or how often.
    pub fn has_access_rules(&self) -> bool {
        self.allow.is_some() || self.auth.is_some() || self.rate.is_some()
    }

    /// What the route does, or `None` if it answers nothing. An error's key is relative to the route.
    pub fn action(&self) -> Result<Option<Action<'_>>, Mistake> {
        let Self { root, alias, fallback, redirect, status, proxy, clean_urls, listing, .. } = self;
        let wrong = |key, remedy| Err(Mistake::new(key, remedy));
        let folder = root.as_deref().or(alias.as_deref());
        let serves_files = folder.is_some() || fallback.is_some() || *clean_urls || *listing;
        Ok(Some(match (serves_files, redirect, *status, proxy) {
            (false, None, None, None) => return Ok(None),
            (true, None, None, None) if root.is_none() || alias.is_none() => Action::Files(Files {
                root: folder
                    .filter(|&it| it != ".")
                    .unwrap_or_default()
                    .trim_start_matches("./")
                    .trim_matches('/'),
                prefix: if alias.is_some() { self.prefix() } else { "" },
                fallback: fallback.as_deref().map(|page| page.trim_start_matches('/')),
                clean_urls: *clean_urls,
                listing: *listing,
            }),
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
            (false, None, None, Some(urls)) if (1..=MAX_UPSTREAMS).contains(&urls.len()) => {
                let upstreams =
                    urls.iter().map(|url| Upstream::parse(url)).collect::<Result<_, _>>();
                Action::Proxy(upstreams.map_err(|remedy| Mistake::new("proxy", remedy))?)
            }
            (false, None, None, Some(_)) => return wrong("proxy", "give from 1 to 64 upstreams"),
            _ => {
                return wrong(
                    "",
                    "give a route only one of `root`, `redirect`, `status` and `proxy`; `alias`, `fallback`, `clean_urls` and `listing` count as `root`",
                );
            }
        }))
    }

    /// The route's upstreams, if it is a valid proxy.
    pub fn upstreams(&self) -> Vec<Upstream<'_>> {
        if let Ok(Some(Action::Proxy(upstreams))) = self.action() { upstreams } else { Vec::new() }
    }
}

fn is_location(text: &str) -> bool {
    let starts =
        |start: &&str| text.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
    ["/", "http://", "https://"].iter().any(starts)
        && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// The statuses that a key of `error_pages` stands for: one, as in `404`, or a class, as in `5xx`.
pub fn error_statuses(key: &str) -> Option<core::ops::Range<u16>> {
    match key.as_bytes() {
        [b'4', b'x' | b'X', b'x' | b'X'] => Some(400..500),
        [b'5', b'x' | b'X', b'x' | b'X'] => Some(500..600),
        _ => key.parse().ok().filter(|code| (400..600).contains(code)).map(|code| code..code + 1),
    }
}

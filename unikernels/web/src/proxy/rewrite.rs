//! Turns the URLs in an upstream's headers into those by which the client reaches the same things.

use alloc::{format, string::String};

use pinnace_abi::connector::Grant;
use pinnace_http::Request;
use pinnace_settings::{Protocol, Route, Upstream};

#[derive(Clone, Copy)]
pub struct Rewriter<'a> {
    pub route: &'a Route,
    /// The route's path as it is in a URL, with a slash at each end.
    pub folder: &'a str,
    pub upstream: &'a Upstream<'a>,
    pub request: &'a Request<'a>,
    /// Whether the client came over TLS.
    pub is_secure: bool,
}

impl Rewriter<'_> {
    /// The value that the client gets for this header, if that is another.
    #[inline]
    pub fn header(&self, name: &str, value: &[u8]) -> Option<String> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let text = || str::from_utf8(value).ok();
        if is("location") || is("content-location") {
            self.url(text()?)
        } else if is("refresh") {
            let (start, url) = text()?.split_at(text()?.to_ascii_lowercase().find("url=")? + 4);
            let quote = url.get(..1).filter(|it| ["'", "\""].contains(it)).unwrap_or_default();
            let url = url.strip_prefix(quote)?.strip_suffix(quote)?;
            Some(format!("{start}{quote}{}{quote}", self.url(url)?))
        } else if self.route.rewrite_cookie_paths && is("set-cookie") {
            self.cookie(text()?)
        } else {
            None
        }
    }

    fn url(&self, url: &str) -> Option<String> {
        let (scheme, rest) = match url.split_once("//") {
            Some((scheme, rest))
                if ["", "http:", "https:"].iter().any(|it| scheme.eq_ignore_ascii_case(it)) =>
            {
                (scheme, rest)
            }
            _ => return self.path(url),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let path = format!("{}{path}", if path.starts_with('/') { "" } else { "/" });
        let is_client_host = |host: &str| {
            without_default_port(host).eq_ignore_ascii_case(without_default_port(authority))
        };
        let is_client_host = self.request.host().is_some_and(is_client_host);
        // An application that ignores `X-Forwarded-Proto` takes every request for plain HTTP.
        if is_client_host && !(self.is_secure && scheme.eq_ignore_ascii_case("http:")) {
            return Some(format!("{scheme}//{authority}{}", self.path(&path)?));
        }
        // `//host` and `/\host` would redirect to another host.
        let is_ours = is_client_host || self.names_upstream(scheme, authority);
        let public = is_ours.then(|| self.path(&path).unwrap_or(path))?;
        Some(format!("/{}", public.trim_start_matches(['/', '\\'])))
    }

    /// Whether a URL that starts so names the upstream itself, or the host that the route tells it.
    fn names_upstream(&self, scheme: &str, authority: &str) -> bool {
        let told = self.route.request_headers.iter().find(|it| it.0.eq_ignore_ascii_case("host"));
        let is_secure = scheme.eq_ignore_ascii_case("https:")
            || scheme.is_empty() && self.upstream.protocol == Protocol::Https;
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().unwrap_or(0)),
            None => (authority, if is_secure { 443 } else { 80 }),
        };
        // nginx joins the name that it was asked for to the port that it listens on.
        let asked =
            crate::url::split_host(self.request).map(|it| it.0).filter(|_| host != authority);
        let is_same_host =
            asked.into_iter().chain([self.upstream.host]).any(|it| host.eq_ignore_ascii_case(it))
                || Grant::for_host(host, port).is_some_and(Grant::is_local)
                    && self.upstream.address.is_local();
        is_same_host && port == self.upstream.port
            || told.is_some_and(|it| it.1.eq_ignore_ascii_case(authority))
    }

    /// The route's path for one of the upstream's, where `proxy` replaces the path. A path that is under the
    /// route's already has been made by an application that knows its prefix, and stays.
    fn path(&self, path: &str) -> Option<String> {
        let (base, prefix) =
            (self.upstream.path?.trim_end_matches('/'), self.folder.trim_end_matches('/'));
        let rest = below(base, path).filter(|_| path.starts_with('/') && !self.route.exact)?;
        if below(prefix, path).is_some() && below(prefix, base).is_none() {
            return None;
        }
        let inside = rest.trim_start_matches(['/', '\\']);
        Some(if prefix.is_empty() { format!("/{inside}") } else { format!("{prefix}{rest}") })
    }

    fn cookie(&self, cookie: &str) -> Option<String> {
        let mut start = 0;
        for attribute in cookie.split_inclusive(';') {
            let end = start + attribute.trim_end_matches(';').len();
            if let Some((name, path)) = cookie[start..end].split_once('=').filter(|_| start > 0)
                && name.trim().eq_ignore_ascii_case("path")
            {
                // A browser drops a `__Host-` cookie whose path is not `/`.
                let path = self.path(path.trim()).filter(|_| !cookie.starts_with("__Host-"))?;
                return Some(format!("{}{name}={path}{}", &cookie[..start], &cookie[end..]));
            }
            start += attribute.len();
        }
        None
    }
}

fn without_default_port(authority: &str) -> &str {
    authority.strip_suffix(":80").or(authority.strip_suffix(":443")).unwrap_or(authority)
}

/// What follows `folder`, which has no trailing slash, if `path` is that or is below it.
fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
}

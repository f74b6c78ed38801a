//! Finds the route of a request: the longest path wins, and then the most exact host.

use alloc::{boxed::Box, vec::Vec};
use core::{cell::RefCell, cmp::Reverse, fmt};

use pinnace_abi::archive::Archive;
use pinnace_http::{Exchange, Request, Status, Transport};
use pinnace_settings::{Action, Config, Mistake, Route};

use crate::{Site, proxy::Proxy, site::path};

/// What answers a route's requests.
pub enum Answer {
    Files(Site),
    Redirect(Status, &'static str),
    Proxy(Proxy),
    Refuse(Status),
}

/// A route, for one of its hosts.
struct Entry {
    host: Option<&'static str>,
    prefix: &'static str,
    route: &'static Route,
    answer: Option<&'static Answer>,
}

#[derive(Default)]
pub struct Routes {
    entries: Vec<Entry>,
    /// The path being looked up. It is never held across a wait.
    scratch: RefCell<Vec<u8>>,
}

impl Routes {
    pub fn new(config: &'static Config, archive: Archive<'static>) -> Result<Self, Mistake> {
        let mut entries = Vec::<Entry>::new();
        // An action has only codes that are valid.
        let status = |code| Status::new(code).unwrap_or(Status::INTERNAL_SERVER_ERROR);
        for route in &config.routes {
            let answer = route.action()?.map(|action| match action {
                Action::Files { root, fallback } => {
                    Answer::Files(Site::below(archive, &config.http, root, fallback))
                }
                Action::Redirect(code, to) => Answer::Redirect(status(code), to),
                Action::Proxy(upstream) => Answer::Proxy(Proxy::new(upstream)),
                Action::Respond(code) => Answer::Refuse(status(code)),
            });
            let answer = answer.map(|answer| &*Box::leak(Box::new(answer)));
            let hosts = route.hosts.iter().map(|host| Some(host.as_str()));
            for host in hosts.chain(route.hosts.is_empty().then_some(None)) {
                let entry = Entry { host, prefix: route.prefix(), route, answer };
                entries.insert(entries.partition_point(|it| it.rank() <= entry.rank()), entry);
            }
        }
        Ok(Self { entries, ..Self::default() })
    }

    /// Gives `exchange` the fields of every route that matches. Returns the answer of the best
    /// that has one, with that route's path.
    #[inline]
    pub fn find(
        &self,
        request: &Request<'_>,
        exchange: &mut Exchange<'_, impl Transport>,
    ) -> Result<Option<(&'static Answer, &'static str)>, Status> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        let (host, path) =
            (host_name(request).unwrap_or_default(), &mut *self.scratch.borrow_mut());
        path::resolve(request.path(), path).ok_or(Status::BAD_REQUEST)?;
        let mut found = None;
        for entry in self.entries.iter().filter(|entry| entry.matches(host, path)) {
            entry.route.headers.iter().for_each(|(name, value)| exchange.preset(name, value));
            found = found.or(entry.answer.map(|answer| (answer, entry.prefix)));
        }
        Ok(found)
    }

    /// What follows `prefix` in `target`, still encoded. Another server may read dot segments and
    /// encoded slashes in its own way, so a target that needs them to match is refused.
    pub fn below<'a>(&self, prefix: &str, target: &'a str) -> Result<&'a str, Status> {
        let mut rest = target;
        for name in prefix.split('/').filter(|name| !name.is_empty()) {
            let names = rest.trim_start_matches('/');
            let first;
            (first, rest) = names.split_at(names.find('/').unwrap_or(names.len()));
            if !percent_encoding::percent_decode_str(first).eq(name.bytes()) {
                return Err(Status::BAD_REQUEST);
            }
        }
        let decoded = &mut *self.scratch.borrow_mut();
        decoded.clear();
        decoded.extend(percent_encoding::percent_decode_str(rest));
        // Some servers take a backslash for a slash, or end a name at a semicolon.
        let climbs = |name: &[u8]| name == b".." || name.starts_with(b"..;");
        let is_plain = !decoded.split(|byte| b"/\\".contains(byte)).any(climbs)
            && rest != "*"
            && !rest.contains('\\');
        if is_plain { Ok(rest) } else { Err(Status::BAD_REQUEST) }
    }
}

impl Entry {
    fn rank(&self) -> impl Ord {
        (Reverse(self.prefix.len()), self.host.map_or(2, |host| u8::from(host.starts_with('*'))))
    }

    fn matches(&self, host: &str, path: &[u8]) -> bool {
        let rest = path.strip_prefix(self.prefix.as_bytes());
        rest.is_some_and(|rest| self.prefix.is_empty() || matches!(rest, [] | [b'/', ..]))
            && self.host.is_none_or(|pattern| pinnace_tls::is_named(pattern, host))
    }
}

/// The host that a client asked for, and the port if it named one.
pub fn split_host<'a>(request: &Request<'a>) -> Option<(&'a str, Option<&'a str>)> {
    let host = request.host()?;
    let port = host.rsplit_once(':').filter(|_| !host.ends_with(']'));
    Some(port.map_or((host, None), |(name, port)| (name, Some(port)))).filter(|it| !it.0.is_empty())
}

fn host_name<'a>(request: &Request<'a>) -> Option<&'a str> {
    split_host(request).map(|(name, _)| name.strip_suffix('.').unwrap_or(name))
}

/// `base` with `rest` below it, as two pieces that have one slash between them.
pub fn join<'a>(base: &'a str, rest: &'a str) -> [&'a str; 2] {
    match rest.strip_prefix('/') {
        Some(inside) if base.ends_with('/') => [base, inside],
        _ => [base, rest],
    }
}

/// Where a redirect leads.
pub struct Location<'a> {
    pub to: &'a str,
    pub rest: &'a str,
    pub query: Option<&'a str>,
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.to.contains(['?', '#']) {
            return out.write_str(self.to);
        }
        let [to, rest] = join(self.to, self.rest);
        // `//host` and `/\host` would lead off the site.
        write!(out, "{to}{}", if to == "/" { rest.trim_start_matches(['/', '\\']) } else { rest })?;
        self.query.map_or(Ok(()), |query| write!(out, "?{query}"))
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn only_a_target_that_plainly_starts_with_the_path_is_passed_on() {
        for (target, expected) in [
            ("/a/b", Some("")),
            ("//a//%62/c%2fd/", Some("/c%2fd/")),
            ("/a/b/..c/./", Some("/..c/./")),
            ("/a%2fb/c", None),
            ("/x/../a/b", None),
            ("/a/b/c/%2e%2e/d", None),
            ("/a/b/..;/admin", None),
            ("/a/b/..%5cadmin", None),
            ("/a/b/admin\\x", None),
        ] {
            assert_eq!(Routes::default().below("a/b", target).ok(), expected, "{target}");
        }
    }

    #[test]
    fn the_settings_allow_exactly_the_headers_that_a_response_can_carry() {
        let characters = || (0..=255u8).map(|byte| char::from(byte).to_string());
        let reserved = ["", "Connection", "Content-Length", "Date", "Transfer-Encoding"];
        let names = characters().chain(reserved.map(Into::into)).map(|name| (name, "a".into()));
        for (name, value) in names.chain(characters().map(|value| ("a".into(), value))) {
            let is_settable = pinnace_http::is_settable(&name, value.as_bytes());
            let route = Route { headers: [(name, value)].into(), ..Route::default() };
            let config = Config { routes: [route].into(), ..Config::default() };
            assert_eq!(config.check().is_ok(), is_settable, "{:?}", config.routes);
        }
    }

    #[test]
    fn a_redirect_keeps_the_rest_and_stays_on_its_host() {
        for (to, rest, expected) in [
            ("https://example.com", "/a", "https://example.com/a?q"),
            ("/new/", "/a", "/new/a?q"),
            ("/new", "", "/new?q"),
            ("/", "//elsewhere", "/elsewhere?q"),
            ("/", "/\\elsewhere", "/elsewhere?q"),
            ("/page?from=old", "/a", "/page?from=old"),
        ] {
            assert_eq!(Location { to, rest, query: Some("q") }.to_string(), expected);
        }
    }
}

//! Finds the route of a request: the longest path wins, and then the most exact host.

use alloc::{boxed::Box, format, vec::Vec};
use core::{cell::RefCell, cmp::Reverse};

use pinnace_abi::archive::Archive;
use pinnace_http::{Exchange, Request, Status, Transport};
use pinnace_settings::{Action, Config, Mistake, Route};

use crate::{
    admission::RouteLoad,
    proxy::Proxy,
    route_metrics::RouteCounts,
    site::{Site, path},
    url::host_name,
};

/// What answers a route's requests.
pub enum Responder {
    Files(Site),
    Redirect(Status, &'static str),
    Proxy(Proxy),
    Status(Status),
}

/// What answers a route, and the requests that it has under way.
pub struct Target {
    pub responder: Responder,
    pub load: RouteLoad,
    pub counts: RouteCounts,
}

impl Target {
    pub fn proxy(&self) -> Option<&Proxy> {
        if let Responder::Proxy(proxy) = &self.responder { Some(proxy) } else { None }
    }
}

/// A route, for one of its hosts.
struct Entry {
    host: Option<&'static str>,
    prefix: &'static str,
    route: &'static Route,
    target: Option<&'static Target>,
}

#[derive(Default)]
pub struct Routes {
    /// Sorted by rank, so that the best match comes first.
    entries: Vec<Entry>,
    /// The path being looked up. It is never borrowed across an await.
    scratch: RefCell<Vec<u8>>,
}

impl Routes {
    pub fn new(config: &'static Config, archive: Archive<'static>) -> Result<Self, Mistake> {
        let mut entries = Vec::<Entry>::new();
        // An action has only codes that are valid.
        let status = |code| Status::new(code).unwrap_or(Status::INTERNAL_SERVER_ERROR);
        for route in &config.routes {
            let responder = route.action()?.map(|action| match action {
                Action::Files { root, fallback } => {
                    Responder::Files(Site::with_root(archive, &config.http, root, fallback))
                }
                Action::Redirect(code, to) => Responder::Redirect(status(code), to),
                Action::Proxy(upstream) => Responder::Proxy(Proxy::new(upstream)),
                Action::Respond(code) => Responder::Status(status(code)),
            });
            let target = responder.map(|responder| Target {
                load: RouteLoad::new(!matches!(responder, Responder::Proxy(_))),
                counts: RouteCounts::new(format!(
                    "{}/{}",
                    route.hosts.first().map_or("", |it| it),
                    route.prefix()
                )),
                responder,
            });
            let target = target.map(|target| &*Box::leak(Box::new(target)));
            let hosts = route.hosts.iter().map(|host| Some(host.as_str()));
            for host in hosts.chain(route.hosts.is_empty().then_some(None)) {
                let entry = Entry { host, prefix: route.prefix(), route, target };
                entries.insert(entries.partition_point(|it| it.rank() <= entry.rank()), entry);
            }
        }
        Ok(Self { entries, ..Self::default() })
    }

    /// Presets on `exchange` the headers of every route that matches. Returns the target of the
    /// best such route that has one, with that route's path.
    #[inline]
    pub fn find(
        &self,
        request: &Request<'_>,
        exchange: &mut Exchange<'_, impl Transport>,
    ) -> Result<Option<(&'static Target, &'static str)>, Status> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        let (host, path) =
            (host_name(request).unwrap_or_default(), &mut *self.scratch.borrow_mut());
        path::resolve(request.path(), path).ok_or(Status::BAD_REQUEST)?;
        let mut found = None;
        for entry in self.entries.iter().filter(|entry| entry.matches(host, path)) {
            entry
                .route
                .headers
                .iter()
                .for_each(|(name, value)| exchange.preset_header(name, value));
            found = found.or(entry.target.map(|target| (target, entry.prefix)));
        }
        Ok(found)
    }

    /// What follows `prefix` in `target`, still encoded. Another server may read dot segments and
    /// encoded slashes in its own way, so a target that needs them to match is refused.
    pub fn strip_prefix<'a>(&self, prefix: &str, target: &'a str) -> Result<&'a str, Status> {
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
        let is_parent = |name: &[u8]| name == b".." || name.starts_with(b"..;");
        let is_plain = !decoded.split(|byte| b"/\\".contains(byte)).any(is_parent)
            && rest != "*"
            && !rest.contains('\\');
        if is_plain { Ok(rest) } else { Err(Status::BAD_REQUEST) }
    }
}

impl Entry {
    /// Lower is better: a longer path, and then an exact host, a wildcard, any host.
    fn rank(&self) -> impl Ord {
        (Reverse(self.prefix.len()), self.host.map_or(2, |host| u8::from(host.starts_with('*'))))
    }

    fn matches(&self, host: &str, path: &[u8]) -> bool {
        let rest = path.strip_prefix(self.prefix.as_bytes());
        rest.is_some_and(|rest| self.prefix.is_empty() || matches!(rest, [] | [b'/', ..]))
            && self.host.is_none_or(|pattern| pinnace_tls::name_matches(pattern, host))
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn only_a_target_that_plainly_starts_with_the_path_is_forwarded() {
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
            assert_eq!(Routes::default().strip_prefix("a/b", target).ok(), expected, "{target}");
        }
    }

    #[test]
    fn the_settings_allow_exactly_the_headers_that_a_response_can_carry() {
        let characters = || (0..=255u8).map(|byte| char::from(byte).to_string());
        let reserved = ["", "Connection", "Content-Length", "Date", "Transfer-Encoding"];
        let names = characters().chain(reserved.map(Into::into)).map(|name| (name, "a".into()));
        for (name, value) in names.chain(characters().map(|value| ("a".into(), value))) {
            let is_settable = pinnace_http::headers::is_settable(&name, value.as_bytes());
            let route = Route { headers: [(name, value)].into(), ..Route::default() };
            let config = Config { routes: [route].into(), ..Config::default() };
            assert_eq!(config.check().is_ok(), is_settable, "{:?}", config.routes);
        }
    }
}

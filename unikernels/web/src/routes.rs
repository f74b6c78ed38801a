//! Finds the routes of a request, and applies what they add to its response.

use alloc::{boxed::Box, collections::BTreeMap, format, string::String, vec::Vec};
use core::cell::RefCell;

use pinnace_abi::archive::Archive;
use pinnace_http::{ErrorPage, Exchange, Limits, Request, Status, Transport};
use pinnace_settings::{
    Action, Config, List, Mistake, Route, RouteTable, Settings, error_statuses,
};

use crate::{
    access::{self, Access, Destination},
    admission::RouteLoad,
    proxy::{Proxy, Shared},
    route_metrics::RouteCounts,
    site::{Site, path},
    url::host_name,
};

/// What answers a route's requests.
pub enum Responder {
    Files(Box<Site>),
    Redirect(Status, &'static str),
    Proxy(Box<Proxy>),
    Status(Status),
}

/// What answers a route, and the requests that it has under way.
pub struct Target {
    pub route: &'static Route,
    pub responder: Responder,
    pub load: RouteLoad,
    pub counts: RouteCounts,
}

impl Target {
    pub fn proxy(&self) -> Option<&Proxy> {
        if let Responder::Proxy(proxy) = &self.responder { Some(proxy) } else { None }
    }
}

struct Entry {
    route: &'static Route,
    target: Option<&'static Target>,
    error_pages: &'static [ErrorPage],
}

/// Working memory, which is never borrowed across an await.
#[derive(Default)]
struct Scratch {
    path: Vec<u8>,
    found: Vec<u16>,
}

#[derive(Default)]
pub struct Routes {
    table: RouteTable,
    entries: Vec<Entry>,
    /// The pages of `[http]`.
    error_pages: &'static [ErrorPage],
    /// The limits of `[http]`, if any route has its own.
    limits: Option<Limits>,
    /// The site as the stock handler serves it.
    site: Option<Site>,
    pub access: Option<Box<dyn Access>>,
    scratch: RefCell<Scratch>,
}

/// The limits that `[http]` sets.
pub fn limits(settings: &Settings) -> Limits {
    let mut limits = Limits::default();
    limits.max_body = settings.max_body;
    [limits.header_timeout, limits.body_timeout, limits.send_timeout, limits.keep_alive_timeout] =
        settings.timeouts();
    limits
}

/// The pages for single statuses come before those for classes.
fn error_pages(
    archive: Archive<'static>,
    pages: &BTreeMap<String, String>,
) -> &'static [ErrorPage] {
    let pages = pages.iter().filter_map(|(key, path)| {
        let file = archive.find(path.trim_start_matches('/').as_bytes())?;
        Some(ErrorPage {
            codes: error_statuses(key)?,
            media_type: file.media_type,
            body: file.bytes(),
        })
    });
    Vec::from_iter(pages).leak()
}

impl Routes {
    /// Unless `PROXY` is set, the proxy is not linked, and unless `FULL` is, neither are the parts that
    /// [`Config::needs_full_program`] names.
    pub fn new<const PROXY: bool, const FULL: bool>(
        config: &'static Config,
        archive: Archive<'static>,
    ) -> Result<Self, Mistake> {
        let (mut entries, mut shared) =
            (Vec::with_capacity(config.routes.len()), Shared::new(config));
        // An action has only codes that are valid.
        let status = |code| Status::new(code).unwrap_or(Status::INTERNAL_SERVER_ERROR);
        for route in &config.routes {
            let responder = match route.action()? {
                None => None,
                Some(Action::Files(files)) => {
                    Some(Responder::Files(Site::for_route(archive, &config.http, files).into()))
                }
                Some(Action::Redirect(code, to)) => Some(Responder::Redirect(status(code), to)),
                Some(Action::Proxy(_)) if !PROXY => {
                    return Err(Mistake::new(
                        "proxy",
                        "this unikernel has no proxy; leave out --unikernel",
                    ));
                }
                Some(Action::Proxy(upstreams)) => Some(Responder::Proxy(
                    Proxy::new::<FULL>(route, upstreams, &mut shared)?.into(),
                )),
                Some(Action::Respond(code)) => Some(Responder::Status(status(code))),
            };
            let target = responder.map(|responder| Target {
                route,
                load: RouteLoad::new(!matches!(responder, Responder::Proxy(_))),
                counts: RouteCounts::new(format!(
                    "{}{}/{}",
                    if route.exact { "=" } else { "" },
                    route.hosts.first().map_or("", |it| it),
                    route.prefix()
                )),
                responder,
            });
            let target = target.map(|target| &*Box::leak(Box::new(target)));
            if FULL && let Some(proxy) = target.and_then(Target::proxy) {
                proxy.start_health_checks();
            }
            entries.push(Entry {
                route,
                target,
                error_pages: error_pages(archive, &route.error_pages),
            });
        }
        let has_limits =
            |it: &Route| it.max_body.is_some() || it.body_timeout.or(it.send_timeout).is_some();
        Ok(Self {
            table: RouteTable::new(&config.routes, false),
            entries,
            error_pages: error_pages(archive, &config.http.error_pages),
            limits: config.routes.iter().any(has_limits).then(|| limits(&config.http)),
            site: Some(Site::new(archive, &config.http)),
            access: if FULL { access::new(config)? } else { None },
            scratch: RefCell::default(),
        })
    }

    /// Whether there is nothing for [`find`](Self::find) to do.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.error_pages.is_empty()
    }

    /// Gives `exchange` the headers, error pages and limits of every route that matches. Returns the
    /// target of the best such route that has one.
    pub fn find(
        &self,
        request: &Request<'_>,
        exchange: &mut Exchange<'_, impl Transport>,
    ) -> Result<Option<&'static Target>, Status> {
        let Scratch { path, found } = &mut *self.scratch.borrow_mut();
        found.clear();
        let is_valid = self.entries.is_empty() || path::resolve(request.path(), path).is_some();
        if is_valid {
            let host = self.table.has_hosts().then(|| host_name(request));
            self.table.find(host.unwrap_or_default(), path, found);
        }
        let matched = || found.iter().rev().filter_map(|&it| self.entries.get(usize::from(it)));
        let (target, mut name) = (matched().find_map(|it| it.target), None);
        for Entry { route, error_pages, .. } in matched() {
            if route.files.is_empty()
                || has_name(
                    &route.files,
                    name.get_or_insert_with(|| self.served_name(request, target, path)),
                )
            {
                route.headers.iter().for_each(|(name, value)| exchange.preset_header(name, value));
            }
            error_pages.iter().for_each(|page| exchange.preset_error_page(page));
        }
        self.error_pages.iter().for_each(|page| exchange.preset_error_page(page));
        if let Some(mut limits) = self.limits {
            for Entry { route, .. } in matched().rev() {
                limits.max_body = route.max_body.map_or(limits.max_body, |it| it.0);
                limits.body_timeout = route.body_timeout.map_or(limits.body_timeout, |it| it.get());
                limits.send_timeout = route.send_timeout.map_or(limits.send_timeout, |it| it.get());
            }
            exchange.set_limits(&limits);
            if request.body_len().is_some_and(|len| len > limits.max_body) {
                return Err(Status::CONTENT_TOO_LARGE);
            }
        }
        if is_valid { Ok(target) } else { Err(Status::BAD_REQUEST) }
    }

    /// What will make something of a request's path.
    pub fn destination<'a>(&'a self, target: Option<&'a Target>) -> Destination<'a> {
        match target.map(|it| &it.responder) {
            None => self.site.as_ref().map_or(Destination::None, Destination::Handler),
            Some(Responder::Files(site)) => Destination::Files(site),
            Some(Responder::Proxy(_)) => Destination::Upstream,
            Some(_) => Destination::None,
        }
    }

    /// The name of the file that will be served, or else the last name in `path`.
    fn served_name<'a>(
        &self,
        request: &Request<'_>,
        target: Option<&Target>,
        path: &'a [u8],
    ) -> &'a [u8] {
        let file = self.destination(target).site().and_then(|it| it.served_file(request.path()));
        path::file_name(file.map_or(path, |it| it.path))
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
        let decoded = &mut self.scratch.borrow_mut().path;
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

/// Whether `name` fits one of the `patterns`, in any letter case.
fn has_name(patterns: &List, name: &[u8]) -> bool {
    patterns.iter().any(|pattern| match pattern.split_once('*') {
        None => name.eq_ignore_ascii_case(pattern.as_bytes()),
        Some((start, end)) => {
            name.len() >= start.len() + end.len()
                && name[..start.len()].eq_ignore_ascii_case(start.as_bytes())
                && name[name.len() - end.len()..].eq_ignore_ascii_case(end.as_bytes())
        }
    })
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn the_default_settings_give_the_default_limits() {
        let (ours, theirs) = (limits(&Settings::default()), Limits::default());
        assert_eq!(format!("{ours:?}"), format!("{theirs:?}"));
    }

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

//! Decides whether a request is let in, by the `allow`, `rate` and `auth` of every route that matches.
//!
//! One resource can have many paths, and a rule that matches any of them applies. A file is also at the
//! paths of its index, its clean URL and its compressed forms. An application may read a path more loosely
//! than we do, so the rules are also tried on that reading.

mod bcrypt;
mod passwords;
mod rate;

use alloc::{boxed::Box, vec::Vec};
use core::{
    cell::RefCell,
    net::{IpAddr, Ipv6Addr},
    pin::Pin,
    time::Duration,
};

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use pinnace_http::{Request, Status};
use pinnace_settings::{Config, Mistake, Route, RouteTable, parse_networks};

use self::{
    passwords::{Credentials, Passwords},
    rate::RateTable,
};
use crate::{
    site::{Site, path},
    url::host_name,
};

/// What will make something of a request's path.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Files(&'a Site),
    /// The service's handler, which may pass the request on to this site.
    Handler(&'a Site),
    Upstream,
    None,
}

impl<'a> Destination<'a> {
    pub fn site(self) -> Option<&'a Site> {
        if let Self::Files(site) | Self::Handler(site) = self { Some(site) } else { None }
    }
}

/// Why a request is not let in.
pub struct Denial {
    pub status: Status,
    pub retry_after: Option<Duration>,
}

impl From<Status> for Denial {
    fn from(status: Status) -> Self {
        Self { status, retry_after: None }
    }
}

/// The check of a password that has not been seen before.
pub type Verification<'a> = Pin<Box<dyn Future<Output = Result<(), Denial>> + 'a>>;

/// The rules of all routes. They are a trait object, so that a program with none does not link them.
pub trait Access {
    /// Judges a request, as far as that can be done at once.
    fn check(
        &self,
        request: &Request<'_>,
        client: Option<IpAddr>,
        destination: Destination<'_>,
    ) -> Result<Option<Verification<'_>>, Denial>;

    /// The user whose right password a request has. Any other name is a stranger's text, or a
    /// password in the wrong box.
    fn user(&self, request: &Request<'_>) -> Option<&'static str>;
}

/// The rules, if any route has some.
pub fn new(config: &'static Config) -> Result<Option<Box<dyn Access>>, Mistake> {
    let routes = Vec::from_iter(config.routes.iter().filter(|it| it.has_access_rules()).cloned());
    if routes.is_empty() {
        return Ok(None);
    }
    let (table, lowercase_table) =
        (RouteTable::new(&routes, false), RouteTable::new(&routes, true));
    let rates = RateTable::new(routes.iter().any(|it| it.rate.is_some()));
    let rule = |route: Route| {
        let networks = route.allow.as_ref().map(|it| parse_networks("allow", it)).transpose()?;
        // With a file that is missing, nobody is let in.
        let file = route.auth.as_ref().map(|name| config.users.iter().position(|it| it.0 == *name));
        Ok(Rule { networks, password_file: file.map(|it| it.unwrap_or(usize::MAX)), route })
    };
    let rules = routes.into_iter().map(rule).collect::<Result<_, Mistake>>()?;
    let (passwords, scratch) = (Passwords::new(&config.users), RefCell::default());
    Ok(Some(Box::new(Rules { table, lowercase_table, rules, rates, passwords, scratch })))
}

struct Rule {
    route: Route,
    networks: Option<Vec<IpNet>>,
    password_file: Option<usize>,
}

struct Rules {
    table: RouteTable,
    lowercase_table: RouteTable,
    rules: Vec<Rule>,
    rates: RateTable,
    passwords: Passwords,
    scratch: RefCell<Scratch>,
}

#[derive(Default)]
struct Scratch {
    path: Vec<u8>,
    with_slash: Vec<u8>,
    found: Vec<u16>,
    credentials: Credentials,
}

impl Rules {
    /// Leaves in `scratch.found` each rule that applies, once.
    fn find(&self, request: &Request<'_>, destination: Destination<'_>, scratch: &mut Scratch) {
        let Scratch { path, with_slash, found, .. } = scratch;
        let host = host_name(request);
        found.clear();
        // An exact rule covers its path with a trailing slash and without one.
        let mut visit = |table: &RouteTable, path: &[u8]| {
            let bare = path.strip_suffix(b"/").unwrap_or(path);
            with_slash.clear();
            with_slash.extend(bare.iter().chain(b"/"));
            [bare, with_slash].into_iter().for_each(|path| table.find(host, path, found));
        };
        path::resolve(request.path(), path);
        visit(&self.table, path);
        if let Some(site) = destination.site() {
            site.visit_other_paths(request.path(), path, |path| visit(&self.table, path));
        }
        if matches!(destination, Destination::Handler(_) | Destination::Upstream) {
            let target = request.path();
            // Tomcat removes each parameter, up to a slash that is not encoded, before it decodes.
            let names = target.split('/').flat_map(|name| name.split(';').next());
            let bare = target.contains(';').then(|| Vec::from_iter(names).join("/"));
            for target in [target].into_iter().chain(bare.as_deref()) {
                read_loosely(target, path);
                if matches!(destination, Destination::Upstream) {
                    path.make_ascii_lowercase();
                    visit(&self.lowercase_table, path);
                } else {
                    visit(&self.table, path);
                }
            }
        }
        found.sort_unstable();
        found.dedup();
    }
}

/// Decodes `target` as some applications do: a backslash is a slash, a semicolon ends a name, and `..` is
/// an ordinary name.
fn read_loosely(target: &str, path: &mut Vec<u8>) {
    path.clear();
    let (mut start, mut is_parameter) = (0, false);
    for byte in percent_decode_str(target).chain(*b"/") {
        match byte {
            b'/' | b'\\' => {
                if matches!(path[start..], [] | [b'.']) {
                    path.truncate(start)
                } else {
                    path.push(b'/')
                }
                (start, is_parameter) = (path.len(), false);
            }
            b';' => is_parameter = true,
            _ if is_parameter => {}
            _ => path.push(byte),
        }
    }
}

/// What counts as one client: an IPv4 address, or an IPv6 /64.
fn client_key(client: Option<IpAddr>) -> IpAddr {
    match client.unwrap_or(Ipv6Addr::UNSPECIFIED.into()) {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Access for Rules {
    fn check(
        &self,
        request: &Request<'_>,
        client: Option<IpAddr>,
        destination: Destination<'_>,
    ) -> Result<Option<Verification<'_>>, Denial> {
        let scratch = &mut *self.scratch.borrow_mut();
        self.find(request, destination, scratch);
        let Scratch { found, credentials, .. } = scratch;
        let rules = || found.iter().map(|&number| (number, &self.rules[usize::from(number)]));
        let has_client = |networks: &Vec<IpNet>| {
            client.is_some_and(|ip| networks.iter().any(|it| it.contains(&ip)))
        };
        if !rules().filter_map(|(_, it)| it.networks.as_ref()).all(has_client) {
            return Err(Status::FORBIDDEN.into());
        }
        let limits = rules()
            .filter_map(|(number, Rule { route, .. })| Some((number, route.rate?, route.burst)));
        if let Err(wait) = self.rates.take(client_key(client), limits) {
            return Err(Denial { status: Status::TOO_MANY_REQUESTS, retry_after: Some(wait) });
        }
        let mut files = rules().filter_map(|(_, it)| it.password_file).peekable();
        if files.peek().is_none() {
            return Ok(None);
        }
        credentials.read(request).ok_or(Status::UNAUTHORIZED)?;
        let unverified =
            Vec::from_iter(files.filter(|&file| !self.passwords.is_known(file, credentials)));
        if unverified.is_empty() {
            return Ok(None);
        }
        let credentials = credentials.clone();
        Ok(Some(Box::pin(async move {
            for file in unverified {
                self.passwords.verify(file, &credentials, client_key(client)).await.map_err(
                    |status| {
                        let retry_after =
                            (status == Status::TOO_MANY_REQUESTS).then_some(Duration::from_secs(1));
                        Denial { status, retry_after }
                    },
                )?;
            }
            Ok(())
        })))
    }

    fn user(&self, request: &Request<'_>) -> Option<&'static str> {
        let credentials = &mut self.scratch.borrow_mut().credentials;
        credentials.read(request)?;
        self.passwords.known_user(credentials)
    }
}

//! Finds a redirect that leads to redirects for ever.

use alloc::{format, string::String, vec::Vec};

use crate::{
    mistake::Mistake,
    route::{Action, Route},
    table::RouteTable,
};

/// Browsers give up after this many.
const MAX_REDIRECTS: usize = 20;

/// Follows each redirect from its own path. `https_port` is the image's, if it has one.
pub fn check(routes: &[Route], https_port: Option<u16>) -> Result<(), Mistake> {
    let table = RouteTable::new(routes, false);
    let answers = Vec::from_iter(routes.iter().map(|it| it.action().ok().flatten()));
    // The host and the path that a request is sent on to, if that is again this image.
    let follow = |(host, path): &(String, String)| {
        let mut found = Vec::new();
        table.find(host.as_bytes(), &path.as_bytes()[1..], &mut found);
        let number =
            found.iter().rev().map(|&it| usize::from(it)).find(|&it| answers[it].is_some())?;
        let Some(Action::Redirect(_, to)) = answers[number] else { return None };
        let rest = path.get(1 + routes[number].prefix().len()..).unwrap_or_default();
        let (host, to) = match to.strip_prefix("https://").filter(|_| https_port == Some(443)) {
            Some(url) => Some(url.split_at(url.find('/').unwrap_or(url.len()))).filter(|it| {
                routes[number].hosts.iter().any(|own| own.eq_ignore_ascii_case(it.0))
            })?,
            None => Some((host.as_str(), to))
                .filter(|_| to.starts_with('/') && !to.starts_with("//"))?,
        };
        let path = match to.split_once(['?', '#']) {
            Some((path, _)) => format!("/{path}"),
            None if rest.is_empty() || routes[number].exact => format!("/{to}"),
            None => format!("/{to}/{rest}"),
        };
        Some((host.into(), path.replace("//", "/").replace("//", "/")))
    };
    for (number, route) in routes.iter().enumerate().filter(|(_, it)| it.redirect.is_some()) {
        let host = route.hosts.first().map(|it| it.replace('*', "any")).unwrap_or_default();
        let start = (host, route.path.clone().unwrap_or_else(|| "/".into()));
        if core::iter::successors(Some(start), follow).nth(MAX_REDIRECTS).is_some() {
            let remedy = "this is a redirect loop; add `exact = true` to redirect this path alone, \
                or give its target a route";
            return Err(Mistake::new(&format!("route.{number}.redirect"), remedy));
        }
    }
    Ok(())
}

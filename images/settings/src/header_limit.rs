//! The limit on the headers that routes add to one response.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    format,
    string::String,
};

use crate::{mistake::Mistake, route::Route};

/// The most bytes of such headers. They must leave room for the rest of a response's head.
const MAX_LEN: usize = 4 << 10;
/// The pattern of a route that names no host.
const ANY: &str = "";

/// Checks the total for every path and host. The error names the last route that adds to it.
pub fn check(routes: &[Route]) -> Result<(), Mistake> {
    let with_headers = || routes.iter().enumerate().filter(|(_, it)| !it.headers.is_empty());
    for path in BTreeSet::from_iter(with_headers().map(|(_, it)| it.prefix())) {
        // For each host pattern, the bytes that it adds and the last route that has it.
        let mut sums = BTreeMap::<String, (usize, usize)>::new();
        for (number, route) in with_headers().filter(|(_, it)| covers(it.prefix(), path)) {
            let len: usize =
                route.headers.iter().map(|(name, value)| name.len() + value.len() + 4).sum();
            for pattern in patterns(route) {
                let sum = sums.entry(pattern).or_default();
                *sum = (sum.0 + len, number);
            }
        }
        for host in sums.keys() {
            let wildcard = wildcard(host);
            let matching = BTreeSet::from([ANY, host, wildcard.as_deref().unwrap_or(ANY)]);
            let parts = matching.into_iter().filter_map(|pattern| sums.get(pattern));
            let (len, last) = parts.fold((0, 0), |all, it| (all.0 + it.0, all.1.max(it.1)));
            if len > MAX_LEN {
                let remedy =
                    "with those of other routes that match, they are over 4 KiB; shorten them";
                return Err(Mistake::new(&format!("route.{last}.headers"), remedy));
            }
        }
    }
    Ok(())
}

fn covers(prefix: &str, path: &str) -> bool {
    path.strip_prefix(prefix)
        .is_some_and(|rest| prefix.is_empty() || rest.is_empty() || rest.starts_with('/'))
}

/// A route's hosts, such that no request matches two of them.
fn patterns(route: &Route) -> BTreeSet<String> {
    let mut all = BTreeSet::from_iter(route.hosts.iter().map(|it| it.to_ascii_lowercase()));
    if all.is_empty() {
        all.insert(ANY.into());
    }
    let is_covered = |host: &str| wildcard(host).is_some_and(|it| it != host && all.contains(&it));
    all.iter().filter(|host| !is_covered(host)).cloned().collect()
}

fn wildcard(host: &str) -> Option<String> {
    host.split_once('.').map(|(_, parent)| format!("*.{parent}"))
}

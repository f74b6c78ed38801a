//! Splitting and joining the parts of URLs.

use core::fmt;

use pinnace_http::Request;

/// The host that a client asked for, and the port if it named one.
pub fn split_host<'a>(request: &Request<'a>) -> Option<(&'a str, Option<&'a str>)> {
    let host = request.host()?;
    let port = host.rsplit_once(':').filter(|_| !host.ends_with(']'));
    Some(port.map_or((host, None), |(name, port)| (name, Some(port)))).filter(|it| !it.0.is_empty())
}

/// The host that a client asked for, without a port or a trailing dot. It is empty if there is none.
#[inline]
pub fn host_name<'a>(request: &Request<'a>) -> &'a [u8] {
    let host = request.host_bytes().unwrap_or_default();
    let last_other = host.iter().rposition(|byte| !byte.is_ascii_digit());
    let name = &host[..last_other.filter(|&at| host[at] == b':').unwrap_or(host.len())];
    name.strip_suffix(b".").unwrap_or(name)
}

/// `base` with `rest` below it, as two parts that have one slash between them.
pub fn join<'a>(base: &'a str, rest: &'a str) -> [&'a str; 2] {
    match rest.strip_prefix('/') {
        Some(inside) if base.ends_with('/') => [base, inside],
        _ => [base, rest],
    }
}

/// The `Location` of a redirect: `to`, with the `rest` of the request's path and its `query`.
/// A `to` that has its own query or fragment is used as it is.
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
        // `//host` and `/\host` would redirect to another host.
        write!(out, "{to}{}", if to == "/" { rest.trim_start_matches(['/', '\\']) } else { rest })?;
        self.query.map_or(Ok(()), |query| write!(out, "?{query}"))
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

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

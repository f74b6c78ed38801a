//! Finds the mistakes in routes.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    format,
    string::String,
    vec::Vec,
};

use crate::{
    list::parse_networks,
    mistake::Mistake,
    route::{Route, error_statuses},
    upstream::{Protocol, is_url_path},
};

/// The manifest has a copy of each route, and must stay short enough for the loader.
const MAX_ROUTES: usize = 4096;
/// The response headers that only the server may set.
const SERVER_HEADERS: &[&str] =
    &["connection", "content-length", "date", "server", "transfer-encoding"];
/// The request headers that only the proxy may set.
const PROXY_HEADERS: &[&str] =
    &["connection", "content-length", "expect", "keep-alive", "te", "transfer-encoding", "upgrade"];
/// The values of `request_headers` that stand for something about the request.
pub const VARIABLES: [&str; 3] = ["$remote_addr", "$host", "$scheme"];
const MAX_REQUEST_HEADERS_LEN: usize = 4 << 10;

/// Checks each route, and that no two answer the same requests.
pub fn check(routes: &[Route]) -> Result<(), Mistake> {
    if routes.len() > MAX_ROUTES {
        let remedy = format!("there may be at most {MAX_ROUTES} routes; remove some");
        return Err(Mistake::new(&format!("route.{MAX_ROUTES}"), remedy));
    }
    let mut answered = BTreeSet::new();
    for (number, route) in routes.iter().enumerate() {
        let within =
            |Mistake { key, remedy }| Mistake { key: format!("route.{number}.{key}"), remedy };
        let checks = [check_match, check_proxy, check_access, check_headers];
        checks.iter().try_for_each(|check| check(route)).map_err(within)?;
        check_error_pages("error_pages", &route.error_pages).map_err(within)?;
        if route.action().map_err(within)?.is_none() {
            continue;
        }
        let hosts = route.hosts.iter().map(|it| it.to_ascii_lowercase());
        let hosts = BTreeSet::from_iter(hosts.chain(route.hosts.is_empty().then(String::new)));
        let exact = route.exact.then(|| route.path.as_deref().unwrap_or("/"));
        if !hosts.into_iter().all(|host| answered.insert((host, route.prefix(), exact))) {
            let remedy = "an earlier route answers for the same host and path; remove one";
            return Err(within(Mistake::new("", remedy)));
        }
    }
    Ok(())
}

fn require(is_right: bool, key: &str, remedy: &str) -> Result<(), Mistake> {
    is_right.then_some(()).ok_or_else(|| Mistake::new(key, remedy))
}

fn check_match(route: &Route) -> Result<(), Mistake> {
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
    let remedy = "write each as example.com or *.example.com, in ASCII and with no scheme or port";
    require(route.hosts.iter().all(is_name), "hosts", remedy)?;
    let remedy = "write it as /api, with no pattern or %-escape; it covers all below it, unless `exact` is set. \
        For headers by file name, use files = [\"*.js\"]";
    require(route.path.as_ref().is_none_or(is_plain), "path", remedy)?;
    let is_pattern = |it: &String| {
        !it.is_empty()
            && it.matches('*').count() <= 1
            && !it.contains(['/', '\\', '{', '|', '?', '['])
    };
    let remedy =
        "write each as a file's name with at most one *, such as *.js; `path` chooses the folder";
    require(route.files.iter().all(is_pattern), "files", remedy)?;
    let Route { hosts, path, exact, files, headers, .. } = route.clone();
    let only_headers = Route { hosts, path, exact, files, headers, ..Route::default() };
    let remedy = "give it only with `headers`, in a route of its own";
    require(route.files.is_empty() || *route == only_headers, "files", remedy)
}

fn check_proxy(route: &Route) -> Result<(), Mistake> {
    let keys = [
        ("timeout", route.timeout.is_some()),
        ("health_check", route.health_check.is_some()),
        ("upstream_ca", route.upstream_ca.is_some()),
        ("request_headers", !route.request_headers.is_empty()),
        ("compress", route.compress),
        ("upgrades", route.upgrades.is_some()),
        ("rewrite_cookie_paths", route.rewrite_cookie_paths),
        ("ignore_half_close", route.ignore_half_close),
    ];
    for (key, is_given) in keys {
        let remedy = match key {
            "compress" => "give it only with `proxy`; files are compressed when the image is built",
            _ => "give it only with `proxy`",
        };
        require(route.proxy.is_some() || !is_given, key, remedy)?;
    }
    route.action()?;
    let upstreams = route.upstreams();
    let is_target = |it: &str| is_url_path(&it.replacen('?', "", 1));
    require(
        route.health_check.as_deref().is_none_or(is_target),
        "health_check",
        "give a path, such as /healthz",
    )?;
    let has_check = route.health_check.is_some();
    require(
        route.health_interval.is_none() || has_check,
        "health_interval",
        "give it only with `health_check`",
    )?;
    let has_tls = upstreams.iter().any(|it| it.protocol == Protocol::Https);
    require(
        route.upstream_ca.is_none() || has_tls,
        "upstream_ca",
        "give it only with an https:// upstream",
    )?;
    let remedy = "give it only where the upstream's URL has a path, such as http://127.0.0.1:3000/";
    require(
        !route.rewrite_cookie_paths || upstreams.iter().any(|it| it.path.is_some()),
        "rewrite_cookie_paths",
        remedy,
    )?;
    for name in route.upgrades.iter().flat_map(|it| it.iter()) {
        require(
            name.splitn(2, '/').all(is_token),
            "upgrades",
            "give each protocol's name, such as websocket",
        )?;
        let lowercase = name.to_ascii_lowercase();
        let is_http =
            ["h2", "h2c", "http", "tls"].contains(&lowercase.split('/').next().unwrap_or_default());
        let remedy = "that upgrade would let later requests bypass the routes and their access rules; for HTTP/2, write the upstream as h2c://";
        require(!is_http, "upgrades", remedy)?;
    }
    Ok(())
}

fn check_access(route: &Route) -> Result<(), Mistake> {
    route.allow.iter().try_for_each(|it| parse_networks("allow", it).map(drop))?;
    require(route.burst.is_none() || route.rate.is_some(), "burst", "give it only with `rate`")?;
    require(route.burst.unwrap_or(0) <= 1_000_000, "burst", "give a number from 0 to 1000000")
}

fn check_headers(route: &Route) -> Result<(), Mistake> {
    for (name, value) in &route.headers {
        let remedy = "give a name without spaces or a colon, a value of one line, and no header that the server sets";
        require(
            is_allowed_header(name, value, SERVER_HEADERS),
            &format!("headers.{name}"),
            remedy,
        )?;
    }
    let mut names = BTreeSet::new();
    for (name, value) in &route.request_headers {
        let key = format!("request_headers.{name}");
        let remedy = "give a name without spaces or a colon, a value of one line, and no header about the \
            connection or the framing; WebSockets need none";
        require(
            is_allowed_header(name, value, PROXY_HEADERS) && value.trim_ascii() == value,
            &key,
            remedy,
        )?;
        require(
            names.insert(name.to_ascii_lowercase()),
            &key,
            "that header is given twice; remove one",
        )?;
        let remedy = "the only variables are $remote_addr, $host and $scheme, each as a whole value; the X-Forwarded- headers are set already";
        require(!has_variable(value) || VARIABLES.contains(&&**value), &key, remedy)?;
        require(
            !name.eq_ignore_ascii_case("host") || !value.is_empty(),
            &key,
            "every request needs a Host",
        )?;
    }
    let lens = Vec::from_iter(
        route.request_headers.iter().map(|(name, value)| name.len() + value.len() + 4),
    );
    require(
        lens.iter().sum::<usize>() <= MAX_REQUEST_HEADERS_LEN,
        "request_headers",
        "they are over 4 KiB; shorten them",
    )
}

pub fn check_error_pages(key: &str, pages: &BTreeMap<String, String>) -> Result<(), Mistake> {
    let remedy =
        "give each page a status from 400 to 599, or 4xx or 5xx, as in { 502 = \"down.html\" }";
    require(pages.keys().all(|it| error_statuses(it).is_some()), key, remedy)
}

/// Whether `text` seems to have one of nginx's variables or Caddy's placeholders.
pub fn has_variable(text: &str) -> bool {
    const STARTS: &str =
        "args document_ host http_ is_args proxy_ query_ remote_ request_ scheme server_ ssl_ uri";
    let is_known = |name: &str| STARTS.split(' ').any(|it| name.starts_with(it));
    let is_name =
        |it: &str| it.len() > 2 && it.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
    text.strip_prefix('$').is_some_and(is_name) || text.split(['$', '{']).skip(1).any(is_known)
}

fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&it))
}

/// Whether a header is well formed (RFC 9110, 5.5 and 5.6.2), and not `reserved`.
fn is_allowed_header(name: &str, value: &str, reserved: &[&str]) -> bool {
    is_token(name)
        && value.bytes().all(|byte| byte == b'\t' || !byte.is_ascii_control())
        && !reserved.iter().any(|ours| name.eq_ignore_ascii_case(ours))
}

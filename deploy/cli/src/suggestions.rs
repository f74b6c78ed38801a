//! What to write in place of a key that `pinnace.toml` does not have.

/// Words of nginx and Caddy, and what does their job here. A word that ends in `_` stands for all that start so.
const OTHER_SERVERS: [(&[&str], &str); 27] = [
    (
        &["server", "location", "handle", "handle_path", "routes"],
        "a [[route]] with `hosts` and `path`",
    ),
    (&["server_name", "host"], "`hosts` in a [[route]]"),
    (&["listen", "bind"], "`port` in [http] or [https], and `pinnace run --publish`"),
    (
        &["proxy_pass", "reverse_proxy", "upstream", "upstreams", "to", "grpc_pass"],
        "`proxy` in a [[route]], with one URL or a list",
    ),
    (&["proxy_set_header", "header_up", "request_header"], "`request_headers` in a [[route]]"),
    (&["add_header", "header", "header_down", "expires"], "`headers` in a [[route]]"),
    (&["client_max_body_size", "request_body", "max_size"], "`max_body` in [http] or a [[route]]"),
    (
        &["proxy_read_timeout", "proxy_send_timeout", "proxy_connect_timeout"],
        "`timeout` in a [[route]]",
    ),
    (
        &["client_body_timeout", "client_header_timeout", "keepalive_timeout"],
        "`body_timeout`, `header_timeout` or `keep_alive_timeout` in [http]",
    ),
    (&["try_files"], "`fallback` or `clean_urls` in a [[route]]"),
    (&["file_server"], "`root` or `alias` in a [[route]]"),
    (&["autoindex", "browse"], "`listing = true` in a [[route]]"),
    (&["return", "rewrite", "redir", "respond"], "`redirect` or `status` in a [[route]]"),
    (&["error_page", "handle_errors"], "`error_pages` in [http] or a [[route]]"),
    (&["deny", "remote_ip"], "`allow` in a [[route]], which denies all others"),
    (&["auth_basic", "auth_basic_user_file", "basic_auth", "basicauth"], "`auth` in a [[route]]"),
    (&["limit_req", "limit_req_zone", "rate_limit"], "`rate` and `burst` in a [[route]]"),
    (&["set_real_ip_from", "real_ip_"], "`trusted_proxies` in [http]"),
    (
        &["gzip", "gzip_", "brotli", "encode", "precompressed"],
        "`compress = true` in a [[route]] with `proxy`; files are compressed already",
    ),
    (&["proxy_ssl_", "tls_trust_pool"], "an https:// upstream, and `upstream_ca`"),
    (&["ssl", "ssl_", "tls"], "`domains` in [https], or [[https.certificate]]"),
    (&["health_uri", "max_fails", "fail_timeout"], "`health_check` in a [[route]]"),
    (&["proxy_cookie_path"], "`rewrite_cookie_paths = true` in a [[route]]"),
    (&["proxy_ignore_client_abort"], "`ignore_half_close = true` in a [[route]]"),
    (&["log", "log_format"], "`access_log` in [http]"),
    (
        &[
            "least_conn",
            "lb_policy",
            "proxy_redirect",
            "proxy_buffering",
            "proxy_http_version",
            "flush_interval",
        ],
        "nothing: the proxy does that by itself",
    ),
    (&["fastcgi_", "php_fastcgi", "uwsgi_"], "`proxy` to an application that speaks HTTP"),
];

/// Advice for a word that is not a key here, if it is one of another server's.
pub fn for_other_server(word: &str) -> Option<String> {
    let word = word.to_ascii_lowercase();
    let fits = |it: &&str| word == *it || it.ends_with('_') && word.starts_with(it);
    OTHER_SERVERS
        .iter()
        .find(|it| it.0.iter().any(fits))
        .map(|it| format!("for `{word}`, use {}", it.1))
}

/// Advice for the parser's message about an unknown key, which lists those that it expected.
pub fn for_unknown_key(message: &str) -> Option<String> {
    let mut quoted = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    let written = quoted.next()?;
    let word = written.to_ascii_lowercase().replace('-', "_");
    let nearest = quoted.map(|known| (strsim::damerau_levenshtein(&word, known), known)).min();
    let advice = match (nearest, for_other_server(&word)) {
        (Some((0 | 1, known)), _) => format!("did you mean `{known}`?"),
        (_, Some(advice)) => advice,
        (Some((distance, known)), None) if distance <= known.len() / 3 => {
            format!("did you mean `{known}`?")
        }
        _ => return None,
    };
    Some(format!("unknown key `{written}`; {advice}"))
}

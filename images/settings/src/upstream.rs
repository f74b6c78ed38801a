//! The URL of a server behind the proxy.

use pinnace_abi::connector::Grant;

/// How the proxy talks to an upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/1.1.
    Http,
    /// HTTP/1.1 over TLS.
    Https,
    /// HTTP/2 without TLS, with prior knowledge.
    H2c,
}

/// A server behind the proxy.
#[derive(Clone, Copy)]
pub struct Upstream<'a> {
    /// The URL as the settings write it.
    pub url: &'a str,
    /// The upstream's address. A loopback address means the host's loopback.
    pub address: Grant<'a>,
    /// What the upstream speaks.
    pub protocol: Protocol,
    /// The host and port as the URL writes them.
    pub authority: &'a str,
    /// The host alone.
    pub host: &'a str,
    /// The URL's port, or its scheme's.
    pub port: u16,
    /// The URL's path, which replaces the route's path in forwarded requests.
    pub path: Option<&'a str>,
}

impl<'a> Upstream<'a> {
    /// Parses a URL. An error is the remedy.
    pub fn parse(url: &'a str) -> Result<Self, &'static str> {
        const SYNTAX: &str = "write it as http://127.0.0.1:3000";
        const PORT: &str = "write it as http://127.0.0.1:3000, with a port from 1 to 65535";
        let (scheme, rest) = url.split_once(':').ok_or(SYNTAX)?;
        let is = |known: &str| scheme.eq_ignore_ascii_case(known);
        let (protocol, default_port) = match () {
            () if is("unix") => return Self::of_socket(url, rest),
            () if is("http") => (Protocol::Http, 80),
            () if is("https") => (Protocol::Https, 443),
            () if is("h2c") => (Protocol::H2c, 80),
            () if is("grpc") => return Err("gRPC is HTTP/2; write it as h2c://127.0.0.1:50051"),
            () if is("ws") || is("wss") => {
                return Err("WebSockets are proxied automatically; write http:// or https://");
            }
            () if rest.starts_with("//") => {
                return Err(
                    "that protocol is not supported; an upstream must speak http://, https:// or h2c://",
                );
            }
            () => return Err(SYNTAX),
        };
        let rest = rest.strip_prefix("//").ok_or(SYNTAX)?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if rest.starts_with("unix:/") {
            return Err("write a Unix socket as unix:/run/app.sock");
        } else if authority.contains('@') {
            return Err(
                "a user in the URL is not supported; set Authorization in `request_headers`",
            );
        } else if authority.contains('$') {
            return Err("variables are not supported in an upstream's URL; give each host a route");
        }
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'))
        {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0).ok_or(PORT)?),
            None => (authority, default_port),
        };
        let is_bracketed = host.starts_with('[') && host.ends_with(']');
        let address = Grant::for_host(host.strip_suffix('.').unwrap_or(host), port)
            .filter(|_| is_bracketed == host.contains([':', '[', ']']))
            .ok_or("give a host name or an IP address, with brackets around one of IPv6")?;
        if matches!(address, Grant::Tcp(it) if it.ip().is_unspecified()) {
            return Err("that is an address to listen on; write localhost to reach the host");
        } else if !path.is_empty() && !is_url_path(path) {
            return Err("its path must be ASCII, without spaces or a query");
        }
        let path = Some(path).filter(|it| !it.is_empty());
        Ok(Self { url, address, protocol, authority, host, port, path })
    }

    /// `rest` is the socket's path, which `:/PATH` may follow as in nginx.
    fn of_socket(url: &'a str, rest: &'a str) -> Result<Self, &'static str> {
        let (socket, path) =
            rest.find(":/").map_or((rest, None), |at| (&rest[..at], Some(&rest[at + 1..])));
        if !path.is_none_or(is_url_path) {
            return Err("its path must be ASCII, without spaces or a query");
        }
        let (address, host) = (Grant::for_socket(socket)?, "localhost");
        Ok(Self { url, address, protocol: Protocol::Http, authority: host, host, port: 80, path })
    }

    /// Whether reaching it takes a resolver or a TLS client.
    pub fn needs_client(&self) -> bool {
        self.protocol == Protocol::Https || matches!(self.address, Grant::Name(..))
    }
}

pub fn is_url_path(text: &str) -> bool {
    text.starts_with('/') && text.bytes().all(|it| it.is_ascii_graphic() && !b"?#".contains(&it))
}

//! Which headers a reverse proxy forwards and adds, in any protocol version (RFC 9110, 7.6).

use core::{fmt::Write, net::IpAddr};

use crate::{
    exchange::Response,
    headers::{HeaderList, Headers, items},
    request::Request,
    text::SliceWriter,
    transport::Transport,
};

/// Headers that are about one connection, or that each hop writes for itself.
pub(crate) const HOP_BY_HOP: [&str; 6] =
    ["connection", "content-length", "keep-alive", "proxy-connection", "te", "transfer-encoding"];
/// Request headers that are the proxy's to act on or to set, so a client's are dropped. CGI would
/// turn `Proxy` into the `HTTP_PROXY` variable.
const RESERVED: [&str; 7] =
    ["expect", "forwarded", "host", "proxy", "proxy-authorization", "upgrade", "x-real-ip"];
/// Further headers that mean something only before the body, and so are never passed on as trailers
/// (RFC 9110, 6.5.1). A recipient that merged them into the head would act on them.
const HEAD_ONLY: [&str; 9] = [
    "authorization",
    "content-encoding",
    "content-range",
    "content-type",
    "cookie",
    "date",
    "server",
    "set-cookie",
    "trailer",
];
const MAX_ADDRESS_TEXT: usize = "ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255".len();

/// How an upstream's response breaks the protocol or a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadResponse {
    /// The head cannot be parsed.
    #[error("its response is not HTTP/1; check the port, and write h2c:// for HTTP/2")]
    Malformed,
    /// The head is over a limit.
    #[error("the head of its response is over 16 KiB or 100 headers")]
    LongHead,
    /// The length of the body is ambiguous, or a chunk is malformed.
    #[error("its response has a wrong Content-Length, Transfer-Encoding or chunk")]
    Framing,
    /// The status is out of range, or is a 101 that was not asked for.
    #[error("its response has a status that cannot be passed on")]
    Status,
    /// An HTTP/2 upstream broke the protocol or a limit.
    #[error("it broke HTTP/2's rules or limits; write http:// if it speaks HTTP/1")]
    Http2,
    /// An HTTP/2 upstream reset the stream.
    #[error("it reset the stream")]
    Reset,
}

/// A client's request as the upstream is to see it.
pub struct ForwardedRequest<'a> {
    /// The client's request.
    pub request: &'a Request<'a>,
    /// The path for the upstream, as two parts to concatenate.
    pub path: [&'a str; 2],
    /// The host for a request that names none.
    pub default_host: &'a str,
    /// The client's address.
    pub client: Option<IpAddr>,
    /// Whether the request came over TLS.
    pub is_secure: bool,
}

impl<'a> ForwardedRequest<'a> {
    /// The host that the upstream is asked for.
    pub fn host(&self) -> &'a str {
        self.request.host().unwrap_or(self.default_host)
    }

    /// Those of the client's headers that the upstream gets.
    pub fn end_to_end_headers(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let request = self.request;
        let has_options = request.header("connection").is_some();
        request.headers().filter(move |(name, _)| {
            let is_dropped = is_for_one_hop(name)
                || has_options
                    && request.items("connection").any(|it| it.eq_ignore_ascii_case(name));
            !is_dropped
        })
    }

    /// Calls `add` with the name and value of each `X-Forwarded-` header.
    pub fn add_proxy_headers(&self, mut add: impl FnMut(&[u8], &[u8])) {
        add(b"X-Forwarded-Host", self.host().as_bytes());
        add(b"X-Forwarded-Proto", if self.is_secure { b"https" } else { b"http" });
        let mut text = [0; MAX_ADDRESS_TEXT];
        let mut writer = SliceWriter(&mut text);
        if self.client.is_some_and(|client| write!(writer, "{client}").is_ok()) {
            let len = MAX_ADDRESS_TEXT - writer.0.len();
            add(b"X-Forwarded-For", &text[..len]);
        }
    }
}

/// The length of the body that the upstream is told. In HTTP/1 only a body of unknown length can
/// have trailers, so there is none if the request announces any.
pub fn body_len(request: &Request<'_>) -> Option<u64> {
    let has_trailers = || request.version() == "HTTP/2.0" && request.header("trailer").is_some();
    request.body_len().filter(|&len| len == 0 || !has_trailers())
}

/// Those of a request's `trailers` that the upstream gets: the harmless ones that its `Trailer`
/// header has announced.
pub fn request_trailers(request: &Request<'_>, trailers: Headers<'_>) -> HeaderList {
    let lists = |header, name| request.items(header).any(|it| it.eq_ignore_ascii_case(name));
    let mut kept = HeaderList::default();
    for (name, value) in trailers.iter() {
        if may_be_trailer(name) && lists("trailer", name) && !lists("connection", name) {
            kept.push(name, value);
        }
    }
    kept
}

/// Those of a response's `trailers` that the client gets.
pub fn response_trailers(trailers: Headers<'_>) -> HeaderList {
    let mut kept = HeaderList::default();
    trailers
        .iter()
        .filter(|it| may_be_trailer(it.0))
        .for_each(|(name, value)| kept.push(name, value));
    kept
}

fn may_be_trailer(name: &[u8]) -> bool {
    !is_for_one_hop(name) && !HEAD_ONLY.iter().any(|it| is_cgi_alias(name, it))
}

/// Whether a request's header of this name is dropped, or written anew by the proxy.
#[inline]
fn is_for_one_hop(name: &[u8]) -> bool {
    HOP_BY_HOP.iter().chain(&RESERVED).any(|it| is_cgi_alias(name, it))
        || name.get(..12).is_some_and(|start| is_cgi_alias(start, "x-forwarded-"))
}

/// Whether the client asks for a WebSocket. No other upgrade is forwarded, since it would let the
/// client make requests that the proxy does not see.
pub fn wants_websocket(request: &Request<'_>) -> bool {
    let has =
        |name, item: &str| request.items(name).any(|it| it.eq_ignore_ascii_case(item.as_bytes()));
    has("upgrade", "websocket")
        && has("connection", "upgrade")
        && (request.method(), request.version()) == ("GET", "HTTP/1.1")
        && request.body_len() == Some(0)
}

/// Adds to `response` those of an upstream's `headers` that are meant for the client.
pub fn copy_response_headers<'a, 'h, T: Transport>(
    headers: impl Iterator<Item = (&'h str, &'h [u8])> + Clone,
    is_upgrade: bool,
    response: Response<'a, T>,
) -> Response<'a, T> {
    let connection = headers.clone().filter(|(name, _)| name.eq_ignore_ascii_case("connection"));
    let options = connection.flat_map(|(_, value)| items(value));
    let is_dropped = |name: &str| match name.eq_ignore_ascii_case("upgrade") {
        true => !is_upgrade,
        false => {
            HOP_BY_HOP.iter().chain(&["date", "server"]).any(|it| name.eq_ignore_ascii_case(it))
                || options.clone().any(|it| it.eq_ignore_ascii_case(name.as_bytes()))
        }
    };
    let kept = headers.filter(|(name, _)| !is_dropped(name));
    kept.fold(response, |response, (name, value)| response.header(name, value))
}

/// Whether CGI, which reads `_` as `-` and ignores case, would take `name` for the lowercase `of`.
fn is_cgi_alias(name: &[u8], of: &str) -> bool {
    let normalize = |&byte: &u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    name.len() == of.len() && name.iter().map(normalize).eq(of.bytes())
}

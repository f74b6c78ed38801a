//! Which headers a reverse proxy forwards and adds, in any protocol version (RFC 9110, 7.6).

use alloc::{borrow::Cow, string::String, vec::Vec};
use core::{
    fmt::{self, Write},
    net::IpAddr,
};

use crate::{
    headers::{HeaderList, Headers, has_control, is_name, items, length_bit},
    request::Request,
    text::SliceWriter,
};

/// Headers that are about one connection, or that each hop writes for itself.
const HOP_BY_HOP: [&str; 6] =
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
    #[error("its response headers are over 16 KiB, or more than 100")]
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
    /// The protocol to which the client may upgrade.
    pub upgrade: Option<&'a [u8]>,
    /// Headers that replace any of the same name. One with an empty value is left out.
    pub replacements: &'a [(&'a str, Value<'a>)],
}

/// The value of a header that the proxy sets.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// This text.
    Text(&'a str),
    /// The client's address.
    Client,
    /// The host that the client asked for.
    Host,
    /// `http` or `https`, as the client used.
    Scheme,
}

impl<'a> ForwardedRequest<'a> {
    /// The host that the upstream is asked for.
    pub fn host(&self) -> &'a str {
        match self.replacements.iter().find(|it| it.0.eq_ignore_ascii_case("host")) {
            Some((_, Value::Text(host))) => host,
            _ => self.asked_host(),
        }
    }

    fn asked_host(&self) -> &'a str {
        self.request.host().unwrap_or(self.default_host)
    }

    /// Those of the client's headers that the upstream gets.
    pub fn end_to_end_headers(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let Self { request, replacements, .. } = *self;
        let has_options = request.values("connection").any(may_name_headers);
        request.headers().filter(move |(name, _)| {
            let is_dropped = is_for_one_hop(name)
                || replacements.iter().any(|it| is_cgi_alias(name, it.0))
                || has_options
                    && request.items("connection").any(|it| it.eq_ignore_ascii_case(name));
            !is_dropped
        })
    }

    /// Calls `add` with the name and value of each `X-Forwarded-` header and each replacement.
    pub fn add_proxy_headers(&self, mut add: impl FnMut(&[u8], &[u8])) {
        let mut text = [0; MAX_ADDRESS_TEXT];
        let mut writer = SliceWriter(&mut text);
        let is_written =
            self.client.is_some_and(|client| write_address(client, &mut writer).is_ok());
        let len = if is_written { MAX_ADDRESS_TEXT - writer.0.len() } else { 0 };
        let own = [
            ("X-Forwarded-Host", Value::Host),
            ("X-Forwarded-Proto", Value::Scheme),
            ("X-Forwarded-For", Value::Client),
        ];
        let own = own.iter().filter(|(name, _)| {
            !self.replacements.iter().any(|it| it.0.eq_ignore_ascii_case(name))
        });
        for &(name, value) in own.chain(self.replacements) {
            let value = match value {
                Value::Text(text) => text.as_bytes(),
                Value::Client => &text[..len],
                Value::Host => self.asked_host().as_bytes(),
                Value::Scheme => &b"https"[..4 + usize::from(self.is_secure)],
            };
            if !value.is_empty() && !name.eq_ignore_ascii_case("host") {
                add(name.as_bytes(), value);
            }
        }
    }
}

/// Writes an address as `Display` does, which for IPv4 takes five times as long.
fn write_address(address: IpAddr, out: &mut SliceWriter<'_>) -> fmt::Result {
    let IpAddr::V4(address) = address else { return write!(out, "{address}") };
    ["", ".", ".", "."].into_iter().zip(address.octets()).try_for_each(|(dot, octet)| {
        out.write_str(dot)?;
        out.write_str(itoa::Buffer::new().format(octet))
    })
}

/// Whether a value of `Connection` can name a header that would otherwise be forwarded.
#[inline]
fn may_name_headers(options: &[u8]) -> bool {
    !is_name(options, "keep-alive")
}

/// Whether a header is one of [`HOP_BY_HOP`].
#[inline]
pub(crate) fn is_hop_by_hop(name: &[u8]) -> bool {
    length_bit(name.len()) & const { lengths(&HOP_BY_HOP) } != 0
        && HOP_BY_HOP.iter().any(|it| is_name(name, it))
}

/// A set with the [`length_bit`] of each of `names`, which rules out most others at once.
const fn lengths(names: &[&str]) -> u32 {
    match names {
        [] => 0,
        [first, rest @ ..] => length_bit(first.len()) | lengths(rest),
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
    length_bit(name.len()) & const { lengths(&HOP_BY_HOP) | lengths(&RESERVED) } != 0
        && HOP_BY_HOP.iter().chain(&RESERVED).any(|it| is_cgi_alias(name, it))
        || name.get(..12).is_some_and(|start| is_cgi_alias(start, "x-forwarded-"))
}

/// The protocol to which the client asks to upgrade, if it is one of those `allowed`. Any other could let
/// the client make requests that the proxy does not see.
pub fn upgrade<'a>(request: &Request<'_>, allowed: &'a [String]) -> Option<&'a [u8]> {
    request.header("upgrade")?;
    let has =
        |name, item: &str| request.items(name).any(|it| it.eq_ignore_ascii_case(item.as_bytes()));
    let protocol = allowed.iter().find(|it| has("upgrade", it))?;
    let is_valid = has("connection", "upgrade")
        && request.version() == "HTTP/1.1"
        && request.body_len() == Some(0)
        && (request.method() == "GET" || !protocol.eq_ignore_ascii_case("websocket"));
    is_valid.then_some(protocol.as_bytes())
}

/// Whether the request logs its connection in, as NTLM and Negotiate do. An upstream then takes every
/// later request on that connection for the same user's.
pub fn logs_connection_in(request: &Request<'_>) -> bool {
    let schemes = ["ntlm", "negotiate", "kerberos", "nego2"].map(str::as_bytes);
    request.header("authorization").is_some()
        && request.items("authorization").any(|value| {
            schemes
                .iter()
                .any(|it| value.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it)))
        })
}

/// Those of an upstream's `headers` that are meant for the client, each on one line.
pub fn response_headers<'h>(
    headers: impl Iterator<Item = (&'h str, &'h [u8])> + Clone,
    is_upgrade: bool,
) -> impl Iterator<Item = (&'h str, Cow<'h, [u8]>)> {
    let connection = headers.clone().filter(|(name, _)| is_name(name.as_bytes(), "connection"));
    let has_options = connection.clone().any(|it| may_name_headers(it.1));
    let options = connection.flat_map(|(_, value)| items(value));
    let is_dropped = move |name: &[u8]| match is_name(name, "upgrade") {
        true => !is_upgrade,
        false => {
            is_hop_by_hop(name)
                || is_name(name, "date")
                || is_name(name, "server")
                || has_options && options.clone().any(|it| it.eq_ignore_ascii_case(name))
        }
    };
    let kept = headers.filter(move |(name, _)| !is_dropped(name.as_bytes()));
    kept.map(|(name, value)| {
        (name, if has_control(value) { unfold(value).into() } else { value.into() })
    })
}

/// Joins the lines of a folded header (RFC 9112, 5.2).
#[cold]
fn unfold(value: &[u8]) -> Vec<u8> {
    let lines =
        value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|it| !it.is_empty());
    Vec::from_iter(lines).join(&b' ')
}

/// Whether CGI, which reads `_` as `-` and ignores case, would take `name` for `of`.
fn is_cgi_alias(name: &[u8], of: &str) -> bool {
    let normalize = |&byte: &u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    name.len() == of.len() && name.iter().map(normalize).eq(of.as_bytes().iter().map(normalize))
}

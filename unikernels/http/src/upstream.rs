//! A gateway's other side: the request that it passes on, and the reply that it gets
//! (RFC 9110, 7.6). Framing is made anew in both directions, so nothing is smuggled through.

use alloc::vec::Vec;
use core::{fmt::Write, mem::MaybeUninit, net::IpAddr};

use crate::{
    Request, Response, Status, Transport,
    body::Decoder,
    head::{MAX_FIELDS, MAX_HEAD, Seen},
    request::items,
    response::{Text, append},
};

/// The longest head of a reply.
pub const MAX_REPLY_HEAD: usize = MAX_HEAD;

/// Fields that are about one connection, or that each hop writes for itself.
const HOP: [&str; 7] = [
    "connection",
    "content-length",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
];
/// A client must not speak for the gateway. CGI would take `Proxy` for a setting.
const NOT_THE_CLIENTS: [&str; 7] =
    ["expect", "forwarded", "host", "proxy", "proxy-authorization", "upgrade", "x-real-ip"];

/// How a request's body is passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upload {
    /// There is none.
    Nothing,
    /// As it is.
    Sized,
    /// Each piece after its [`chunk_size`], and an empty one last.
    Chunked,
}

/// What the upstream is told of a request, besides its own fields.
pub struct Origin<'a> {
    /// The pieces of the path that it is to see.
    pub path: [&'a str; 2],
    /// For a request that names none.
    pub host: &'a str,
    /// The client's address.
    pub client: Option<IpAddr>,
    /// Whether it came over TLS.
    pub is_secure: bool,
}

/// Whether the client asks for a WebSocket. No other upgrade is passed on, since it would
/// let the client make requests that the gateway does not see.
pub fn wants_websocket(request: &Request<'_>) -> bool {
    let has =
        |name, item: &str| request.items(name).any(|it| it.eq_ignore_ascii_case(item.as_bytes()));
    has("upgrade", "websocket")
        && has("connection", "upgrade")
        && (request.method(), request.version()) == ("GET", "HTTP/1.1")
        && upload(request) == Upload::Nothing
}

/// How this request's body is passed on.
pub fn upload(request: &Request<'_>) -> Upload {
    match request.header("content-length") {
        Some(digits) if digits.iter().any(|&digit| digit != b'0') => Upload::Sized,
        None if request.header("transfer-encoding").is_some() => Upload::Chunked,
        _ => Upload::Nothing,
    }
}

/// Whether the upstream's connection must end with this request. Many servers do not read a body
/// where they expect none, and would take it for the next request.
pub fn is_last(request: &Request<'_>) -> bool {
    upload(request) != Upload::Nothing && !matches!(request.method(), "POST" | "PUT" | "PATCH")
}

/// Appends the head that passes `request` on.
pub fn write_head(request: &Request<'_>, origin: &Origin<'_>, out: &mut Vec<u8>) {
    let (host, [start, rest]) = (request.host().unwrap_or(origin.host), origin.path);
    append(out, [request.method(), " ", start, rest].map(str::as_bytes));
    request.query().into_iter().for_each(|query| append(out, [b"?", query.as_bytes()]));
    out.extend_from_slice(b" HTTP/1.1\r\n");
    let mut field = |name: &[u8], value: &[u8]| append(out, [name, b": ", value, b"\r\n"]);
    field(b"Host", host.as_bytes());
    let options = request.header("connection").is_some();
    for (name, value) in request.headers() {
        let is_ours = HOP.iter().chain(&NOT_THE_CLIENTS).any(|it| is_alias(name, it))
            || name.get(..12).is_some_and(|start| is_alias(start, "x-forwarded-"))
            || options && request.items("connection").any(|it| it.eq_ignore_ascii_case(name));
        if !is_ours {
            field(name, value);
        }
    }
    match (request.header("content-length"), upload(request)) {
        (Some(len), _) => field(b"Content-Length", len),
        (None, Upload::Chunked) => field(b"Transfer-Encoding", b"chunked"),
        (None, _) => {}
    }
    if wants_websocket(request) {
        field(b"Connection", b"upgrade");
        field(b"Upgrade", b"websocket");
    } else if is_last(request) {
        field(b"Connection", b"close");
    }
    field(b"X-Forwarded-Host", host.as_bytes());
    field(b"X-Forwarded-Proto", if origin.is_secure { b"https" } else { b"http" });
    if let Some(client) = origin.client {
        out.extend_from_slice(b"X-Forwarded-For: ");
        // Without a limit, this cannot fail.
        let _ = write!(Text(out, usize::MAX), "{client}\r\n");
    }
    out.extend_from_slice(b"\r\n");
}

/// CGI and its heirs read `_` in a name as `-`.
fn is_alias(name: &[u8], of: &str) -> bool {
    let plain = |&byte: &u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    name.len() == of.len() && name.iter().map(plain).eq(of.bytes())
}

/// The line before a chunk of `len` bytes, without its leading zeroes in `line[skip..]`.
pub fn chunk_size(len: u16) -> ([u8; 6], usize) {
    let [a, b, c, d] =
        [12, 8, 4, 0].map(|shift| b"0123456789abcdef"[usize::from(len >> shift & 15)]);
    ([a, b, c, d, b'\r', b'\n'], (len.leading_zeros() as usize / 4).min(3))
}

/// An upstream broke the protocol, or a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadReply;

/// The head of a reply.
pub struct Reply<'a> {
    /// Its length in bytes.
    pub len: usize,
    /// Its status code.
    pub code: u16,
    /// The length that it states for its body.
    pub length: Option<u64>,
    /// Whether the connection can be used again after the body.
    pub keeps_alive: bool,
    /// What finds the body in the bytes that follow.
    pub body: ReplyBody,
    fields: &'a [httparse::Header<'a>],
}

/// Shows `look` the head at the start of `input`. `None` while that is incomplete.
pub fn read_reply<T>(
    input: &[u8],
    to_head: bool,
    look: impl FnOnce(&Reply<'_>) -> T,
) -> Result<Option<T>, BadReply> {
    let (mut slots, mut head) =
        ([const { MaybeUninit::uninit() }; MAX_FIELDS], httparse::Response::new(&mut []));
    let input = &input[..input.len().min(MAX_REPLY_HEAD)];
    let parser = httparse::ParserConfig::default();
    let len = match parser.parse_response_with_uninit_headers(&mut head, input, &mut slots) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) if input.len() < MAX_REPLY_HEAD => return Ok(None),
        _ => return Err(BadReply),
    };
    let (code, http_10, mut seen) =
        (head.code.ok_or(BadReply)?, head.version == Some(0), Seen::default());
    for field in
        head.headers.iter().filter(|it| HOP.iter().any(|hop| it.name.eq_ignore_ascii_case(hop)))
    {
        seen.note(field.name, field.value).map_err(|_| BadReply)?;
    }
    let framed = seen.body(http_10, u64::MAX).map_err(|_| BadReply)?;
    let body = if to_head || matches!(code, ..200 | 204 | 304) {
        Some(Decoder::sized(0))
    } else {
        (seen.length.is_some() || seen.transfer_encoding).then_some(framed)
    };
    let keeps_alive = seen.keeps_alive(http_10) && body.is_some();
    let (body, fields) = (ReplyBody(body), &*head.headers);
    Ok(Some(look(&Reply { len, code, length: seen.length, keeps_alive, body, fields })))
}

impl Reply<'_> {
    /// Its status, if it is a final one.
    pub fn status(&self) -> Option<Status> {
        Status::new(self.code)
    }

    /// Gives `response` those of its fields that are meant for the client.
    pub fn pass_on<'a, T: Transport>(&self, response: Response<'a, T>) -> Response<'a, T> {
        let is = |field: &httparse::Header<'_>, name: &str| field.name.eq_ignore_ascii_case(name);
        let options =
            self.fields.iter().filter(|it| is(it, "connection")).flat_map(|it| items(it.value));
        let is_ours = |field: &httparse::Header<'_>| match is(field, "upgrade") {
            true => self.code != 101,
            false => {
                HOP.iter().chain(&["date", "server"]).any(|name| is(field, name))
                    || options.clone().any(|it| it.eq_ignore_ascii_case(field.name.as_bytes()))
            }
        };
        let fields = self.fields.iter().filter(|field| !is_ours(field));
        fields.fold(response, |response, field| response.header(field.name, field.value))
    }
}

/// Finds a reply's body. Without framing, that is all up to the end of the stream.
#[derive(Clone, Copy)]
pub struct ReplyBody(Option<Decoder>);

impl ReplyBody {
    /// How many bytes at the start of `input` are framing, and how many after them are body.
    pub fn decode(&mut self, input: &[u8]) -> Result<(usize, usize), BadReply> {
        match &mut self.0 {
            Some(decoder) => {
                let (framing, len) = decoder.decode(input, usize::MAX).map_err(|_| BadReply)?;
                if len > 0 {
                    decoder.forgive();
                }
                Ok((framing, len))
            }
            None => Ok((0, input.len())),
        }
    }

    /// Whether all of it has come.
    pub fn is_done(&self) -> bool {
        self.0.is_some_and(|decoder| decoder.is_done())
    }

    /// Whether the end of the stream is its proper end.
    pub fn ends_with_stream(&self) -> bool {
        self.0.is_none()
    }
}

//! Turns a header block into a request's head, a response's head or trailers (RFC 9113, section 8).
//!
//! A block can hold any bytes, and a proxy copies what it holds into HTTP/1, where a line end or a
//! space has a meaning. So nothing passes here that the HTTP/1 parser would not have accepted.

use alloc::vec::Vec;
use core::ops::Range;

use super::{
    frame::{ErrorCode, HeaderBlock},
    hpack::Decoder,
};
use crate::{
    headers::{self, HeaderList},
    limits::{MAX_HEAD, MAX_HEADERS, MAX_REQUEST_LINE},
    request::{Request, Version},
    status::Status,
    text::escape_invalid,
};

const PSEUDO_NAMES: [&[u8]; 5] = [b":method", b":scheme", b":authority", b":path", b":status"];
/// What a header takes in HTTP/1 besides its name and value. Counting it gives both versions one limit.
const LINE_OVERHEAD: usize = 4;

/// Why a message is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It breaks the protocol, so its stream is reset.
    Malformed,
    /// It is answered with this status.
    Status(Status),
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

/// A decoded header block. Its memory can be reused.
#[derive(Default)]
pub struct Head {
    /// The ordinary headers. Cookies, which may come in parts, are joined into one.
    pub headers: HeaderList,
    /// Where in `pseudo_bytes` the value is of each of the [`PSEUDO_NAMES`].
    pseudo: [Option<Range<usize>>; PSEUDO_NAMES.len()],
    pseudo_bytes: Vec<u8>,
    cookies: Vec<u8>,
    /// The length that the head would have in HTTP/1.
    len: usize,
    has_ordinary_header: bool,
    /// The value of `content-length`.
    pub content_length: Option<u64>,
    refusal: Option<Refusal>,
}

/// What a valid request says about its body.
#[derive(Clone, Copy, Default)]
pub struct RequestBody {
    /// The length, if it is known.
    pub len: Option<u64>,
    pub expects_continue: bool,
}

impl Head {
    /// Decodes a block. An error ends the connection. The methods that return the result's parts say
    /// whether it is valid.
    pub fn decode(
        &mut self,
        block: &[u8],
        decoder: &mut Decoder,
        scratch: &mut Vec<u8>,
    ) -> Result<(), ErrorCode> {
        self.headers.clear();
        self.pseudo_bytes.clear();
        (self.pseudo, self.len, self.has_ordinary_header) = Default::default();
        (self.content_length, self.refusal) = (None, None);
        decoder.decode(block, scratch, &mut |name, value| {
            if self.refusal.is_none() {
                self.refusal = self.add(name, value).err();
            }
        })?;
        if let Some(cookies) = core::mem::take(&mut self.cookies).strip_suffix(b"; ") {
            self.headers.push(b"cookie", cookies);
        }
        Ok(())
    }

    /// The length that the head would have in HTTP/1.
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn add(&mut self, name: &[u8], value: &[u8]) -> Result<(), Refusal> {
        if headers::has_control(value) || value.trim_ascii().len() != value.len() {
            return Err(Refusal::Malformed);
        } else if name == b":path" && value.len() > MAX_REQUEST_LINE {
            return Err(Status::URI_TOO_LONG.into());
        }
        let is_further_cookie = name == b"cookie" && !self.cookies.is_empty();
        self.len += value.len() + if is_further_cookie { 2 } else { name.len() + LINE_OVERHEAD };
        if self.len > MAX_HEAD {
            return Err(Status::REQUEST_HEADER_FIELDS_TOO_LARGE.into());
        }
        if name.first() == Some(&b':') {
            let index = PSEUDO_NAMES.iter().position(|&it| it == name).ok_or(Refusal::Malformed)?;
            let start = self.pseudo_bytes.len();
            let escaped = (!value.is_ascii() && name == b":path").then(|| escape_invalid(value));
            self.pseudo_bytes.extend_from_slice(escaped.flatten().as_deref().unwrap_or(value));
            let earlier = self.pseudo[index].replace(start..self.pseudo_bytes.len());
            return require(earlier.is_none() && !self.has_ordinary_header);
        }
        self.has_ordinary_header = true;
        require(headers::is_token(name) && !name.iter().any(u8::is_ascii_uppercase))?;
        match name {
            b"te" => require(value.eq_ignore_ascii_case(b"trailers"))?,
            b"content-length" => {
                let len = headers::parse_length(value).map_err(|_| Refusal::Malformed)?;
                require(self.content_length.replace(len).is_none())?;
            }
            _ => require(!is_connection_specific(name))?,
        }
        if name == b"cookie" {
            self.cookies.extend_from_slice(value);
            self.cookies.extend_from_slice(b"; ");
        } else {
            self.headers.push(name, value);
        }
        match self.headers.len() + usize::from(!self.cookies.is_empty()) {
            ..=MAX_HEADERS => Ok(()),
            _ => Err(Status::REQUEST_HEADER_FIELDS_TOO_LARGE.into()),
        }
    }

    /// The values of the [`PSEUDO_NAMES`], if the block was valid as a list of headers.
    #[inline]
    fn pseudo(&self) -> Result<[Option<&[u8]>; PSEUDO_NAMES.len()], Refusal> {
        self.refusal.map_or(Ok(()), Err)?;
        Ok(self.pseudo.each_ref().map(|range| Some(&self.pseudo_bytes[range.clone()?])))
    }

    /// Checks the head as a request's. It gains a `host` header, which handlers may look for.
    pub fn check_request(&mut self, frame: &HeaderBlock<'_>) -> Result<RequestBody, Refusal> {
        let [Some(method), scheme, authority, path, None] = self.pseudo()? else {
            return Err(Refusal::Malformed);
        };
        if method == b"CONNECT" {
            return Err(Status::NOT_IMPLEMENTED.into());
        }
        let (scheme, path) = scheme.zip(path).ok_or(Refusal::Malformed)?;
        require(headers::is_token(method) && is_path(method, path))?;
        let headers = self.headers.as_headers();
        let host = headers.values("host").next();
        let wanted = authority.or(host).ok_or(Status::BAD_REQUEST)?;
        require(
            headers::is_host(wanted) && (host.is_none() || headers.values("host").count() == 1),
        )?;
        require(host.is_none_or(|host| host.eq_ignore_ascii_case(wanted)))?;
        require(!frame.ends_stream || self.content_length.unwrap_or(0) == 0)?;
        let mut expects_continue = false;
        for expectation in headers.values("expect") {
            expects_continue = expectation.eq_ignore_ascii_case(b"100-continue");
            expects_continue.then_some(()).ok_or(Status::EXPECTATION_FAILED)?;
        }
        if !(scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"http")) {
            return Err(Status::BAD_REQUEST.into());
        }
        if let (None, [_, _, Some(authority), ..]) = (host, &self.pseudo) {
            self.headers.push(b"host", &self.pseudo_bytes[authority.clone()]);
        }
        Ok(match frame.ends_stream {
            true => RequestBody { len: Some(0), expects_continue: false },
            false => RequestBody { len: self.content_length, expects_continue },
        })
    }

    /// The request that [`check_request`](Self::check_request) has accepted.
    #[inline]
    pub fn request(&self, body: RequestBody) -> Request<'_> {
        let [method, _, _, path, _] = self.pseudo().unwrap_or_default();
        let text = |bytes| str::from_utf8(Option::unwrap_or_default(bytes)).unwrap_or_default();
        let method = if method == Some(b"GET") { "GET" } else { text(method) };
        Request::new(method, None, text(path), Version::Http2, self.headers.as_headers(), body.len)
    }

    /// Whether the method is `HEAD`, even if the request is refused.
    pub fn is_head_request(&self) -> bool {
        self.pseudo[0].clone().is_some_and(|method| self.pseudo_bytes[method] == *b"HEAD")
    }

    /// Checks the head as a response's, and returns its status code.
    pub fn check_response(&self) -> Result<u16, Refusal> {
        let [None, None, None, None, Some(digits @ [_, _, _])] = self.pseudo()? else {
            return Err(Refusal::Malformed);
        };
        let code = headers::parse_length(digits).ok().and_then(|code| code.try_into().ok());
        code.ok_or(Refusal::Malformed)
    }

    /// Checks the block as trailers, and returns them.
    pub fn into_trailers(self, frame: &HeaderBlock<'_>) -> Result<HeaderList, Refusal> {
        require(frame.ends_stream && self.pseudo()?.iter().all(Option::is_none))?;
        Ok(self.headers)
    }
}

/// Whether a header is about one HTTP/1 connection, which makes an HTTP/2 message malformed.
#[inline]
pub fn is_connection_specific(name: &[u8]) -> bool {
    let names =
        ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
    names.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
}

/// Whether `path` could be the target in an HTTP/1 request line. It has no control characters.
fn is_path(method: &[u8], path: &[u8]) -> bool {
    (path.starts_with(b"/") || path == b"*" && method == b"OPTIONS")
        && !path.iter().any(|byte| matches!(byte, b' ' | b'\t' | b'#'))
}

#[inline]
fn require(is_valid: bool) -> Result<(), Refusal> {
    if is_valid { Ok(()) } else { Err(Refusal::Malformed) }
}

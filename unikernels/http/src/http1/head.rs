//! Parses a request's head, and decides its framing (RFC 9112, sections 3 to 6).
//!
//! Whatever two parsers could read differently is refused, since that is how requests
//! are smuggled past a proxy.

mod common;

use alloc::vec::Vec;
use core::{mem::MaybeUninit, ops::Range};

use crate::{
    headers::{HeaderSpan, Headers, is_host, is_name, items, parse_length},
    limits::{MAX_HEAD, MAX_HEADERS, MAX_REQUEST_LINE},
    request::{Request, Version},
    status::Status,
};

/// A parsed head. Its ranges count from its first byte.
#[derive(Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub len: usize,
    method: Range<usize>,
    target: Range<usize>,
    pub is_http_10: bool,
    pub keep_alive: bool,
    pub expects_continue: bool,
    /// The body's length, or `None` if it is chunked.
    pub body_len: Option<u64>,
}

impl RequestHead {
    /// The request for a handler, given the `bytes` and `headers` that were passed to [`parse`].
    pub fn request<'a>(&self, bytes: &'a [u8], headers: &'a [HeaderSpan]) -> Request<'a> {
        // The parser has checked that the method and the target are UTF-8. For short text this is
        // several times quicker than `str::from_utf8`.
        let text = |bytes: &'a [u8]| bytes.utf8_chunks().next().map_or("", |it| it.valid());
        let method = match &bytes[self.method.clone()] {
            b"GET" => "GET",
            other => text(other),
        };
        let target = text(&bytes[self.target.clone()]);
        let absolute = if target.starts_with('/') { None } else { split_absolute(target) };
        let (authority, target) =
            absolute.map_or((None, target), |(host, rest)| (Some(host), rest));
        let version = if self.is_http_10 { Version::Http10 } else { Version::Http11 };
        Request::new(
            method,
            authority,
            target,
            version,
            Headers::new(bytes, headers),
            self.body_len,
        )
    }
}

/// Parses the head that starts the first `len` bytes of `buffer`, and fills `headers`. Returns `None`
/// while the head is incomplete, and the status to refuse it with if it is bad.
#[inline]
pub fn parse(
    buffer: &[u8],
    len: usize,
    headers: &mut Vec<HeaderSpan>,
) -> Result<Option<RequestHead>, Status> {
    match common::parse(buffer, len, headers) {
        None => parse_any(&buffer[..len], headers),
        head => Ok(head),
    }
}

/// The general parser.
#[inline(never)]
fn parse_any(input: &[u8], headers: &mut Vec<HeaderSpan>) -> Result<Option<RequestHead>, Status> {
    let input = &input[..input.len().min(MAX_HEAD)];
    if input.get(..MAX_REQUEST_LINE).is_some_and(|line| !line.contains(&b'\n')) {
        return Err(Status::URI_TOO_LONG);
    }
    let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut []);
    let len = match request.parse_with_uninit_headers(input, &mut slots) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) if input.len() < MAX_HEAD => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return Err(Status::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        Err(httparse::Error::Version) => return Err(version_status(input)),
        Err(_) => return Err(Status::BAD_REQUEST),
    };
    let (Some(method), Some(target)) = (request.method, request.path) else {
        return Err(Status::BAD_REQUEST);
    };
    let range_of = |part: &[u8]| {
        let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - input.as_ptr().addr() };
        start..start + part.len()
    };
    let mut control = ControlHeaders::default();
    headers.clear();
    for header in request.headers.iter() {
        control.record(header.name.as_bytes(), header.value)?;
        headers.push(HeaderSpan {
            name: range_of(header.name.as_bytes()),
            value: range_of(header.value),
        });
    }
    check_target(method, target)?;
    let [method, target] = [method, target].map(|it| range_of(it.as_bytes()));
    control.request_head(len, method, target, request.version == Some(0)).map(Some)
}

/// The status for a request line whose version httparse refused.
fn version_status(input: &[u8]) -> Status {
    match input.splitn(3, |&byte| byte == b' ').nth(2) {
        Some(
            [b'H', b'T', b'T', b'P', b'/', b'2'..=b'9', ..]
            | [b'H', b'T', b'T', b'P', b'/', b'1', b'.', b'2'..=b'9', ..],
        ) => Status::HTTP_VERSION_NOT_SUPPORTED,
        _ => Status::BAD_REQUEST,
    }
}

fn check_target(method: &str, target: &str) -> Result<(), Status> {
    match target.as_bytes() {
        _ if method == "CONNECT" => Err(Status::NOT_IMPLEMENTED),
        // A server behind this one would take the rest for a fragment, and so see another path.
        bytes if bytes.contains(&b'#') => Err(Status::BAD_REQUEST),
        [b'/', ..] => Ok(()),
        b"*" if method == "OPTIONS" => Ok(()),
        _ => match split_absolute(target) {
            Some((host, _)) if !host.is_empty() && is_host(host.as_bytes()) => Ok(()),
            _ => Err(Status::BAD_REQUEST),
        },
    }
}

/// Splits `http://host/path` into the host and what follows it.
fn split_absolute(target: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = target.split_once("://")?;
    (scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https"))
        .then(|| rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
}

/// What a message says in the headers that control its framing and its connection.
#[derive(Default)]
pub struct ControlHeaders {
    has_host: bool,
    pub content_length: Option<u64>,
    pub has_transfer_encoding: bool,
    ends_chunked: bool,
    has_other_coding: bool,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
}

impl ControlHeaders {
    /// Takes note of one header, and refuses it if it is malformed or ambiguous.
    #[inline(always)]
    pub fn record(&mut self, name: &[u8], value: &[u8]) -> Result<(), Status> {
        if is_name(name, "host") {
            if core::mem::replace(&mut self.has_host, true) || !is_host(value) {
                return Err(Status::BAD_REQUEST);
            }
        } else if is_name(name, "content-length") {
            if self.content_length.is_some() {
                return Err(Status::BAD_REQUEST);
            }
            self.content_length = Some(parse_length(value)?);
        } else if is_name(name, "transfer-encoding") {
            self.record_codings(value)?;
        } else if is_name(name, "connection") {
            if is_name(value, "keep-alive") {
                self.keep_alive = true
            } else {
                self.record_options(value)
            }
        } else if is_name(name, "expect") {
            if !value.eq_ignore_ascii_case(b"100-continue") {
                return Err(Status::EXPECTATION_FAILED);
            }
            self.expects_continue = true;
        }
        Ok(())
    }

    fn record_codings(&mut self, value: &[u8]) -> Result<(), Status> {
        self.has_transfer_encoding = true;
        for coding in items(value) {
            if self.ends_chunked {
                return Err(Status::BAD_REQUEST);
            }
            self.ends_chunked = is_name(coding, "chunked");
            self.has_other_coding |= !self.ends_chunked;
        }
        Ok(())
    }

    fn record_options(&mut self, value: &[u8]) {
        for option in items(value) {
            self.close |= is_name(option, "close");
            self.keep_alive |= is_name(option, "keep-alive");
        }
    }

    /// The head of a request that has these headers.
    #[inline]
    fn request_head(
        &self,
        len: usize,
        method: Range<usize>,
        target: Range<usize>,
        is_http_10: bool,
    ) -> Result<RequestHead, Status> {
        if !(self.has_host || is_http_10) {
            return Err(Status::BAD_REQUEST);
        }
        let body_len = self.body_len(is_http_10)?;
        let expects_continue = self.expects_continue && !is_http_10 && body_len != Some(0);
        let keep_alive = self.keeps_alive(is_http_10);
        Ok(RequestHead { len, method, target, is_http_10, keep_alive, expects_continue, body_len })
    }

    pub fn keeps_alive(&self, is_http_10: bool) -> bool {
        !self.close && (self.keep_alive || !is_http_10)
    }

    /// The body's length, or `None` if it is chunked.
    pub fn body_len(&self, is_http_10: bool) -> Result<Option<u64>, Status> {
        match (self.has_transfer_encoding, self.content_length) {
            (false, length) => Ok(Some(length.unwrap_or(0))),
            (true, length) if length.is_some() || is_http_10 || !self.ends_chunked => {
                Err(Status::BAD_REQUEST)
            }
            (true, _) if self.has_other_coding => Err(Status::NOT_IMPLEMENTED),
            (true, _) => Ok(None),
        }
    }
}

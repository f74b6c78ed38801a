//! A proxy's side of an HTTP/1 connection to an upstream: it encodes the request, and parses the
//! response. Framing is made anew in both directions, so nothing can be smuggled through.

use alloc::vec::Vec;
use core::mem::MaybeUninit;

pub use super::chunked::{chunk_size_line, parse_trailers, write_last_chunk};
use super::{decoder::BodyDecoder, head::ControlHeaders};
use crate::{
    forward::{self, BadResponse, ForwardedRequest, is_hop_by_hop},
    headers::parse_length,
    limits::{MAX_HEAD, MAX_HEADERS},
    request::Request,
    status::Status,
    text::append,
};

/// The longest head of an upstream's response.
pub const MAX_UPSTREAM_HEAD: usize = MAX_HEAD;

/// How a request's body is framed for the upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// There is no body.
    Empty,
    /// The body is sent as it is, after a `Content-Length`.
    Sized,
    /// Each part of the body follows its [`chunk_size_line`], and an empty chunk comes last.
    Chunked,
}

impl Framing {
    /// The framing for this request's body.
    pub fn of(request: &Request<'_>) -> Self {
        match forward::body_len(request) {
            Some(0) => Self::Empty,
            Some(_) => Self::Sized,
            None => Self::Chunked,
        }
    }
}

/// Whether the upstream connection must end with this request. Many servers do not read a body
/// where they expect none, and would take it for the next request.
pub fn must_close_after(request: &Request<'_>) -> bool {
    request.body_len() != Some(0) && !matches!(request.method(), "POST" | "PUT" | "PATCH")
}

/// Appends the head of a forwarded request to `out`.
pub fn write_request_head(forwarded: &ForwardedRequest<'_>, out: &mut Vec<u8>) {
    let ForwardedRequest { request, path: [base, rest], .. } = *forwarded;
    append(out, [request.method(), " ", base, rest].map(str::as_bytes));
    if let Some(query) = request.query() {
        append(out, [b"?", query.as_bytes()]);
    }
    out.extend_from_slice(b" HTTP/1.1\r\n");
    let mut add = |name: &[u8], value: &[u8]| append(out, [name, b": ", value, b"\r\n"]);
    add(b"Host", forwarded.host().as_bytes());
    forwarded.end_to_end_headers().for_each(|(name, value)| add(name, value));
    match forward::body_len(request) {
        Some(0) if request.header("content-length").is_none() => {}
        Some(len) => add(b"Content-Length", itoa::Buffer::new().format(len).as_bytes()),
        None => add(b"Transfer-Encoding", b"chunked"),
    }
    if let Some(protocol) = forwarded.upgrade {
        add(b"Connection", b"upgrade");
        add(b"Upgrade", protocol);
    } else if must_close_after(request) {
        add(b"Connection", b"close");
    }
    forwarded.add_proxy_headers(add);
    out.extend_from_slice(b"\r\n");
}

/// The head of an upstream's response.
pub struct ResponseHead<'a> {
    /// The head's length in bytes.
    pub len: usize,
    /// The status code.
    pub code: u16,
    /// The value of `Content-Length`.
    pub content_length: Option<u64>,
    /// Whether the connection can be reused after the body.
    pub keep_alive: bool,
    /// The decoder for the bytes that follow the head.
    pub body: ResponseDecoder,
    headers: &'a [httparse::Header<'a>],
}

/// Parses the head at the start of `input` and passes it to `inspect`, since it borrows from this
/// function's stack. Returns `None` while the head is incomplete.
pub fn parse_response<T>(
    input: &[u8],
    is_head_request: bool,
    inspect: impl FnOnce(&ResponseHead<'_>) -> T,
) -> Result<Option<T>, BadResponse> {
    let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut []);
    let input = &input[..input.len().min(MAX_UPSTREAM_HEAD)];
    let mut parser = httparse::ParserConfig::default();
    parser
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true);
    let len = match parser.parse_response_with_uninit_headers(&mut head, input, &mut slots) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) if input.len() < MAX_UPSTREAM_HEAD => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return Err(BadResponse::LongHead);
        }
        Err(_) => return Err(BadResponse::Malformed),
    };
    let (code, is_http_10) = (head.code.ok_or(BadResponse::Malformed)?, head.version == Some(0));
    let (headers, mut control) = (&*head.headers, ControlHeaders::default());
    for httparse::Header { name, value } in headers {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let is_redundant = || {
            is("content-length")
                && (code == 304 && value.is_empty()
                    || control.content_length.is_some_and(|it| parse_length(value) == Ok(it)))
                || is("transfer-encoding")
                    && value.eq_ignore_ascii_case(if control.has_transfer_encoding {
                        b"chunked"
                    } else {
                        b"identity"
                    })
        };
        if is_hop_by_hop(name.as_bytes()) && !is_redundant() {
            control.record(name.as_bytes(), value).map_err(|_| BadResponse::Framing)?;
        }
    }
    // Chunks override a length (RFC 9112, 6.3), and the connection is not trusted with another request.
    let is_sloppy =
        control.has_transfer_encoding && (control.content_length.take().is_some() || is_http_10);
    let body_len = control.body_len(false).map_err(|_| BadResponse::Framing)?;
    let content_length = control.content_length;
    let decoder = if is_head_request || matches!(code, ..200 | 204 | 304) {
        Some(BodyDecoder::EMPTY)
    } else {
        (content_length.is_some() || control.has_transfer_encoding)
            .then(|| BodyDecoder::lenient(body_len))
    };
    let keep_alive = control.keeps_alive(is_http_10) && decoder.is_some() && !is_sloppy;
    let body = ResponseDecoder(decoder);
    Ok(Some(inspect(&ResponseHead { len, code, content_length, keep_alive, body, headers })))
}

impl ResponseHead<'_> {
    /// The status, unless the response is an interim one or its code is out of range.
    pub fn status(&self) -> Option<Status> {
        Status::of_upstream(self.code)
    }

    /// Each header's name and value, as they came.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> + Clone {
        self.headers.iter().map(|header| (header.name, header.value))
    }
}

/// Decodes the body of an upstream's response. One with no framing lasts until the upstream closes.
#[derive(Clone, Copy)]
pub struct ResponseDecoder(Option<BodyDecoder>);

impl ResponseDecoder {
    /// Returns how many bytes at the start of `input` are framing, and how many after them are body.
    /// The lines of any trailers are appended to `trailers`.
    pub fn decode(
        &mut self,
        input: &[u8],
        trailers: &mut Vec<u8>,
    ) -> Result<(usize, usize), BadResponse> {
        let Some(decoder) = &mut self.0 else { return Ok((0, input.len())) };
        let (framing, len) =
            decoder.decode(input, usize::MAX, trailers).map_err(|_| BadResponse::Framing)?;
        // A response may be of any length, and have extensions on every chunk.
        if len > 0 {
            decoder.reset_overhead();
        }
        Ok((framing, len))
    }

    /// Whether the whole body has been decoded.
    pub fn is_done(&self) -> bool {
        self.0.is_some_and(|decoder| decoder.is_done())
    }

    /// Whether the body ends only when the upstream closes the connection.
    pub fn ends_at_close(&self) -> bool {
        self.0.is_none()
    }
}

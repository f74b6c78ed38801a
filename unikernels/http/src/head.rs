//! Parses a request's head, and decides its framing (RFC 9112, sections 3 to 6).
//!
//! Whatever two parsers could read differently is refused, since that is how requests
//! are smuggled past a proxy.

use alloc::vec::Vec;
use core::{mem::MaybeUninit, ops::Range};

use crate::{Status, body::Decoder, request::items};

/// The longest request line, with its line end. Longer is 414.
pub const MAX_LINE: usize = 8 << 10;
/// The longest head, from the method to the empty line. Longer is 431.
pub const MAX_HEAD: usize = 16 << 10;
/// The most header fields. More is 431.
pub const MAX_FIELDS: usize = 100;

/// Where a field's name and value are in the head.
pub type Field = [Range<usize>; 2];

pub struct Head {
    pub len: usize,
    pub method: Range<usize>,
    pub target: Range<usize>,
    pub http_10: bool,
    pub keep_alive: bool,
    pub expects_continue: bool,
    pub body: Decoder,
}

/// `None` while the head is incomplete.
pub fn parse(input: &[u8], fields: &mut Vec<Field>, max_body: u64) -> Result<Option<Head>, Status> {
    let input = &input[..input.len().min(MAX_HEAD)];
    if input.get(..MAX_LINE).is_some_and(|line| !line.contains(&b'\n')) {
        return Err(Status::URI_TOO_LONG);
    }
    let mut slots = [const { MaybeUninit::uninit() }; MAX_FIELDS];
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
    let place = |part: &[u8]| {
        let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - input.as_ptr().addr() };
        start..start + part.len()
    };
    let mut seen = Seen::default();
    fields.clear();
    for field in request.headers.iter() {
        seen.note(field.name, field.value)?;
        fields.push([place(field.name.as_bytes()), place(field.value)]);
    }
    let http_10 = request.version == Some(0);
    check_target(method, target)?;
    if !(seen.host || http_10) {
        return Err(Status::BAD_REQUEST);
    }
    let body = seen.body(http_10, max_body)?;
    Ok(Some(Head {
        len,
        method: place(method.as_bytes()),
        target: place(target.as_bytes()),
        http_10,
        keep_alive: seen.keeps_alive(http_10),
        expects_continue: seen.expects_continue && !http_10 && !body.is_done(),
        body,
    }))
}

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
pub fn split_absolute(target: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = target.split_once("://")?;
    (scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https"))
        .then(|| rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
}

/// A name or an address in brackets, and perhaps a port (RFC 3986, 3.2.2).
fn is_host(text: &[u8]) -> bool {
    let plain = |byte: &u8| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'!' | b'$'..=b'.' | b';' | b'=' | b'_' | b'~')
    };
    let rest = match text {
        [b'[', inside @ ..] => {
            let len = inside.iter().take_while(|byte| plain(byte) || **byte == b':').count();
            inside[len..].strip_prefix(b"]")
        }
        _ => Some(&text[text.iter().take_while(|byte| plain(byte)).count()..]),
    };
    matches!(rest, Some([]))
        || matches!(rest, Some([b':', port @ ..]) if port.iter().all(u8::is_ascii_digit))
}

/// The fields that the server itself acts on.
#[derive(Default)]
pub struct Seen {
    host: bool,
    pub length: Option<u64>,
    pub transfer_encoding: bool,
    ends_chunked: bool,
    other_coding: bool,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
}

impl Seen {
    pub fn note(&mut self, name: &str, value: &[u8]) -> Result<(), Status> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("host") {
            if core::mem::replace(&mut self.host, true) || !is_host(value) {
                return Err(Status::BAD_REQUEST);
            }
        } else if is("content-length") {
            if value.is_empty() || !value.iter().all(u8::is_ascii_digit) || self.length.is_some() {
                return Err(Status::BAD_REQUEST);
            }
            let digits = str::from_utf8(value).unwrap_or_default();
            self.length = Some(digits.parse().map_err(|_| Status::CONTENT_TOO_LARGE)?);
        } else if is("transfer-encoding") {
            self.transfer_encoding = true;
            for coding in items(value) {
                if self.ends_chunked {
                    return Err(Status::BAD_REQUEST);
                }
                self.ends_chunked = coding.eq_ignore_ascii_case(b"chunked");
                self.other_coding |= !self.ends_chunked;
            }
        } else if is("connection") {
            for option in items(value) {
                self.close |= option.eq_ignore_ascii_case(b"close");
                self.keep_alive |= option.eq_ignore_ascii_case(b"keep-alive");
            }
        } else if is("expect") {
            if !value.eq_ignore_ascii_case(b"100-continue") {
                return Err(Status::EXPECTATION_FAILED);
            }
            self.expects_continue = true;
        }
        Ok(())
    }

    pub fn keeps_alive(&self, http_10: bool) -> bool {
        !self.close && (self.keep_alive || !http_10)
    }

    pub fn body(&self, http_10: bool, max_body: u64) -> Result<Decoder, Status> {
        match (self.transfer_encoding, self.length) {
            (false, Some(length)) if length > max_body => Err(Status::CONTENT_TOO_LARGE),
            (false, length) => Ok(Decoder::sized(length.unwrap_or(0))),
            (true, length) if length.is_some() || http_10 || !self.ends_chunked => {
                Err(Status::BAD_REQUEST)
            }
            (true, _) if self.other_coding => Err(Status::NOT_IMPLEMENTED),
            (true, _) => Ok(Decoder::chunked(max_body)),
        }
    }
}

//! Content negotiation and conditional requests (RFC 9110, 12.5.3 and 13).

use pinnace_abi::archive::{Encoding, File};
use pinnace_http::{Request, Status};

/// The values of `Accept-Encoding` that browsers send, with their weights.
const COMMON: [(&[u8], [u16; 3]); 4] = [
    (b"gzip, deflate, br, zstd", [0, 1000, 1000]),
    (b"gzip, deflate, br", [0, 1000, 1000]),
    (b"gzip, deflate", [0, 1000, 0]),
    (b"gzip", [0, 1000, 0]),
];

/// The stored encoding that the client prefers, and its bytes. In a tie, brotli wins and then gzip.
#[inline]
pub fn encoding<'a>(request: &Request<'_>, file: &File<'a>) -> (Encoding, &'a [u8]) {
    let weights = weights(request);
    let weight = |encoding: Encoding| weights[encoding as usize];
    let mut best = (Encoding::Identity, file.bytes());
    for encoding in [Encoding::Gzip, Encoding::Brotli] {
        if let Some(bytes) =
            file.encoded(encoding).filter(|_| weight(encoding) >= weight(best.0).max(1))
        {
            best = (encoding, bytes);
        }
    }
    best
}

/// Whether the client takes gzip at least as gladly as no encoding.
pub fn accepts_gzip(request: &Request<'_>) -> bool {
    let weights = weights(request);
    weights[Encoding::Gzip as usize] >= weights[Encoding::Identity as usize].max(1)
}

/// The client's weight for each encoding, in thousandths.
#[inline]
fn weights(request: &Request<'_>) -> [u16; 3] {
    let mut values = request.values("accept-encoding");
    match values.next() {
        None => [0; 3],
        Some(value)
            if values.next().is_none()
                && let Some(common) = COMMON.iter().find(|it| it.0 == value) =>
        {
            common.1
        }
        Some(_) => weigh(request.items("accept-encoding")),
    }
}

#[inline(never)]
fn weigh<'a>(items: impl Iterator<Item = &'a [u8]>) -> [u16; 3] {
    let (mut named, mut others) = ([None; 3], None);
    for item in items {
        let mut parts = item.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        let (name, weight) =
            (parts.next().unwrap_or_default(), parts.next().map_or(Some(1000), weight));
        let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        match name {
            b"*" => others = weight,
            _ if is("br") => named[Encoding::Brotli as usize] = weight,
            _ if is("gzip") || is("x-gzip") => named[Encoding::Gzip as usize] = weight,
            _ if is("identity") => named[Encoding::Identity as usize] = weight,
            _ => {}
        }
    }
    named.map(|it| it.or(others).unwrap_or(0))
}

/// Parses a quality value such as `q=0.5` into thousandths.
fn weight(parameter: &[u8]) -> Option<u16> {
    let [b'q' | b'Q', b'=', whole @ (b'0' | b'1'), rest @ ..] = parameter else { return None };
    let decimals = rest.strip_prefix(b".").unwrap_or(rest).iter().chain(b"000").take(3);
    [whole].into_iter().chain(decimals).try_fold(0, |sum, digit| {
        digit.is_ascii_digit().then(|| sum * 10 + u16::from(digit - b'0'))
    })
}

/// A strong entity tag, with its quotes. Each encoding has its own.
pub struct EntityTag {
    bytes: [u8; 37],
    len: usize,
}

impl EntityTag {
    pub fn new(file: &File<'_>, encoding: Encoding) -> Self {
        let mut bytes = [b'"'; 37];
        bytes[1..33].copy_from_slice(file.digest);
        match encoding {
            Encoding::Identity => return Self { bytes, len: 34 },
            Encoding::Gzip => bytes[33..36].copy_from_slice(b"-gz"),
            Encoding::Brotli => bytes[33..36].copy_from_slice(b"-br"),
        }
        Self { bytes, len: bytes.len() }
    }
}

impl AsRef<[u8]> for EntityTag {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The status that the request's conditions call for: 200, 304 or 412. Files have no dates, which
/// would make builds differ, so conditions on dates are ignored as RFC 9110 asks.
#[inline]
pub fn precondition(request: &Request<'_>, tag: &EntityTag) -> Status {
    if request.header("if-match").is_none() && request.header("if-none-match").is_none() {
        return Status::OK;
    }
    let matches = |theirs: &[u8]| theirs == b"*" || theirs == tag.as_ref();
    if request.header("if-match").is_some() && !request.items("if-match").any(matches) {
        Status::PRECONDITION_FAILED
    } else if request
        .items("if-none-match")
        .any(|theirs| matches(theirs.strip_prefix(b"W/").unwrap_or(theirs)))
    {
        Status::NOT_MODIFIED
    } else {
        Status::OK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_common_values_have_the_weights_that_parsing_gives() {
        for (value, weights) in COMMON {
            assert_eq!(weigh(pinnace_http::headers::items(value)), weights);
        }
    }
}

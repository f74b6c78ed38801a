//! Lists of headers, and the rules for their names and values (RFC 9110, section 5).

use alloc::vec::Vec;
use core::ops::Range;

use crate::{status::Status, text::append};

/// A one in each byte of a word.
const ONES: u64 = u64::MAX / 255;

/// Where one header is in a buffer.
#[derive(Debug, PartialEq, Eq)]
pub struct HeaderSpan {
    /// The range of the header's name.
    pub name: Range<usize>,
    /// The range of the header's value.
    pub value: Range<usize>,
}

/// A borrowed list of headers. A parser can make one over its input, with no copy.
#[derive(Clone, Copy)]
pub struct Headers<'a> {
    bytes: &'a [u8],
    spans: &'a [HeaderSpan],
}

impl<'a> Headers<'a> {
    /// The headers at `spans`, which must lie inside `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8], spans: &'a [HeaderSpan]) -> Self {
        Self { bytes, spans }
    }

    /// Every header's name and value, in order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone {
        self.spans.iter().map(|it| (&self.bytes[it.name.clone()], &self.bytes[it.value.clone()]))
    }

    /// A set with the [`length_bit`] of each name.
    #[inline]
    pub(crate) fn name_lengths(self) -> u32 {
        self.spans
            .iter()
            .fold(0, |set, it| set | length_bit(it.name.end.wrapping_sub(it.name.start)))
    }

    /// The value of each header of this name, ignoring case.
    #[inline]
    pub fn values(self, wanted: &str) -> impl Iterator<Item = &'a [u8]> {
        let Self { bytes, spans } = self;
        // Most names differ in length, and so need not be read.
        let candidates =
            spans.iter().filter(|it| it.name.end.wrapping_sub(it.name.start) == wanted.len());
        candidates
            .filter(move |it| is_name(&bytes[it.name.clone()], wanted))
            .map(|it| &bytes[it.value.clone()])
    }
}

impl Headers<'static> {
    /// No headers.
    pub const NONE: Self = Self { bytes: &[], spans: &[] };
}

/// An owned list of headers, whose memory can be reused.
#[derive(Default)]
pub struct HeaderList {
    bytes: Vec<u8>,
    spans: Vec<HeaderSpan>,
}

impl HeaderList {
    /// Appends a header, without checking it.
    pub fn push(&mut self, name: &[u8], value: &[u8]) {
        let (start, middle) = (self.bytes.len(), self.bytes.len() + name.len());
        append(&mut self.bytes, [name, value]);
        self.spans.push(HeaderSpan { name: start..middle, value: middle..self.bytes.len() });
    }

    /// Removes the headers that `keep` refuses.
    pub fn retain(&mut self, mut keep: impl FnMut(&[u8], &[u8]) -> bool) {
        self.spans.retain(|it| keep(&self.bytes[it.name.clone()], &self.bytes[it.value.clone()]));
    }

    /// Whether the list has a header of this name, ignoring case.
    pub fn contains(&self, name: &str) -> bool {
        self.as_headers().values(name).next().is_some()
    }

    /// The number of headers.
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether the list has no header.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// Removes every header, and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
    }

    /// Borrows the list.
    #[inline]
    pub fn as_headers(&self) -> Headers<'_> {
        Headers::new(&self.bytes, &self.spans)
    }
}

/// The bit for names of this length, in a set that rules most names out without a search.
#[inline(always)]
pub(crate) const fn length_bit(len: usize) -> u32 {
    1 << (len % 32)
}

/// Whether `name` is `known` in any letter case. It compares eight bytes at a time.
#[inline(always)]
pub(crate) fn is_name(name: &[u8], known: &str) -> bool {
    let known = known.as_bytes();
    let is_same = |(a, b): (&[u8; 8], &[u8; 8])| lowercase(a) == lowercase(b);
    name.len() == known.len()
        && match name.last_chunk().zip(known.last_chunk()) {
            Some(last) => {
                is_same(last) && name.as_chunks().0.iter().zip(known.as_chunks().0).all(is_same)
            }
            None => match (name, known) {
                (&[a, b, c, d], &[e, f, g, h]) => {
                    is_same((&[a, b, c, d, 0, 0, 0, 0], &[e, f, g, h, 0, 0, 0, 0]))
                }
                _ => name.eq_ignore_ascii_case(known),
            },
        }
}

#[inline(always)]
fn lowercase(bytes: &[u8; 8]) -> u64 {
    let word = u64::from_le_bytes(*bytes);
    // The top bit of each byte says whether its other bits are at least `least`.
    let reaches = |least: u8| (word & (ONES * 0x7f)).wrapping_add(ONES * u64::from(0x80 - least));
    word | (reaches(b'A') & !reaches(b'Z' + 1) & !word & (ONES * 0x80)) >> 2
}

/// The items of a comma-separated header value.
pub fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Whether a header is well formed, and not one that the server sets.
#[inline(always)]
pub fn is_settable(name: &str, value: &[u8]) -> bool {
    // Inlining lets the compiler do these checks on a name that is a constant.
    let reserved = ["content-length", "transfer-encoding", "connection", "date"];
    !has_control(value)
        && is_token(name.as_bytes())
        && !reserved.iter().any(|it| name.eq_ignore_ascii_case(it))
}

/// Whether `text` can be a header's name or a method.
#[inline(always)]
pub(crate) fn is_token(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().fold(true, |all, &byte| all & TOKEN[usize::from(byte)])
}

/// Parses the value of `Content-Length`, which is digits alone.
pub(crate) fn parse_length(value: &[u8]) -> Result<u64, Status> {
    if value.is_empty() || !value.iter().all(u8::is_ascii_digit) {
        return Err(Status::BAD_REQUEST);
    }
    str::from_utf8(value).unwrap_or_default().parse().map_err(|_| Status::CONTENT_TOO_LARGE)
}

/// Whether `text` is a name or a bracketed address, with an optional port (RFC 3986, 3.2.2).
pub(crate) fn is_host(text: &[u8]) -> bool {
    let is_name_byte = |byte: &u8| HOST[usize::from(*byte)];
    let rest = match text {
        [b'[', inside @ ..] => {
            let len = inside.iter().take_while(|byte| is_name_byte(byte) || **byte == b':').count();
            inside[len..].strip_prefix(b"]")
        }
        _ => Some(&text[text.iter().take_while(|byte| is_name_byte(byte)).count()..]),
    };
    matches!(rest, Some([]))
        || matches!(rest, Some([b':', port @ ..]) if port.iter().all(u8::is_ascii_digit))
}

/// Whether `value` has a control character other than a tab. Most values are printable ASCII,
/// which is checked eight bytes at a time.
#[inline(always)]
pub(crate) fn has_control(value: &[u8]) -> bool {
    // A byte's top bit ends up set if the byte is below a space or above a tilde.
    let unprintable = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        word | word.wrapping_sub(ONES * 0x20) | word.wrapping_add(ONES)
    };
    let is_printable = value.last_chunk().is_some_and(|last| {
        let words = value.as_chunks().0.iter();
        words.fold(unprintable(last), |all, word| all | unprintable(word)) & (ONES * 0x80) == 0
    });
    !is_printable && value.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t')
}

/// Which bytes may be in a host's name (RFC 3986, 3.2.2).
const HOST: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b'!');
    while byte <= b'~' {
        table[byte as usize] = byte.is_ascii_alphanumeric()
            || matches!(byte, b'!' | b'$'..=b'.' | b';' | b'=' | b'_' | b'~');
        byte += 1;
    }
    table
};

/// Which bytes may be in a header's name (RFC 9110, 5.6.2).
const TOKEN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b'!');
    while byte <= b'~' {
        table[byte as usize] = !matches!(byte, b'"' | b'(' | b')' | b',' | b'/' | b':'..=b'@' | b'['..=b']' | b'{' | b'}');
        byte += 1;
    }
    table
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_compare_as_they_do_byte_by_byte() {
        for known in ["Host", "If-Match", "@AZ[`az{-09\x7f", "Upgrade-Insecure-Requests"] {
            for (at, byte) in (0..known.len()).flat_map(|at| (0..=255).map(move |it| (at, it))) {
                let mut name = known.as_bytes().to_vec();
                name[at] = byte;
                assert_eq!(is_name(&name, known), name.eq_ignore_ascii_case(known.as_bytes()));
                assert!(!is_name(&name[1..], known));
            }
        }
    }
}

//! The lines around the chunks of a body, and its trailers (RFC 9112, 7.1).

use alloc::vec::Vec;

use crate::{headers::HeaderList, limits::MAX_HEADERS, text::append};

/// The line before a chunk of `len` bytes, padded with zeroes, and how many of those to skip.
pub fn chunk_size_line(len: u16) -> ([u8; 6], usize) {
    let [a, b, c, d] =
        [12, 8, 4, 0].map(|shift| b"0123456789abcdef"[usize::from(len >> shift & 15)]);
    ([a, b, c, d, b'\r', b'\n'], (len.leading_zeros() as usize / 4).min(3))
}

/// Appends the end of a chunked body to `out`.
pub fn write_last_chunk<'a>(
    trailers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    out: &mut Vec<u8>,
) {
    out.extend_from_slice(b"0\r\n");
    trailers.for_each(|(name, value)| append(out, [name, b": ", value, b"\r\n"]));
    out.extend_from_slice(b"\r\n");
}

/// Parses the lines that a body's decoder has kept. A recipient may discard trailers, and this does
/// so if any is malformed or there are too many.
pub fn parse_trailers(mut lines: Vec<u8>) -> HeaderList {
    let mut trailers = HeaderList::default();
    if !lines.is_empty() {
        lines.push(b'\n');
        let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        if let Ok(httparse::Status::Complete((_, parsed))) =
            httparse::parse_headers(&lines, &mut slots)
        {
            parsed.iter().for_each(|it| trailers.push(it.name.as_bytes(), it.value));
        }
    }
    trailers
}

//! A fast path for the heads that nearly all clients send, which reads 16 bytes at a time.
//!
//! It refuses nothing. Whatever is unusual, incomplete or wrong is left to the general parser.

use alloc::vec::Vec;

use safe_arch::{
    add_i8_m128i, cmp_eq_mask_i8_m128i, cmp_gt_mask_i8_m128i, load_unaligned_m128i, m128i,
    move_mask_i8_m128i, set_splat_i8_m128i,
};

use super::{ControlHeaders, RequestHead};
use crate::{
    headers::HeaderSpan,
    limits::{MAX_HEAD, MAX_HEADERS, MAX_REQUEST_LINE},
};

/// The bytes that are read at once.
const WIDTH: usize = 16;

/// Parses the head among the first `len` bytes of `buffer`, and fills `headers`. The bytes after those
/// are only padding, of which it needs a few.
#[inline(never)]
pub fn parse(buffer: &[u8], len: usize, headers: &mut Vec<HeaderSpan>) -> Option<RequestHead> {
    let len = len.min(MAX_HEAD);
    let input = buffer.get(..len + WIDTH)?;
    let method_len = match input {
        [b'G', b'E', b'T', b' ', b'/', ..] | [b'P', b'U', b'T', b' ', b'/', ..] => 3,
        [b'H', b'E', b'A', b'D', b' ', b'/', ..] | [b'P', b'O', b'S', b'T', b' ', b'/', ..] => 4,
        _ => return None,
    };
    let target = method_len + 1..skip(input, method_len + 1, |it| {
        between(it, b'!', b'~') & !equal(it, b'#')
    })?;
    let mut at = after(input, target.end, b" HTTP/1.1\r\n").filter(|&at| at < MAX_REQUEST_LINE)?;
    let mut control = ControlHeaders::default();
    headers.clear();
    while after(input, at, b"\r\n").is_none() {
        let name = at..skip(input, at, is_in_name)?;
        let value = after(input, name.end, b": ")?;
        let value = value..skip(input, value, |it| between(it, b' ', b'~'))?;
        at = after(input, value.end, b"\r\n")?;
        let text = input.get(value.clone())?;
        if name.is_empty()
            || *text.first()? == b' '
            || *text.last()? == b' '
            || headers.len() == MAX_HEADERS
        {
            return None;
        }
        control.record(input.get(name.clone())?, text).ok()?;
        headers.push(HeaderSpan { name, value });
    }
    control.request_head(Some(at + 2).filter(|&end| end <= len)?, 0..method_len, target, false).ok()
}

/// The position after `text`, if that is at `at`.
#[inline(always)]
fn after<const N: usize>(input: &[u8], at: usize, text: &[u8; N]) -> Option<usize> {
    (input.get(at..)?.first_chunk()? == text).then(|| at.wrapping_add(N))
}

/// The position of the first byte from `at` on that `accepts` does not mark.
#[inline(always)]
fn skip(input: &[u8], mut at: usize, accepts: impl Fn(m128i) -> m128i) -> Option<usize> {
    loop {
        let marks =
            move_mask_i8_m128i(accepts(load_unaligned_m128i(input.get(at..)?.first_chunk()?)));
        if marks != (1 << WIDTH) - 1 {
            return Some(at.wrapping_add(marks.trailing_ones() as usize));
        }
        at = at.wrapping_add(WIDTH);
    }
}

/// Marks the letters, digits and hyphens.
#[inline(always)]
fn is_in_name(bytes: m128i) -> m128i {
    between(bytes | splat(0x20), b'a', b'z') | between(bytes, b'0', b'9') | equal(bytes, b'-')
}

/// Marks the bytes from `first` to `last`. The comparison is signed, so `last` is moved to its top.
#[inline(always)]
fn between(bytes: m128i, first: u8, last: u8) -> m128i {
    let shift = 0x7f - last;
    cmp_gt_mask_i8_m128i(add_i8_m128i(bytes, splat(shift)), splat(first + shift - 1))
}

#[inline(always)]
fn equal(bytes: m128i, byte: u8) -> m128i {
    cmp_eq_mask_i8_m128i(bytes, splat(byte))
}

#[inline(always)]
fn splat(byte: u8) -> m128i {
    set_splat_i8_m128i(byte.cast_signed())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &[u8] = b"POST /a/longer/path?with=a&query HTTP/1.1\r\nHost: a.test:80\r\nConnection: close\r\n\
        Upgrade-Insecure-Requests: 1\r\nUser-Agent: Mozilla/5.0 (X11; Linux x86_64)\r\nContent-Length: 12\r\n\r\nbody";

    /// Whether the fast path takes the first `len` bytes. If so, the general parser must find the same.
    fn is_taken(bytes: &[u8], len: usize) -> bool {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        let Some(head) = parse(&[bytes, &[0; WIDTH]].concat(), len, &mut ours) else {
            return false;
        };
        let general = super::super::parse_any(&bytes[..len], &mut theirs);
        assert_eq!((Ok(Some(head)), ours), (general, theirs), "{}", bytes.escape_ascii());
        true
    }

    #[test]
    fn the_parsers_agree_whichever_byte_is_changed_added_or_removed() {
        let mut taken = 0;
        for at in 0..HEAD.len() {
            let (front, back) = HEAD.split_at(at);
            let changed = (0..=255)
                .flat_map(|byte| [back, &back[1..]].map(|back| [front, &[byte], back].concat()));
            taken += changed
                .chain([[front, &back[1..]].concat()])
                .filter(|it| is_taken(it, it.len()))
                .count();
        }
        assert!(taken > 10_000, "{taken}");
    }

    #[test]
    fn bytes_past_the_input_complete_no_head() {
        (0..=HEAD.len())
            .for_each(|len| assert_eq!(is_taken(HEAD, len), len >= HEAD.len() - 4, "{len}"));
    }

    #[test]
    fn the_parsers_agree_at_each_limit() {
        for (limit, unit, template) in [
            (MAX_REQUEST_LINE, "a", "GET /~ HTTP/1.1\r\nHost: a\r\n\r\n"),
            (MAX_HEAD, "a", "GET / HTTP/1.1\r\nHost: a\r\nA: ~\r\n\r\n"),
            (MAX_HEADERS, "A: b\r\n", "GET / HTTP/1.1\r\nHost: a\r\n~\r\n"),
        ] {
            let heads =
                (limit - 40..=limit).map(|count| template.replace('~', &unit.repeat(count)));
            let taken = Vec::from_iter(heads.map(|it| is_taken(it.as_bytes(), it.len())));
            assert_eq!((taken.first(), taken.last()), (Some(&true), Some(&false)), "{template}");
        }
    }
}

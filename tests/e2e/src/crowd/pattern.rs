//! The bytes of every body: a cycle of server-sent events, which serves for files too.

use std::sync::LazyLock;

use crate::random_bytes;

/// The length of one event.
pub(super) const EVENT_LEN: usize = 64;
/// A prime, so that a lost or repeated buffer does not bring the cycle back into step.
const EVENTS: usize = 1021;

static CYCLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (prefix, suffix) = (b"data: ", b"\n\n");
    let letters = EVENT_LEN - prefix.len() - suffix.len();
    let text = Vec::from_iter(random_bytes(EVENTS * letters).iter().map(|it| b'a' + it % 26));
    text.chunks(letters).flat_map(|text| [prefix, text, suffix].concat()).collect()
});

/// The first `len` bytes of the pattern that a crowd expects of every body but the health path's.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = CYCLE.repeat(len.div_ceil(CYCLE.len()));
    bytes.truncate(len);
    bytes
}

/// Up to `len` bytes of the pattern from `offset`. It stops short at the end of a cycle.
pub(super) fn piece(offset: u64, len: usize) -> &'static [u8] {
    let rest = &CYCLE[usize::try_from(offset).unwrap() % CYCLE.len()..];
    &rest[..len.min(rest.len())]
}

/// Whether the pattern has `bytes` at `offset`.
pub(super) fn matches(mut offset: u64, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        let expected = piece(offset, bytes.len());
        let Some(rest) = bytes.strip_prefix(expected) else { return false };
        (offset, bytes) = (offset + expected.len() as u64, rest);
    }
    true
}

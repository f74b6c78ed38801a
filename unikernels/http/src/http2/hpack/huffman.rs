//! Decodes HPACK's Huffman code (RFC 7541, 5.2 and appendix B).
//!
//! The code is canonical: sorted by length and then by symbol, each code is the one before it plus
//! one. So the lengths alone define it, and the tables here are computed from them.

use alloc::vec::Vec;

/// The length in bits of each byte's code, and last that of the end-of-string symbol.
#[rustfmt::skip]
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28,
    28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 28,
     6, 10, 10, 12, 13,  6,  8, 11, 10, 10,  8, 11,  8,  6,  6,  6,
     5,  5,  5,  6,  6,  6,  6,  6,  6,  6,  7,  8, 15,  6, 12, 10,
    13,  6,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,
     7,  7,  7,  7,  7,  7,  7,  7,  8,  7,  8, 13, 19, 13, 14,  6,
    15,  5,  6,  5,  6,  5,  6,  6,  6,  5,  7,  7,  6,  6,  6,  5,
     6,  7,  6,  5,  5,  6,  7,  7,  7,  7,  7, 15, 11, 14, 13, 28,
    20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23,
    24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24,
    22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23,
    21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25,
    19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27,
    20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23,
    26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26,
    30,
];
const MAX_LEN: usize = 30;
/// Codes of up to this many bits are decoded by one lookup. Those are all but a few of ASCII's.
const SHORT_LEN: usize = 10;

struct Tables {
    /// For each value of the next [`SHORT_LEN`] bits: the byte and its code's length, or a length of
    /// zero if the code is longer.
    short: [(u8, u8); 1 << SHORT_LEN],
    /// The bytes in the order of their codes. The end-of-string symbol would come last.
    sorted: [u8; 256],
    /// For each length, how many codes have it.
    counts: [u8; MAX_LEN + 1],
}

#[expect(clippy::cast_possible_truncation, reason = "a symbol here is a byte")]
static TABLES: Tables = {
    let mut tables = Tables { short: [(0, 0); _], sorted: [0; _], counts: [0; _] };
    let (mut len, mut sorted, mut short) = (1, 0, 0);
    while len <= MAX_LEN {
        let mut symbol = 0;
        while symbol < 256 {
            if LENGTHS[symbol] as usize == len {
                tables.sorted[sorted] = symbol as u8;
                tables.counts[len] += 1;
                sorted += 1;
                let end = if len <= SHORT_LEN { short + (1 << (SHORT_LEN - len)) } else { short };
                while short < end {
                    tables.short[short] = (symbol as u8, LENGTHS[symbol]);
                    short += 1;
                }
            }
            symbol += 1;
        }
        len += 1;
    }
    tables
};

/// Appends the text that `coded` stands for to `out`. Returns `None` if it is malformed.
pub fn decode(coded: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // The next `count` bits are at the top of `bits`, and zeroes follow them.
    let (mut bits, mut count, mut bytes) = (0u64, 0, coded.iter());
    loop {
        while count <= 56
            && let Some(&byte) = bytes.next()
        {
            bits |= u64::from(byte) << (56 - count);
            count += 8;
        }
        // The padding is up to seven ones, which no code consists of.
        if count < 8 && bits.leading_ones() == count {
            return Some(());
        }
        let (byte, len) = match TABLES.short[(bits >> (64 - SHORT_LEN)) as usize] {
            (_, 0) => decode_long(bits)?,
            (byte, len) => (byte, u32::from(len)),
        };
        count = count.checked_sub(len)?;
        bits <<= len;
        out.push(byte);
    }
}

/// The byte whose code is at the top of `bits`, and that code's length.
#[cold]
fn decode_long(bits: u64) -> Option<(u8, u32)> {
    let (mut first_code, mut first_index) = (0, 0);
    for (len, &count) in (1..).zip(&TABLES.counts[1..]) {
        let offset = usize::try_from((bits >> (64 - len)) - first_code).ok()?;
        if offset < usize::from(count) {
            return Some((TABLES.sorted[first_index + offset], len));
        }
        first_code = (first_code + u64::from(count)) << 1;
        first_index += usize::from(count);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(coded: &[u8]) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        decode(coded, &mut out).map(|()| out)
    }

    #[test]
    fn short_and_long_codes_are_decoded() {
        // RFC 7541, C.4.1.
        let example = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
        assert_eq!(decoded(example).unwrap(), b"www.example.com");
        assert_eq!(decoded(b"\xff\xc7").unwrap(), [0]);
        assert_eq!(decoded(b"\xff\xff\xff\xfb").unwrap(), [22]);
        assert_eq!(decoded(b"").unwrap(), b"");
    }

    #[test]
    fn bad_padding_and_the_end_symbol_are_refused() {
        assert_eq!(decoded(b"\x1f").unwrap(), b"a");
        for coded in [&b"\x18"[..], b"\x1f\xff", b"\xff", b"\xff\xff\xff\xff"] {
            assert_eq!(decoded(coded), None, "{coded:x?}");
        }
    }
}

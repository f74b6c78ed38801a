//! The Internet checksum (RFC 1071). A sum here has not been complemented yet.

use core::net::IpAddr;

/// The ones' complement sum of `bytes`.
///
/// Byte order does not matter until the end, and carries pile up in the upper half of each lane, so
/// the compiler adds several words at once.
#[inline]
pub fn data(bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    // It would take 16 GiB to wrap.
    let total =
        words.iter().fold(last, |total, &word| total.wrapping_add(u32::from_le_bytes(word).into()));
    fold(total).swap_bytes()
}

/// The ones' complement sum of several sums.
#[inline]
pub fn combine(sums: &[u16]) -> u16 {
    fold(sums.iter().copied().map(u64::from).sum())
}

/// The ones' complement sum of a few words.
#[inline(always)]
pub fn words<const N: usize>(words: &[u32; N]) -> u16 {
    fold(words.iter().copied().map(u64::from).sum())
}

/// The sum of the pseudo-header of `len` bytes of a transport protocol.
#[inline]
pub fn pseudo_header(addresses: [IpAddr; 2], protocol: u8, len: usize) -> u16 {
    let [source, destination] = addresses.map(|end| match end {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => u64::from(data(&v6.octets())),
    });
    fold(source + destination + u64::from(protocol) + len as u64)
}

#[inline]
fn fold(total: u64) -> u16 {
    // Adding a word to its own rotation leaves the sum of its halves, with their carry, in the upper one.
    let half = (total.wrapping_add(total.rotate_left(32)) >> 32) as u32;
    (half.wrapping_add(half.rotate_left(16)) >> 16) as u16
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    fn reference_sum(bytes: &[u8]) -> u16 {
        let words =
            bytes.chunks(2).map(|pair| u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
        words.fold(0, |sum: u16, word| {
            sum.wrapping_add(word) + u16::from(sum.checked_add(word).is_none())
        })
    }

    #[test]
    fn sums_are_those_of_the_rfc_at_every_length() {
        assert_eq!(data(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]), 0xddf2);
        let mixed = Vec::from_iter((0..=250u8).cycle().step_by(7).take(65_535));
        for bytes in [mixed, [0; 65_535].into(), [0xff; 65_535].into()] {
            for len in (0..200).chain([1460, 65_535]) {
                assert_eq!(data(&bytes[..len]), reference_sum(&bytes[..len]), "{len}");
            }
        }
    }

    #[test]
    fn a_pseudo_header_sums_as_its_bytes_do() {
        let v4 = pseudo_header([[255, 255, 2, 1].into(), [10, 0, 0, 255].into()], 6, 0x5dc);
        assert_eq!(v4, reference_sum(&[255, 255, 2, 1, 10, 0, 0, 255, 0, 6, 5, 0xdc]));
        let v6 = pseudo_header([[0xfe; 16].into(), [0x21; 16].into()], 17, 8);
        assert_eq!(v6, reference_sum(&[&[0xfe; 16][..], &[0x21; 16], &[0, 17, 0, 8]].concat()));
    }
}

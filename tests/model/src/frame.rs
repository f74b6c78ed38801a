//! Parsing, checksums and the RSS hash of a frame.

use std::ops::Range;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

/// The ones' complement sum of `bytes` and `start`.
pub fn sum(bytes: &[u8], start: usize) -> u16 {
    let word =
        |pair: &[u8]| usize::from(pair[0]) << 8 | usize::from(pair.get(1).copied().unwrap_or(0));
    let mut total = start + bytes.chunks(2).map(word).sum::<usize>();
    loop {
        match u16::try_from(total) {
            Ok(folded) => return folded,
            Err(_) => total = (total & 0xffff) + (total >> 16),
        }
    }
}

pub fn get_16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

pub fn put_16(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// An IP packet in a frame.
pub struct Ip<'a> {
    pub v6: bool,
    pub header: &'a [u8],
    /// The source and destination addresses.
    pub addresses: &'a [u8],
    /// The transport protocol and its bytes. `None` for a fragment, or a protocol other than TCP
    /// and UDP.
    pub transport: Option<(u8, &'a [u8])>,
}

impl<'a> Ip<'a> {
    /// Parses a frame of at least 60 bytes. `None` if it is not IP.
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let packet = &frame[14..];
        let (v6, header_len, len, protocol, addresses): (_, _, _, _, Range<usize>) =
            match get_16(frame, 12) {
                0x0800 => {
                    let protocol = if get_16(packet, 6) & 0x3fff == 0 { packet[9] } else { 0 };
                    (
                        false,
                        usize::from(packet[0] & 15) * 4,
                        usize::from(get_16(packet, 2)),
                        protocol,
                        12..20,
                    )
                }
                0x86dd => (true, 40, 40 + usize::from(get_16(packet, 4)), packet[6], 8..40),
                _ => return None,
            };
        let body = packet.get(header_len..len)?;
        let transport =
            (matches!(protocol, TCP | UDP) && body.len() >= 8).then_some((protocol, body));
        Some(Self { v6, header: &packet[..header_len], addresses: &packet[addresses], transport })
    }
}

/// The hash of receive-side scaling. `key` is four bytes longer than `input`, or more.
pub fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
    let bit = |bytes: &[u8], index: usize| u32::from(bytes[index / 8] >> (7 - index % 8) & 1);
    let window =
        |start: usize| (start..start + 32).fold(0, |window, index| window << 1 | bit(key, index));
    (0..input.len() * 8)
        .filter(|&index| bit(input, index) == 1)
        .fold(0, |hash, index| hash ^ window(index))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_matches_the_published_example() {
        let key = 0x6d5a_56da_255b_0ec2_4167_253d_43a3_8fb0_u128.to_be_bytes();
        let input = [66, 9, 149, 187, 161, 142, 100, 80, 0x0a, 0xea, 0x06, 0xe6];
        assert_eq!(
            [8, 12].map(|len| super::toeplitz(&key, &input[..len])),
            [0x323e_8fc2, 0x51cc_c178]
        );
    }
}

//! The numbers that an off-path attacker must not predict: initial sequence numbers (RFC 6528), the
//! timestamp clock's offset, and SYN cookies (RFC 4987, 3.6).

use core::hash::{Hash, Hasher};

use pinnace_time::Instant;
use siphasher::sip::SipHasher24;

use crate::{Header, SynOptions, send::mss::MIN_MSS};

/// A cookie is valid in the period in which it was made, and in the next.
const PERIOD_MICROS: u64 = 32_000_000;
/// The MSS values and window scales that a cookie can encode, in three bits each. Rounding down to
/// one of them only costs speed.
const SIZES: [u16; 8] = [MIN_MSS, 536, 1220, 1360, 1400, 1440, 1460, 8940];
const SCALES: [Option<u8>; 8] =
    [None, Some(0), Some(2), Some(4), Some(6), Some(7), Some(8), Some(10)];

/// The key for initial sequence numbers and SYN cookies. In its methods, `pair` is any value that
/// identifies the connection, such as its addresses and ports.
pub struct SecretKey(SipHasher24);

impl SecretKey {
    /// The longest time for which a SYN cookie is valid.
    pub const COOKIE_LIFETIME: core::time::Duration =
        core::time::Duration::from_micros(2 * PERIOD_MICROS);

    /// Creates a key from random bytes.
    pub fn new(key: &[u8; 16]) -> Self {
        Self(SipHasher24::new_with_key(key))
    }

    fn hash(&self, value: impl Hash) -> [u32; 2] {
        let mut hasher = self.0;
        value.hash(&mut hasher);
        let [a, b, c, d, e, f, g, h] = hasher.finish().to_le_bytes();
        [[a, b, c, d], [e, f, g, h]].map(u32::from_le_bytes)
    }

    /// The initial sequence number and the timestamp offset for a new connection.
    #[expect(clippy::cast_possible_truncation, reason = "the clock wraps")]
    pub fn initial_numbers(&self, pair: impl Hash, now: Instant) -> (u32, u32) {
        let [sequence, clock] = self.hash(pair);
        (sequence.wrapping_add((now.micros() / 4) as u32), clock)
    }

    /// The SYN cookie for `syn`, to use as the initial sequence number. Its low byte encodes the
    /// SYN's options and the period, and the rest is their signature.
    pub fn cookie(&self, pair: impl Hash, syn: &Header, now: Instant) -> u32 {
        let SynOptions { mss, scale, sack } = syn.syn_options;
        let size = SIZES[1..].iter().map(|&it| u8::from(it <= mss.unwrap_or(536))).sum::<u8>();
        let scale = SCALES[1..].iter().map(|&it| u8::from(it <= scale)).sum::<u8>();
        let period = now.micros() / PERIOD_MICROS;
        let encoded = size << 5 | scale << 2 | u8::from(sack) << 1 | u8::from(period % 2 == 1);
        self.sign(pair, syn.seq, encoded, period)
    }

    /// Reconstructs the SYN that came before `ack`, if `ack` acknowledges a valid cookie.
    pub fn check_cookie(&self, pair: impl Hash, ack: &Header, now: Instant) -> Option<Header> {
        let (cookie, seq) = (ack.ack?.wrapping_sub(1), ack.seq.wrapping_sub(1));
        let ([encoded, ..], current) = (cookie.to_le_bytes(), now.micros() / PERIOD_MICROS);
        let period = current.checked_sub((current ^ u64::from(encoded)) & 1)?;
        let syn_options = SynOptions {
            mss: Some(SIZES[usize::from(encoded >> 5)]),
            scale: SCALES[usize::from(encoded >> 2 & 7)],
            sack: encoded & 2 != 0,
        };
        (!ack.syn && !ack.rst && cookie == self.sign(pair, seq, encoded, period)).then(|| Header {
            seq,
            syn: true,
            syn_options,
            timestamp: ack.timestamp,
            ..Header::default()
        })
    }

    fn sign(&self, pair: impl Hash, seq: u32, encoded: u8, period: u64) -> u32 {
        self.hash((pair, seq, encoded, period))[0] << 8 | u32::from(encoded)
    }
}

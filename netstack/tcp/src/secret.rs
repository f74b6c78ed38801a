//! What a stranger must not predict: initial sequence numbers (RFC 6528), the timestamp
//! clock's offset, and SYN cookies (RFC 4987, 3.6).

use core::hash::{Hash, Hasher};

use pinnace_time::Instant;
use siphasher::sip::SipHasher24;

use crate::{Header, Offer, send::path::MIN_MSS};

/// A cookie is good in the period in which it was made, and in the next.
const PERIOD_MICROS: u64 = 32_000_000;
/// A cookie has three bits for each of these. Rounding down only costs speed.
const SIZES: [u16; 8] = [MIN_MSS, 536, 1220, 1360, 1400, 1440, 1460, 8940];
const SCALES: [Option<u8>; 8] =
    [None, Some(0), Some(2), Some(4), Some(6), Some(7), Some(8), Some(10)];

/// A key. `ends` is whatever tells one connection from another.
pub struct Secret(SipHasher24);

impl Secret {
    /// The longest that a cookie is good for.
    pub const COOKIE_LIFE: core::time::Duration =
        core::time::Duration::from_micros(2 * PERIOD_MICROS);

    /// From random bytes.
    pub fn new(key: &[u8; 16]) -> Self {
        Self(SipHasher24::new_with_key(key))
    }

    fn hash(&self, value: impl Hash) -> [u32; 2] {
        let mut hasher = self.0;
        value.hash(&mut hasher);
        let [a, b, c, d, e, f, g, h] = hasher.finish().to_le_bytes();
        [[a, b, c, d], [e, f, g, h]].map(u32::from_le_bytes)
    }

    /// An initial sequence number, and the offset of the timestamp clock.
    #[expect(clippy::cast_possible_truncation, reason = "the clock wraps")]
    pub fn start(&self, ends: impl Hash, now: Instant) -> (u32, u32) {
        let [sequence, clock] = self.hash(ends);
        (sequence.wrapping_add((now.micros() / 4) as u32), clock)
    }

    /// An initial sequence number that remembers `syn`: its options and the period are the
    /// low byte, and the rest is their signature.
    pub fn cookie(&self, ends: impl Hash, syn: &Header, now: Instant) -> u32 {
        let Offer { mss, scale, sack } = syn.offer;
        let size = SIZES[1..].iter().map(|&it| u8::from(it <= mss.unwrap_or(536))).sum::<u8>();
        let scale = SCALES[1..].iter().map(|&it| u8::from(it <= scale)).sum::<u8>();
        let period = now.micros() / PERIOD_MICROS;
        let facts = size << 5 | scale << 2 | u8::from(sack) << 1 | u8::from(period % 2 == 1);
        self.sign(ends, syn.seq, facts, period)
    }

    /// The SYN that `ack` follows, if what it acknowledges is a cookie of ours.
    pub fn recall(&self, ends: impl Hash, ack: &Header, now: Instant) -> Option<Header> {
        let (cookie, seq) = (ack.ack?.wrapping_sub(1), ack.seq.wrapping_sub(1));
        let ([facts, ..], current) = (cookie.to_le_bytes(), now.micros() / PERIOD_MICROS);
        let period = current.checked_sub((current ^ u64::from(facts)) & 1)?;
        let offer = Offer {
            mss: Some(SIZES[usize::from(facts >> 5)]),
            scale: SCALES[usize::from(facts >> 2 & 7)],
            sack: facts & 2 != 0,
        };
        (!ack.syn && !ack.rst && cookie == self.sign(ends, seq, facts, period)).then(|| Header {
            seq,
            syn: true,
            offer,
            stamps: ack.stamps,
            ..Header::default()
        })
    }

    fn sign(&self, ends: impl Hash, seq: u32, facts: u8, period: u64) -> u32 {
        self.hash((ends, seq, facts, period))[0] << 8 | u32::from(facts)
    }
}

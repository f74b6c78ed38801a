//! How long a segment may be: the peer's MSS (RFC 9293, 3.7.1), path-MTU discovery (RFC 1191
//! and 8201), and smaller segments where routers drop long ones in silence (RFC 2923, 2.1).

use pinnace_time::Instant;

use crate::micros::{Micros, add_micros};

/// A peer that asks for less would have us spend a header on every few bytes.
pub const MIN_MSS: u16 = 256;
/// After this long, a smaller path is taken to have gone.
const LIFETIME: Micros = 10 * 60 * 1_000_000;
/// The packet sizes to fall back to, and after how many timeouts in a row.
const FALLBACKS: [(u8, u16); 2] = [(3, 1280), (5, 576)];

pub struct PathMss {
    /// What both ends take, and what the path does. Options come out of these.
    negotiated: u16,
    current: u16,
    lowered_until: Instant,
    /// The options that every segment has.
    options: u16,
    ipv6: bool,
}

impl PathMss {
    pub fn new(mtu: u16, ipv6: bool) -> Self {
        let mut path =
            Self { negotiated: 0, current: 0, lowered_until: Instant::NEVER, options: 0, ipv6 };
        path.negotiated = mtu.saturating_sub(path.headers()).max(MIN_MSS);
        path.current = path.negotiated;
        path
    }

    fn headers(&self) -> u16 {
        if self.ipv6 { 60 } else { 40 }
    }

    /// What every host takes and every path carries.
    fn default_mss(&self) -> u16 {
        if self.ipv6 { 1220 } else { 536 }
    }

    pub fn negotiate(&mut self, theirs: Option<u16>, options: u16) {
        self.negotiated = self.negotiated.min(theirs.unwrap_or(self.default_mss()).max(MIN_MSS));
        (self.current, self.options) = (self.negotiated, options);
    }

    /// The data in a full segment.
    #[inline]
    pub fn mss(&self) -> usize {
        usize::from(self.current - self.options)
    }

    /// Takes a packet size as the path's. False unless segments get shorter.
    pub fn lower(&mut self, mtu: u16, now: Instant) -> bool {
        let current = mtu.saturating_sub(self.headers()).max(self.default_mss());
        let is_lower = current < self.current;
        if is_lower {
            (self.current, self.lowered_until) = (current, add_micros(now, LIFETIME));
        }
        is_lower
    }

    /// Says that `len` bytes have timed out, `count` times in a row.
    pub fn timed_out(&mut self, count: u8, len: usize, now: Instant) {
        for (after, mtu) in FALLBACKS {
            if count == after && len + usize::from(self.options + self.headers()) > mtu.into() {
                self.lower(mtu, now);
            }
        }
    }

    #[inline]
    pub fn expire(&mut self, now: Instant) {
        if self.lowered_until <= now {
            (self.current, self.lowered_until) = (self.negotiated, Instant::NEVER);
        }
    }
}

//! The maximum segment size: the peer's MSS (RFC 9293, 3.7.1), path MTU discovery (RFC 1191 and
//! 8201), and a fallback for routers that silently drop large packets (RFC 2923, 2.1).

use pinnace_time::Instant;

use crate::micros::{Micros, add_micros};

/// The smallest MSS that is honoured. With less, a peer could make us spend a header on every few
/// bytes.
pub const MIN_MSS: u16 = 256;
/// How long a lowered path MTU is kept before the full size is tried again.
const LIFETIME: Micros = 10 * 60 * 1_000_000;
/// After this many consecutive timeouts, fall back to this packet size.
const FALLBACKS: [(u8, u16); 2] = [(3, 1280), (5, 576)];

/// The segment size of one connection.
pub struct PathMss {
    /// The MSS from the handshake. `current` is lower while the path MTU is. Both include options.
    negotiated: u16,
    current: u16,
    lowered_until: Instant,
    /// The length of the options that every segment carries.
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

    /// The length of the IP and TCP headers, without options.
    fn headers(&self) -> u16 {
        if self.ipv6 { 60 } else { 40 }
    }

    /// The MSS that every host accepts and every path carries.
    fn default_mss(&self) -> u16 {
        if self.ipv6 { 1220 } else { 536 }
    }

    /// Applies the peer's MSS option.
    pub fn negotiate(&mut self, theirs: Option<u16>, options: u16) {
        self.negotiated = self.negotiated.min(theirs.unwrap_or(self.default_mss()).max(MIN_MSS));
        (self.current, self.options) = (self.negotiated, options);
    }

    /// The bytes of data in a full segment.
    #[inline]
    pub fn mss(&self) -> usize {
        usize::from(self.current - self.options)
    }

    /// Lowers the path MTU. Returns whether segments become shorter.
    pub fn lower(&mut self, mtu: u16, now: Instant) -> bool {
        let current = mtu.saturating_sub(self.headers()).max(self.default_mss());
        let is_lower = current < self.current;
        if is_lower {
            (self.current, self.lowered_until) = (current, add_micros(now, LIFETIME));
        }
        is_lower
    }

    /// Records the `count`th consecutive timeout of `len` bytes, and falls back to a smaller MSS if
    /// due.
    pub fn timed_out(&mut self, count: u8, len: usize, now: Instant) {
        for (after, mtu) in FALLBACKS {
            if count == after && len + usize::from(self.options + self.headers()) > mtu.into() {
                self.lower(mtu, now);
            }
        }
    }

    /// Restores the negotiated MSS once a lowered path MTU has expired.
    #[inline]
    pub fn expire(&mut self, now: Instant) {
        if self.lowered_until <= now {
            (self.current, self.lowered_until) = (self.negotiated, Instant::NEVER);
        }
    }
}

//! The maximum segment size: the peer's MSS (RFC 9293, 3.7.1), path MTU discovery (RFC 1191 and
//! 8201), and for routers that silently drop large packets a fallback (RFC 2923, 2.1) from which probes
//! find the path MTU again (RFC 4821).

use core::ops::Range;

use pinnace_time::Instant;

use crate::{
    micros::{Micros, add_micros},
    sequence::{Position, narrow, widen},
};

/// The smallest MSS that is honoured. With less, a peer could make us spend a header on every few
/// bytes.
pub const MIN_MSS: u16 = 256;
/// How long a lowered path MTU is kept before the full size is tried again.
const LIFETIME: Micros = 10 * 60 * 1_000_000;
/// After this many consecutive timeouts, fall back to this packet size.
const FALLBACKS: [(u8, u16); 2] = [(3, 1280), (5, 576)];
/// A size is too large once this many probes of it are lost. One may be lost by chance.
const MAX_LOST_PROBES: u8 = 2;
/// The search ends when it could gain fewer bytes than this.
const PRECISION: u16 = 8;

/// The segment size of one connection.
pub struct PathMss {
    /// The MSS from the handshake. `current` is lower while the path MTU is. Both include options.
    negotiated: u16,
    current: u16,
    /// When a larger size is next tried.
    raise_at: Instant,
    /// The largest size that probes have not ruled out, or zero if an ICMP error has set `current`.
    ceiling: u16,
    lost_probes: u8,
    /// The sequence number that follows the probe in flight, and its length, or zero for none.
    probe_end: u32,
    probe_len: u16,
    /// The length of the options that every segment carries.
    options: u16,
    ipv6: bool,
}

impl PathMss {
    pub fn new(mtu: u16, ipv6: bool) -> Self {
        let mut path = Self {
            negotiated: 0,
            current: 0,
            raise_at: Instant::NEVER,
            ceiling: 0,
            lost_probes: 0,
            probe_end: 0,
            probe_len: 0,
            options: 0,
            ipv6,
        };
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

    /// Lowers the path MTU as an ICMP error asks. Returns whether a segment in flight may be too long.
    pub fn lower(&mut self, mtu: u16, now: Instant) -> bool {
        let size = mtu.saturating_sub(self.headers()).max(self.default_mss());
        let is_lower = size < self.current || self.probe_len > 0 && size < self.probe_size();
        if is_lower {
            (self.current, self.ceiling, self.probe_len) = (size, 0, 0);
            self.raise_at = add_micros(now, LIFETIME);
        }
        is_lower
    }

    /// Records the `count`th consecutive timeout of `len` bytes, and falls back to a smaller MSS if
    /// due. An outage looks the same, so probing starts as soon as ACKs return.
    pub fn timed_out(&mut self, count: u8, len: usize, now: Instant) {
        for (after, mtu) in FALLBACKS {
            let size = (mtu - self.headers()).max(self.default_mss());
            if count == after
                && size < self.current
                && len + usize::from(self.options) > size.into()
            {
                (self.current, self.ceiling, self.lost_probes) = (size, self.negotiated, 0);
                (self.raise_at, self.probe_len) = (now, 0);
            }
        }
    }

    /// Whether a larger size should be tried.
    #[inline]
    pub fn may_raise(&self, now: Instant) -> bool {
        self.raise_at <= now
    }

    /// The bytes of data in the probe to send, if there is one. A size that an ICMP error has lowered
    /// needs none, since another error would come.
    pub fn next_probe(&mut self, now: Instant) -> Option<usize> {
        if self.ceiling == 0 && self.may_raise(now) {
            (self.current, self.raise_at) = (self.negotiated, Instant::NEVER);
        }
        (self.may_raise(now) && self.probe_len == 0)
            .then(|| (self.probe_size() - self.options).into())
    }

    /// The full size is tried first, and then the middle of the range that is left.
    fn probe_size(&self) -> u16 {
        if self.ceiling == self.negotiated {
            self.ceiling
        } else {
            self.ceiling - (self.ceiling - self.current) / 2
        }
    }

    /// The data of the probe in flight, which lies `near` that position.
    #[inline]
    pub fn probe(&self, near: Position) -> Option<Range<Position>> {
        let end = (self.probe_len > 0).then(|| widen(self.probe_end, near))?;
        Some(end - usize::from(self.probe_len)..end)
    }

    pub fn on_probe_sent(&mut self, bytes: Range<Position>) {
        (self.probe_end, self.probe_len) = (narrow(bytes.end), bytes.len().try_into().unwrap_or(0));
    }

    /// Raises the size if the probe has been acknowledged.
    #[inline]
    pub fn on_ack(&mut self, snd_una: Position, now: Instant) {
        if self.probe(snd_una).is_some_and(|probe| snd_una >= probe.end) {
            (self.current, self.lost_probes) = (self.probe_size(), 0);
            self.end_probe(now);
        }
    }

    /// Counts the probe as lost if any of it is sent again.
    pub fn on_resend(&mut self, bytes: &Range<Position>, now: Instant) {
        if self.probe(bytes.start).is_some_and(|it| bytes.start < it.end && it.start < bytes.end) {
            self.lost_probes += 1;
            if self.lost_probes == MAX_LOST_PROBES {
                (self.ceiling, self.lost_probes) = (self.probe_size() - 1, 0);
            }
            self.end_probe(now);
        }
    }

    fn end_probe(&mut self, now: Instant) {
        self.probe_len = 0;
        if self.current == self.negotiated {
            self.raise_at = Instant::NEVER;
        } else if self.ceiling - self.current < PRECISION {
            (self.ceiling, self.raise_at) = (self.negotiated, add_micros(now, LIFETIME));
        }
    }
}

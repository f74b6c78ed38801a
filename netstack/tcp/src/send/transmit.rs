//! Chooses the bytes to send next: lost ones, then new ones, within the congestion and receive
//! windows, and avoiding small segments (RFC 9293, 3.7.4 and 3.8.6.2.1, and RFC 6675, section 5).

use core::ops::Range;

use pinnace_time::Instant;

use super::{
    Fin, Sender,
    recovery::{Frto, Phase},
    timers::ForcedSend,
};
use crate::{
    in_flight::{BufferPool, scoreboard::RunState},
    sequence::Position,
};

/// Bytes that are sent within the round trip divided by this share one run in the scoreboard.
const MERGE_DIVISOR: u64 = 64;

/// The limits on one transmission.
#[derive(Clone, Copy)]
pub struct SendLimits {
    /// The bytes of data in a full segment with the current options. `frame` is the same for a
    /// frame that the link will segment.
    pub segment: usize,
    pub frame: usize,
    pub nagle: bool,
}

impl Sender {
    /// An estimate of the bytes that are in the network ("pipe" in RFC 6675).
    #[inline]
    pub(super) fn pipe(&self) -> usize {
        let unacked = self.flight.as_ref().map_or(0, |it| it.scoreboard.total(RunState::Unacked));
        unacked.saturating_sub(self.recovery.duplicates * self.path.mss())
    }

    /// Returns the bytes of the next frame and whether the FIN follows them, and records them as
    /// sent.
    #[inline]
    pub fn transmit(
        &mut self,
        limits: SendLimits,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Option<(Range<Position>, bool)> {
        if self.is_idle() {
            // Room may have been reserved and not used.
            self.release(pool);
            return None;
        }
        // An ACK may have come between the timer of a tail loss probe and its transmission.
        let forced = self.timers.forced.take();
        let forced = forced.filter(|&it| it != ForcedSend::TailLossProbe || self.is_waiting());
        let lost = self.first_lost();
        if (lost.is_some() || self.next < self.end) && forced.is_none() && self.is_paced(now) {
            return None;
        }
        let bytes = match lost {
            Some(lost) if self.recovery.frto == Frto::AwaitingSecondAck => {
                match self.send_new(forced, limits, pool, now) {
                    // With no new data in flight, no ACK would come to decide.
                    None if self.next == self.recovery.until => {
                        self.recovery.frto = Frto::Off;
                        Some(self.resend(lost, forced.is_some(), limits, pool, now)?)
                    }
                    bytes => Some(bytes?),
                }
            }
            Some(lost) => Some(self.resend(lost, forced.is_some(), limits, pool, now)?),
            None => self.send_new(forced, limits, pool, now),
        };
        let bytes = match (bytes, forced) {
            (Some(bytes), _) => bytes,
            (None, Some(ForcedSend::TailLossProbe)) => self.resend_tail(limits, pool, now)?,
            (None, Some(ForcedSend::Timeout))
                if self.snd_una == self.next && self.next < self.end =>
            {
                self.window.is_probed = true;
                self.persist(now);
                return Some((self.next..self.next + 1, false));
            }
            (None, _) if self.next == self.end && matches!(self.fin, Fin::Queued | Fin::Lost) => {
                self.start_timers(self.fin == Fin::Queued, now);
                self.end..self.end
            }
            (None, _) => {
                self.persist(now);
                return None;
            }
        };
        self.pace(bytes.len(), now);
        let ends = bytes.end == self.end && self.fin != Fin::No;
        self.fin = if ends { Fin::Sent } else { self.fin };
        Some((bytes, ends))
    }

    /// Whether everything that was written has been sent, and none of it is known to be lost.
    #[inline]
    pub fn has_sent_all(&self) -> bool {
        self.next == self.end
            && self.recovery.phase == Phase::Open
            && !matches!(self.fin, Fin::Queued | Fin::Lost)
            && self.first_lost().is_none()
    }

    #[inline]
    fn first_lost(&self) -> Option<Range<Position>> {
        self.flight.as_ref().and_then(|it| it.scoreboard.first(RunState::Lost))
    }

    /// The bytes of data for the next segment, if it should probe for a larger path MTU. Enough must
    /// be able to follow the probe for its loss to show without a timeout (RFC 4821, 7.4).
    pub fn mtu_probe_len(&mut self, now: Instant) -> Option<usize> {
        let len = self.path.next_probe(now)?;
        let ready = self.first_lost().unwrap_or(self.next..self.end);
        let room = ready.end.min(self.window.right_edge).saturating_sub(ready.start);
        let is_calm = self.timers.forced.is_none()
            && self.recovery.phase != Phase::FastRecovery
            && self.recovery.frto == Frto::Off;
        (is_calm && room.min(self.cubic.window) >= len + 3 * self.path.mss()).then_some(len)
    }

    /// How much of `wanted` bytes the congestion window and a frame have room for.
    #[inline]
    fn sendable_len(&mut self, wanted: usize, is_forced: bool, limits: SendLimits) -> usize {
        let (pipe, window) = (self.pipe(), self.cubic.window);
        let room = window.saturating_sub(pipe).max(if is_forced || pipe == 0 {
            limits.segment
        } else {
            0
        });
        let most = room.min(limits.frame);
        let len = if wanted <= most { wanted } else { most - most % limits.segment };
        // Slow start doubles the window, so using half of it counts as full use.
        if wanted > room || window < self.cubic.ssthresh && 2 * (pipe + len) > window {
            self.timers.limited_until = self.next + len;
        }
        len
    }

    /// Retransmits as much of the range `lost` as the windows allow.
    fn resend(
        &mut self,
        lost: Range<Position>,
        is_forced: bool,
        limits: SendLimits,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Option<Range<Position>> {
        // If the window has shrunk, one byte probes it.
        let fits = self.window.right_edge.saturating_sub(lost.start).max(is_forced.into());
        let len = self.sendable_len(lost.len().min(fits), is_forced, limits);
        let bytes = Some(lost.start..lost.start + len).filter(|_| len > 0)?;
        self.flight.as_mut()?.scoreboard.resend(bytes.clone(), now, pool);
        self.recovery.sent(len, true, now);
        self.path.on_resend(&bytes, now);
        self.start_timers(false, now);
        if !is_forced {
            if bytes.start == self.snd_una {
                self.restart_timeout(now);
            }
            self.start_tail_probe(now);
        }
        Some(bytes)
    }

    /// Sends new data, if the windows, Nagle's algorithm and silly window avoidance allow it.
    #[inline]
    fn send_new(
        &mut self,
        forced: Option<ForcedSend>,
        limits: SendLimits,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Option<Range<Position>> {
        let (queued, usable) =
            (self.end - self.next, self.window.right_edge.saturating_sub(self.next));
        if queued == 0 || usable == 0 {
            return None;
        } else if self.snd_una == self.next {
            self.cubic.restart_after_idle(10 * self.path.mss(), self.rtt.timeout(), now);
        }
        let most = queued.min(usable);
        let may_be_short = !limits.nagle || self.snd_una == self.next || self.fin != Fin::No;
        let send_short_segment = forced.is_some()
            || may_be_short
                && (most == queued
                    || most < limits.segment && 2 * most >= self.window.largest as usize);
        let wanted = if send_short_segment { most } else { most - most % limits.segment };
        let wanted = if forced == Some(ForcedSend::TailLossProbe) {
            wanted.min(limits.segment)
        } else {
            wanted
        };
        let bytes = self.next..self.next + self.sendable_len(wanted, forced.is_some(), limits);
        let scoreboard = &mut self.flight.as_mut()?.scoreboard;
        if bytes.is_empty()
            || !scoreboard.push(bytes.clone(), self.rtt.smoothed / MERGE_DIVISOR, now, pool)
        {
            return None;
        }
        (self.next, self.window.is_probed) = (bytes.end, false);
        self.recovery.sent(bytes.len(), false, now);
        if forced == Some(ForcedSend::TailLossProbe) {
            self.record_tail_probe(bytes.end, false);
        }
        self.start_timers(forced != Some(ForcedSend::TailLossProbe), now);
        Some(bytes)
    }

    /// Retransmits the last segment as a tail loss probe, or only the FIN if all data is
    /// acknowledged.
    fn resend_tail(
        &mut self,
        limits: SendLimits,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Option<Range<Position>> {
        let Some(flight) = self.flight.as_mut().filter(|_| self.snd_una < self.next) else {
            return (self.fin == Fin::Sent).then_some(self.end..self.end);
        };
        let last = flight.scoreboard.last_unacked()?;
        let bytes = last.start.max(last.end - limits.segment)..last.end;
        flight.scoreboard.resend(bytes.clone(), now, pool);
        self.path.on_resend(&bytes, now);
        self.record_tail_probe(bytes.end, true);
        Some(bytes)
    }

    /// Remembers a tail loss probe, unless the window has been reduced for this loss already.
    fn record_tail_probe(&mut self, end: Position, is_resent: bool) {
        if self.recovery.phase == Phase::Open {
            self.timers.probe = Some((end, is_resent));
        }
    }

    /// Records the byte of a window probe as sent, once the peer has acknowledged it.
    pub(super) fn record_probe(&mut self, now: Instant, pool: &mut BufferPool) {
        let bytes = self.next..self.next + 1;
        if self.flight.as_mut().is_some_and(|it| it.scoreboard.push(bytes.clone(), 0, now, pool)) {
            self.next += 1;
            // Marking it as retransmitted keeps it from giving a round-trip sample.
            self.flight.iter_mut().for_each(|it| it.scoreboard.resend(bytes.clone(), now, pool));
        }
    }
}

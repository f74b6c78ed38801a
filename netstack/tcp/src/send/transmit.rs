//! Which bytes leave next: lost ones, then new ones, within both windows, and in segments
//! that are worth their headers (RFC 9293, 3.7.4 and 3.8.6.2.1, and RFC 6675, section 5).

use core::ops::Range;

use pinnace_time::Instant;

use super::{Fin, Sender, scoreboard::Fate, timers::Push};
use crate::{pool::Pool, sequence::Position};

/// Bytes that were sent within this part of a round trip share an entry in the scoreboard.
const BLUR: u64 = 64;

#[derive(Clone, Copy)]
pub struct Limits {
    /// The data in a full segment with today's options, and in a frame.
    pub segment: usize,
    pub frame: usize,
    pub nagle: bool,
}

impl Sender {
    /// The bytes that are taken to be in the network.
    #[inline]
    pub(super) fn pipe(&self) -> usize {
        let flying = self.flight.as_ref().map_or(0, |it| it.board.total(Fate::Flying));
        flying.saturating_sub(self.recovery.duplicates * self.path.mss())
    }

    /// The bytes of the next frame, and whether the FIN follows them. They count as sent.
    #[inline]
    pub fn transmit(
        &mut self,
        limits: Limits,
        pool: &mut Pool,
        now: Instant,
    ) -> Option<(Range<Position>, bool)> {
        if self.is_idle() {
            return None;
        }
        let push = self.timers.push.take();
        let lost = self.flight.as_ref().and_then(|it| it.board.first(Fate::Lost));
        let bytes = match lost {
            Some(lost) => Some(self.resend(lost, push.is_some(), limits, pool, now)?),
            None => self.send_new(push, limits, pool, now),
        };
        let bytes = match (bytes, push) {
            (Some(bytes), _) => bytes,
            (None, Some(Push::Tail)) => self.resend_tail(limits, pool, now)?,
            (None, Some(Push::Window)) if self.oldest == self.next && self.next < self.end => {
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
        let ends = bytes.end == self.end && self.fin != Fin::No;
        self.fin = if ends { Fin::Sent } else { self.fin };
        Some((bytes, ends))
    }

    /// How much of `wanted` bytes the congestion window and a frame have room for.
    #[inline]
    fn allowance(&mut self, wanted: usize, is_pushed: bool, limits: Limits) -> usize {
        let (pipe, window) = (self.pipe(), self.cubic.window);
        let room = window.saturating_sub(pipe).max(if is_pushed || pipe == 0 {
            limits.segment
        } else {
            0
        });
        let most = room.min(limits.frame);
        let len = if wanted <= most { wanted } else { most - most % limits.segment };
        // Slow start doubles the window, so half of it is full use.
        if wanted > room || window < self.cubic.threshold && 2 * (pipe + len) > window {
            self.timers.limited_until = self.next + len;
        }
        len
    }

    fn resend(
        &mut self,
        lost: Range<Position>,
        is_pushed: bool,
        limits: Limits,
        pool: &mut Pool,
        now: Instant,
    ) -> Option<Range<Position>> {
        // If the window has shrunk, one byte probes it.
        let fits = self.window.edge.saturating_sub(lost.start).max(is_pushed.into());
        let len = self.allowance(lost.len().min(fits), is_pushed, limits);
        let bytes = Some(lost.start..lost.start + len).filter(|_| len > 0)?;
        self.flight.as_mut()?.board.resend(bytes.clone(), now, pool);
        self.recovery.sent(len, true, now);
        self.start_timers(false, now);
        Some(bytes)
    }

    #[inline]
    fn send_new(
        &mut self,
        push: Option<Push>,
        limits: Limits,
        pool: &mut Pool,
        now: Instant,
    ) -> Option<Range<Position>> {
        let (queued, usable) = (self.end - self.next, self.window.edge.saturating_sub(self.next));
        if queued == 0 || usable == 0 {
            return None;
        } else if self.oldest == self.next {
            self.cubic.resume(10 * self.path.mss(), self.rtt.timeout(), now);
        }
        let most = queued.min(usable);
        let may_be_short = !limits.nagle || self.oldest == self.next || self.fin != Fin::No;
        let is_worth_it = push.is_some()
            || may_be_short
                && (most == queued || most < limits.segment && 2 * most >= self.window.largest);
        let wanted = if is_worth_it { most } else { most - most % limits.segment };
        let wanted = if push == Some(Push::Tail) { wanted.min(limits.segment) } else { wanted };
        let bytes = self.next..self.next + self.allowance(wanted, push.is_some(), limits);
        let board = &mut self.flight.as_mut()?.board;
        if bytes.is_empty() || !board.push(bytes.clone(), self.rtt.smoothed / BLUR, now, pool) {
            return None;
        }
        (self.next, self.window.is_probed) = (bytes.end, false);
        self.recovery.sent(bytes.len(), false, now);
        if push == Some(Push::Tail) {
            self.timers.probe = Some((bytes.end, false));
        }
        self.start_timers(push != Some(Push::Tail), now);
        Some(bytes)
    }

    /// The last segment again, or only the FIN if nothing else is missing.
    fn resend_tail(
        &mut self,
        limits: Limits,
        pool: &mut Pool,
        now: Instant,
    ) -> Option<Range<Position>> {
        let Some(flight) = self.flight.as_mut().filter(|_| self.oldest < self.next) else {
            return (self.fin == Fin::Sent).then_some(self.end..self.end);
        };
        let last = flight.board.last().filter(|run| run.fate == Fate::Flying)?;
        let bytes = last.start.max(last.end - limits.segment)..last.end;
        flight.board.resend(bytes.clone(), now, pool);
        self.timers.probe = Some((bytes.end, true));
        Some(bytes)
    }

    /// Counts the byte that probed the window as sent, now that the peer has taken it.
    pub(super) fn record_probe(&mut self, now: Instant, pool: &mut Pool) {
        let bytes = self.next..self.next + 1;
        if self.flight.as_mut().is_some_and(|it| it.board.push(bytes.clone(), 0, now, pool)) {
            self.next += 1;
            // It gives no sample of the round trip.
            self.flight.iter_mut().for_each(|it| it.board.resend(bytes.clone(), now, pool));
        }
    }
}

//! What the sender does when ACKs stop: a tail loss probe (RFC 8985, section 7), a timeout
//! (RFC 6298, section 5), or a probe of a shut window (RFC 9293, 3.8.6.1).

use pinnace_time::Instant;

use super::{Fin, Sender, recovery::Phase};
use crate::{
    in_flight::scoreboard::RunState,
    micros::{Micros, add_micros},
    sequence::Position,
};

/// Added to two round trips, which on a local link are less than a scheduler's whim.
const PROBE_SLACK: Micros = 2000;
/// A peer may hold back its ACK for a single segment this long.
const ACK_DELAY: Micros = 200_000;
/// A few window probes may be lost before a peer counts as silent.
const MAX_PERSIST: Micros = 20_000_000;

/// A segment that a timer sends, whatever the windows say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForcedSend {
    TailLossProbe,
    Timeout,
}

pub struct Timers {
    /// Retransmits, or with nothing in flight probes the window.
    retry: Instant,
    tail: Instant,
    pub reorder: Instant,
    /// How often `retry` has fired since the peer last acknowledged anything.
    retries: u8,
    is_persisting: bool,
    pub forced: Option<ForcedSend>,
    /// The end of the probe that is in flight, and whether it was a retransmission.
    pub probe: Option<(Position, bool)>,
    /// The congestion window was in full use while the bytes before this were sent.
    pub limited_until: Position,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            retry: Instant::NEVER,
            tail: Instant::NEVER,
            reorder: Instant::NEVER,
            retries: 0,
            is_persisting: false,
            forced: None,
            probe: None,
            limited_until: 0,
        }
    }
}

impl Timers {
    pub fn cancel_probe(&mut self) {
        (self.tail, self.probe) = (Instant::NEVER, None);
    }

    pub fn has_probed(&self, end: Position) -> bool {
        self.probe.is_some_and(|(probe, _)| (probe..=probe + 1).contains(&end))
    }
}

impl Sender {
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.timers.retry.min(self.timers.tail).min(self.timers.reorder)
    }

    #[inline]
    fn is_waiting(&self) -> bool {
        self.snd_una < self.next || matches!(self.fin, Fin::Sent | Fin::Lost)
    }

    /// For when the peer has acknowledged something.
    #[inline]
    pub(super) fn restart_timers(&mut self, now: Instant) {
        (self.timers.retry, self.timers.tail, self.timers.retries) =
            (Instant::NEVER, Instant::NEVER, 0);
        if self.is_waiting() {
            self.start_timers(true, now);
        }
    }

    /// For when something has been sent.
    #[inline]
    pub(super) fn start_timers(&mut self, is_new: bool, now: Instant) {
        let timers = &mut self.timers;
        if core::mem::take(&mut timers.is_persisting) || timers.retry == Instant::NEVER {
            (timers.retry, timers.retries) = (add_micros(now, self.rtt.timeout()), 0);
        }
        if is_new && self.sack && self.recovery.phase == Phase::Open && self.rtt.smoothed > 0 {
            let slack =
                if self.next - self.snd_una > self.path.mss() { PROBE_SLACK } else { ACK_DELAY };
            timers.tail = add_micros(now, 2 * self.rtt.smoothed + slack).min(timers.retry);
        }
    }

    /// For when the peer's window holds data back, and no ACK is on its way.
    pub(super) fn persist(&mut self, now: Instant) {
        if self.timers.retry == Instant::NEVER {
            (self.timers.retry, self.timers.is_persisting) =
                (add_micros(now, self.probe_wait()), true);
        }
    }

    fn probe_wait(&self) -> Micros {
        (self.rtt.timeout() << self.timers.retries.min(8)).min(MAX_PERSIST)
    }

    pub fn expire(&mut self, now: Instant) {
        if self.timers.reorder <= now {
            let any_lost = self.detect_loss(now);
            self.update_recovery(0, any_lost, false);
        }
        if self.timers.tail <= now {
            self.timers.tail = Instant::NEVER;
            // An earlier probe that is still unanswered leaves it to the timeout.
            if self.timers.probe.is_none_or(|(end, _)| end <= self.snd_una) {
                (self.timers.forced, self.timers.retry) =
                    (Some(ForcedSend::TailLossProbe), add_micros(now, self.rtt.timeout()));
            }
        }
        if self.timers.retry <= now {
            (self.timers.retry, self.timers.forced) = (Instant::NEVER, Some(ForcedSend::Timeout));
            self.timers.retries = self.timers.retries.saturating_add(1);
            if self.is_waiting() {
                self.time_out(now);
            }
        }
    }

    fn time_out(&mut self, now: Instant) {
        // A shut window explains the silence, and says nothing of the round trip.
        let is_zero_window = self.is_zero_window();
        if !is_zero_window {
            self.rtt.back_off();
        }
        self.timers.cancel_probe();
        self.timers.retry =
            add_micros(now, if is_zero_window { self.probe_wait() } else { self.rtt.timeout() });
        self.fin = if self.fin == Fin::Sent { Fin::Lost } else { self.fin };
        let Some(flight) = &mut self.flight else { return };
        // A peer may throw away what it has sacked (RFC 2018, section 8).
        let has_reneged = self.timers.retries > 1
            || flight.scoreboard.first(RunState::Sacked).is_some_and(|it| it.start == self.snd_una);
        flight.scoreboard.reclassify(|run| {
            if run.state == RunState::Sacked && !has_reneged { run.state } else { RunState::Lost }
        });
        if !is_zero_window {
            let len = flight.scoreboard.first(RunState::Lost).map_or(0, |bytes| bytes.len());
            self.path.timed_out(self.timers.retries, len, now);
        }
        let mss = self.path.mss();
        self.recovery.begin(Phase::Timeout, self.snd_una..self.next, &mut self.cubic, mss);
        self.recovery.duplicates = 0;
        self.cubic.on_timeout(mss);
    }

    /// A probe that was not `needless` has repaired a loss, which must still be paid for (7.4).
    #[inline]
    pub(super) fn resolve_probe(&mut self, was_spurious: bool) {
        match self.timers.probe {
            Some((end, is_resent)) if self.snd_una >= end && (was_spurious || !is_resent) => {}
            Some((end, _)) if self.snd_una > end => {
                self.cubic.reduce(self.path.mss());
                self.cubic.window = self.cubic.ssthresh;
            }
            _ => return,
        }
        self.timers.probe = None;
    }
}

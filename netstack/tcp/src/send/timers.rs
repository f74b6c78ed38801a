//! The sender's timers: the tail loss probe (RFC 8985, section 7), the retransmission timeout (RFC
//! 6298, section 5), and the zero-window probe (RFC 9293, 3.8.6.1).

use pinnace_time::Instant;

use super::{
    Fin, Sender,
    recovery::{Frto, Phase},
};
use crate::{
    in_flight::scoreboard::RunState,
    micros::{Micros, add_micros},
    sequence::Position,
};

/// Added to the two round trips of the probe timeout, which on a LAN are shorter than scheduling
/// delays.
const PROBE_SLACK: Micros = 2000;
/// A peer may hold back its ACK for a single segment this long.
const ACK_DELAY: Micros = 200_000;
/// The most tail loss probes in a row, on a path that has been congested. Any other gets one. On a
/// short round trip the timeout is thousands of them away, so a lost probe would cost that much.
const MAX_TAIL_PROBES: u8 = 3;
/// The longest interval between window probes. A few can be lost before the connection times out.
const MAX_PERSIST: Micros = 20_000_000;

/// The timer that forces the next segment out, whatever the windows allow. `Timeout` is the
/// retransmission or the persist timer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForcedSend {
    TailLossProbe,
    Timeout,
}

/// The sender's deadlines, and the state of its probes.
pub struct Timers {
    /// The retransmission timer, which is the persist timer while nothing is in flight.
    retry: Instant,
    tail: Instant,
    /// The tail loss probes sent since the peer last reported any new data.
    tail_probes: u8,
    pub reorder: Instant,
    /// How often `retry` has fired since the peer last acknowledged anything.
    retries: u8,
    is_persisting: bool,
    pub forced: Option<ForcedSend>,
    /// The end of the tail loss probe in flight, and whether it was a retransmission.
    pub probe: Option<(Position, bool)>,
    /// The congestion window was in full use while the bytes before this were sent.
    pub limited_until: Position,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            retry: Instant::NEVER,
            tail: Instant::NEVER,
            tail_probes: 0,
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

    /// Whether `end` is the end of the tail loss probe in flight, with or without a FIN.
    pub fn has_probed(&self, end: Position) -> bool {
        self.probe.is_some_and(|(probe, _)| (probe..=probe + 1).contains(&end))
    }
}

impl Sender {
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.timers
            .retry
            .min(self.timers.tail)
            .min(self.timers.reorder)
            .min(self.flight.as_ref().map_or(Instant::NEVER, |it| it.resume_at))
    }

    /// Whether the retransmission timer is due.
    pub fn is_overdue(&self, now: Instant) -> bool {
        self.timers.retry <= now && self.is_waiting()
    }

    /// Whether data or a FIN has been sent and not acknowledged.
    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.snd_una < self.next || matches!(self.fin, Fin::Sent | Fin::Lost)
    }

    /// Restarts the timers after an ACK that made progress.
    #[inline]
    pub(super) fn restart_timers(&mut self, now: Instant) {
        (self.timers.retry, self.timers.tail, self.timers.retries) =
            (Instant::NEVER, Instant::NEVER, 0);
        self.timers.tail_probes = 0;
        if self.is_waiting() {
            self.start_timers(true, now);
        }
    }

    /// Starts the timers after a transmission. `is_new` data also arms the tail loss probe.
    #[inline]
    pub(super) fn start_timers(&mut self, is_new: bool, now: Instant) {
        let timers = &mut self.timers;
        if core::mem::take(&mut timers.is_persisting) || timers.retry == Instant::NEVER {
            (timers.retry, timers.retries) = (add_micros(now, self.rtt.timeout()), 0);
        }
        if is_new {
            self.start_tail_probe(now);
        }
    }

    /// Restarts the retransmission timer, because the oldest segment has just been sent again.
    pub(super) fn restart_timeout(&mut self, now: Instant) {
        self.timers.retry = add_micros(now, self.rtt.timeout());
    }

    /// Restarts the tail loss probe after a SACK block that was news.
    pub(super) fn restart_tail_probe(&mut self, now: Instant) {
        self.timers.tail_probes = 0;
        self.start_tail_probe(now);
    }

    /// Arms the tail loss probe. Unlike RFC 8985, this does so in fast recovery too, where only the
    /// ACK of a later segment can show that a retransmission was lost.
    #[inline]
    pub(super) fn start_tail_probe(&mut self, now: Instant) {
        let may_probe = match self.recovery.phase {
            Phase::Open => true,
            Phase::FastRecovery => self.pipe() > 0,
            Phase::Timeout => false,
        };
        if self.sack && may_probe && self.rtt.smoothed > 0 {
            let slack =
                if self.next - self.snd_una > self.path.mss() { PROBE_SLACK } else { ACK_DELAY };
            let at = add_micros(now, (2 * self.rtt.smoothed + slack) << self.timers.tail_probes);
            // Only a first probe outside recovery may put the timeout off.
            let is_first = self.timers.tail_probes == 0 && self.recovery.phase == Phase::Open;
            self.timers.tail = match at < self.timers.retry {
                false if !is_first => Instant::NEVER,
                _ => at.min(self.timers.retry),
            };
        }
    }

    /// Starts the persist timer, for when the peer's window holds data back and no ACK is expected.
    pub(super) fn persist(&mut self, now: Instant) {
        if self.timers.retry == Instant::NEVER {
            (self.timers.retry, self.timers.is_persisting) =
                (add_micros(now, self.probe_wait()), true);
        }
    }

    /// The interval until the next window probe.
    fn probe_wait(&self) -> Micros {
        (self.rtt.timeout() << self.timers.retries.min(8)).min(MAX_PERSIST)
    }

    /// Fires the sender's timers that are due.
    pub fn expire(&mut self, now: Instant) {
        if let Some(flight) = self.flight.as_mut().filter(|it| it.resume_at <= now) {
            flight.resume_at = Instant::NEVER;
        }
        if self.timers.reorder <= now {
            let any_lost = self.detect_loss(now);
            self.update_recovery(0, any_lost, false);
        }
        if self.timers.tail <= now {
            self.timers.tail = Instant::NEVER;
            let is_lossy = self.cubic.has_met_congestion();
            // Otherwise the retransmission timer takes over while an earlier probe is unanswered.
            if is_lossy || self.timers.probe.is_none_or(|(end, _)| end <= self.snd_una) {
                self.timers.forced = Some(ForcedSend::TailLossProbe);
                if self.timers.tail_probes == 0 {
                    self.restart_timeout(now);
                }
                self.timers.tail_probes = MAX_TAIL_PROBES.min(self.timers.tail_probes + 1);
                if is_lossy && self.timers.tail_probes < MAX_TAIL_PROBES {
                    self.start_tail_probe(now);
                }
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

    /// Handles a retransmission timeout.
    fn time_out(&mut self, now: Instant) {
        // A zero window explains the missing ACK, so the timeout is not backed off.
        let is_zero_window = self.is_zero_window();
        if !is_zero_window {
            self.rtt.back_off();
        }
        self.timers.cancel_probe();
        self.timers.retry =
            add_micros(now, if is_zero_window { self.probe_wait() } else { self.rtt.timeout() });
        self.fin = if self.fin == Fin::Sent { Fin::Lost } else { self.fin };
        let Some(flight) = &mut self.flight else { return };
        // A peer may discard data that it has sacked (RFC 2018, section 8).
        let has_reneged = self.timers.retries > 1
            || flight.scoreboard.first(RunState::Sacked).is_some_and(|it| it.start == self.snd_una);
        // Bytes that were sacked before would pass for late ones if they were sacked again.
        let may_be_late = !is_zero_window && flight.scoreboard.total(RunState::Sacked) == 0;
        let is_first =
            self.recovery.phase == Phase::Open || self.recovery.frto == Frto::AwaitingFirstAck;
        self.recovery.frto =
            if may_be_late && is_first { Frto::AwaitingFirstAck } else { Frto::Off };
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

    /// Ends a tail loss probe once it is acknowledged. A retransmission that was not spurious has
    /// repaired a loss, so the congestion window is reduced (RFC 8985, 7.4).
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

//! Connection timeouts: the user timeout and keep-alive (RFC 9293, 3.8.3 and 3.8.4), and a peer
//! whose window stays at zero (RFC 6429).

use core::time::Duration;

use pinnace_time::Instant;

use super::{State, Tcb};
use crate::{BufferPool, Error, MinRate};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(180);
/// The timeout of a passive open. It is short because anyone can start one, and a real client
/// retries.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(20);
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The stall timeout once the application has closed the connection, and the wait in FIN-WAIT-2.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(30);

/// The state behind the connection timeout and keep-alive.
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// When the peer last acknowledged something new, or when we began to wait for that.
    pub progress: Instant,
    /// The rate at which the peer acknowledges data.
    pub rate: MinRate,
    pub last_heard: Instant,
    pub probes: u8,
    pub probe_due: bool,
    pub is_orphan: bool,
}

impl Timeouts {
    pub fn new(now: Instant) -> Self {
        let rate = MinRate::new(now);
        Self { progress: now, rate, last_heard: now, probes: 0, probe_due: false, is_orphan: false }
    }

    /// Starts to wait for an ACK, after a time with nothing to acknowledge. A writer that refills
    /// the buffer the moment it empties is in the middle of a transfer, whose rate still counts.
    #[inline]
    pub fn begin_wait(&mut self, now: Instant) {
        if core::mem::replace(&mut self.progress, now) < now {
            self.rate.restart(now);
        }
    }
}

impl Tcb {
    /// When [`expire`](Self::expire) is due.
    #[inline]
    pub fn deadline(&self) -> Instant {
        if self.has_ended() {
            return Instant::NEVER;
        }
        let ours = self.sender.deadline().min(self.receiver.acks.due).min(self.handshake.due);
        ours.min(self.timeout_at()).min(self.probe_at())
    }

    /// When the peer last acknowledged something new, or when we began to wait for that.
    pub fn last_progress(&self) -> Instant {
        self.timeouts.progress
    }

    /// Whether data waits for a peer that has been taking it at less than the [`MinRate`].
    pub fn is_too_slow(&self, now: Instant) -> bool {
        self.unacknowledged() > 0 && self.timeouts.rate.behind_at() <= now
    }

    /// Whether a SYN or data is about to be sent again for want of any answer, so that the next hop
    /// may be dead.
    pub fn is_overdue(&self, now: Instant) -> bool {
        self.sender.is_overdue(now) || self.handshake.due <= now
    }

    /// Fires the timers that are due.
    pub fn expire(&mut self, pool: &mut BufferPool, now: Instant) {
        let allowed = self.options.keep_alive.map_or(0, |it| it.probes);
        if self.timeout_at() <= now || self.probe_at() <= now && self.timeouts.probes >= allowed {
            return self.abort(Error::TimedOut, pool);
        } else if self.probe_at() <= now {
            (self.timeouts.last_heard, self.timeouts.probe_due) = (now, true);
            self.timeouts.probes += 1;
        }
        self.receiver.acks.expire(now);
        self.sender.expire(now);
    }

    /// Restarts the keep-alive timer for an acceptable ACK, and the timeout if the ACK made
    /// progress.
    #[inline]
    pub(super) fn on_ack(&mut self, has_advanced: bool, acked: usize, now: Instant) {
        if has_advanced && self.sender.has_kept_up() {
            self.timeouts.rate.restart(now);
        }
        self.timeouts.rate.add(acked, now);
        (self.timeouts.last_heard, self.timeouts.probes) = (now, 0);
        let waits_for_room = || {
            self.sender.is_zero_window()
                && self.options.user_timeout.is_none()
                && !self.timeouts.is_orphan
        };
        if has_advanced || waits_for_room() {
            self.timeouts.progress = now;
        }
    }

    /// When the connection is aborted for lack of progress.
    #[inline]
    fn timeout_at(&self) -> Instant {
        let (chosen, is_orphan) = (self.options.user_timeout, self.timeouts.is_orphan);
        self.timeouts.progress
            + match self.state {
                State::SynReceived if self.handshake.is_passive => ACCEPT_TIMEOUT,
                State::SynSent | State::SynReceived => chosen.unwrap_or(CONNECT_TIMEOUT),
                State::FinWait2 if is_orphan => ORPHAN_TIMEOUT,
                _ if self.sender.is_idle() => return Instant::NEVER,
                _ => chosen.unwrap_or(if is_orphan { ORPHAN_TIMEOUT } else { STALL_TIMEOUT }),
            }
    }

    /// When the next keep-alive probe is due.
    #[inline]
    fn probe_at(&self) -> Instant {
        match self.options.keep_alive {
            Some(it) if self.sender.is_idle() && !self.is_handshaking() => {
                let seconds = if self.timeouts.probes == 0 { it.idle } else { it.interval };
                self.timeouts.last_heard + Duration::from_secs(seconds.max(1).into())
            }
            _ => Instant::NEVER,
        }
    }
}

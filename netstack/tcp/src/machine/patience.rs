//! How long to wait for a peer: the user timeout and keep-alive (RFC 9293, 3.8.3 and 3.8.4),
//! and a window that stays shut (RFC 6429).

use core::time::Duration;

use pinnace_time::Instant;

use super::{Machine, State};
use crate::{Error, Pool};

const CONNECT_LIMIT: Duration = Duration::from_secs(180);
/// Any stranger can start such a handshake, and a real client tries again.
const ACCEPT_LIMIT: Duration = Duration::from_secs(20);
const STALL_LIMIT: Duration = Duration::from_secs(120);
/// The same once the program has let go, and also the wait for the peer's FIN.
const ORPHAN_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// When the peer last acknowledged something new, or when we began to wait for that.
    pub progress: Instant,
    pub heard: Instant,
    pub probes: u8,
    pub probe_due: bool,
    pub is_orphan: bool,
}

impl Timeouts {
    pub fn new(now: Instant) -> Self {
        Self { progress: now, heard: now, probes: 0, probe_due: false, is_orphan: false }
    }
}

impl Machine {
    /// When [`expire`](Self::expire) is due.
    #[inline]
    pub fn deadline(&self) -> Instant {
        if self.has_ended() {
            return Instant::NEVER;
        }
        let ours = self.sender.deadline().min(self.receiver.acks.due).min(self.handshake.due);
        ours.min(self.give_up_at()).min(self.probe_at())
    }

    /// Since when it has held written bytes of which the peer has taken none.
    pub fn stalled_since(&self) -> Instant {
        if self.unacknowledged() > 0 { self.patience.progress } else { Instant::NEVER }
    }

    /// Fires the timers that are due.
    pub fn expire(&mut self, pool: &mut Pool, now: Instant) {
        let allowed = self.options.keep_alive.map_or(0, |it| it.probes);
        if self.give_up_at() <= now || self.probe_at() <= now && self.patience.probes >= allowed {
            return self.abort(Error::TimedOut, pool);
        } else if self.probe_at() <= now {
            (self.patience.heard, self.patience.probe_due) = (now, true);
            self.patience.probes += 1;
        }
        self.receiver.acks.expire(now);
        self.sender.expire(now);
    }

    #[inline]
    pub(super) fn heard(&mut self, has_advanced: bool, now: Instant) {
        (self.patience.heard, self.patience.probes) = (now, 0);
        let waits_for_room = || {
            self.sender.is_window_shut()
                && self.options.user_timeout.is_none()
                && !self.patience.is_orphan
        };
        if has_advanced || waits_for_room() {
            self.patience.progress = now;
        }
    }

    #[inline]
    fn give_up_at(&self) -> Instant {
        let (chosen, is_orphan) = (self.options.user_timeout, self.patience.is_orphan);
        self.patience.progress
            + match self.state {
                State::SynReceived if self.handshake.is_passive => ACCEPT_LIMIT,
                State::SynSent | State::SynReceived => chosen.unwrap_or(CONNECT_LIMIT),
                State::FinWait2 if is_orphan => ORPHAN_LIMIT,
                _ if self.sender.is_idle() => return Instant::NEVER,
                _ => chosen.unwrap_or(if is_orphan { ORPHAN_LIMIT } else { STALL_LIMIT }),
            }
    }

    #[inline]
    fn probe_at(&self) -> Instant {
        match self.options.keep_alive {
            Some(it) if self.sender.is_idle() && !self.is_opening() => {
                let seconds = if self.patience.probes == 0 { it.idle } else { it.interval };
                self.patience.heard + Duration::from_secs(seconds.max(1).into())
            }
            _ => Instant::NEVER,
        }
    }
}

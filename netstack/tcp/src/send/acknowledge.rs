//! How the sender processes an ACK (RFC 9293, 3.10.7.4, RFC 5961, section 5, and RFC 8985, 6.2) and
//! an ICMP "packet too big" (RFC 5927, 7.2).

use pinnace_time::Instant;

use super::{
    Fin, Sender,
    rack::Delivery,
    recovery::{Frto, Phase},
};
use crate::{
    DiscardReason,
    header::MAX_SACK_BLOCKS,
    in_flight::{BufferPool, scoreboard::RunState},
    micros::micros_between,
    sequence::{Position, widen},
};

/// This many segments after a gap mean a loss, unless the path has reordered before.
const DUP_THRESHOLD: usize = 3;

/// The parts of a received segment that concern the sender.
pub struct Ack<'a> {
    pub number: u32,
    /// The segment's sequence number, as a position in the incoming stream.
    pub at: Position,
    pub window: usize,
    pub sack_blocks: &'a [Option<(u32, u32)>; MAX_SACK_BLOCKS],
    /// When the acknowledged segment was sent, according to the echoed timestamp.
    pub echoed: Option<Instant>,
    /// Whether the segment has neither data nor a FIN.
    pub is_pure_ack: bool,
}

impl Sender {
    /// Processes an ACK. Returns whether it acknowledges anything new.
    #[inline]
    pub fn acknowledge(
        &mut self,
        ack: &Ack<'_>,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Result<bool, DiscardReason> {
        let number = widen(ack.number, self.snd_una);
        if number == self.next + 1 && core::mem::take(&mut self.window.is_probed) {
            self.record_probe(now, pool);
        }
        if number > self.snd_nxt() || number + (self.window.largest as usize) < self.snd_una {
            return Err(DiscardReason::BadAck);
        }
        // An ACK that was overtaken has an old window, but its SACK blocks may still be news.
        let is_old = number < self.snd_una;
        if is_old && ack.sack_blocks[0].is_none() {
            return Ok(false);
        }
        let (before, old_edge, bytes_end) =
            (self.snd_una, self.window.right_edge, number.clamp(self.snd_una, self.next));
        let ends = number > self.next && self.fin != Fin::Acknowledged;
        if bytes_end > before || ack.at >= self.window.snd_wl1 && !is_old {
            (self.window.right_edge, self.window.snd_wl1) = (bytes_end + ack.window, ack.at);
            self.window.largest =
                self.window.largest.max(ack.window.try_into().unwrap_or(u32::MAX));
        }
        if ends {
            self.fin = Fin::Acknowledged;
        }
        self.snd_una = bytes_end;
        let (acked, is_duplicate) =
            (bytes_end - before, ack.is_pure_ack && !is_old && self.window.right_edge == old_edge);
        let delivery = self.deliver(ack, pool, now);
        // After a retransmission, only the timestamp tells which copy an ACK answers (RFC 6298,
        // section 3).
        match ack.echoed {
            _ if delivery.bytes > 0 && !delivery.any_resent => {
                self.rtt.sample(micros_between(delivery.sent, now), true)
            }
            Some(echoed) if acked > 0 => self.rtt.sample(micros_between(echoed, now), false),
            None if acked > 0 => self.rtt.limit_backoff(),
            _ => {}
        }
        let has_dsack = ack.sack_blocks[0].is_some() && self.detect_dsack(ack, number);
        self.resolve_probe(has_dsack || is_duplicate && acked == 0 && ack.sack_blocks[0].is_none());
        if self.recovery.phase != Phase::Open {
            self.maybe_end_recovery(ack, acked, is_duplicate, &delivery);
        } else if acked > 0 {
            self.grow(before, acked, delivery.sent, now);
        }
        let (delivered, any_lost) = match self.sack {
            true => (delivery.bytes, self.detect_loss(now)),
            false => self.count_duplicates(acked, is_duplicate, pool),
        };
        if self.recovery.phase == Phase::Timeout && acked > 0 {
            self.grow(before, delivered.min(acked), delivery.sent, now);
        }
        self.path.on_ack(self.snd_una, now);
        self.update_recovery(delivered, any_lost, acked > 0);
        if self.snd_una == self.end {
            self.release(pool);
            self.rack.reset_send_order();
        } else {
            self.shrink_buffer(pool);
        }
        let has_reopened = old_edge <= before && self.window.right_edge > before;
        if acked > 0 || ends || has_reopened {
            self.restart_timers(now);
        } else if delivery.bytes > 0 && self.recovery.phase == Phase::FastRecovery {
            self.restart_tail_probe(now);
        }
        Ok(acked > 0 || ends)
    }

    /// Applies the acknowledgement number and the SACK blocks to the scoreboard and the send queue.
    #[inline]
    fn deliver(&mut self, ack: &Ack<'_>, pool: &mut BufferPool, now: Instant) -> Delivery {
        let mut delivery = Delivery::default();
        let Some(flight) = &mut self.flight else { return delivery };
        let mut note = |run: &_| self.rack.delivered(run, &mut delivery, &self.rtt, now);
        flight.scoreboard.acknowledge(self.snd_una, &mut note);
        flight.queue.advance(self.snd_una, pool);
        for &(start, end) in ack.sack_blocks.iter().map_while(Option::as_ref).filter(|_| self.sack)
        {
            let (start, end) = (widen(start, self.snd_una), widen(end, self.snd_una));
            // A block may include the FIN.
            if self.snd_una < start && start < end && end <= self.next + 1 {
                flight.scoreboard.sack(start..end.min(self.next), pool, &mut note);
            }
        }
        self.rack.finish(&delivery);
        delivery
    }

    /// Whether the first block is a D-SACK, which reports bytes that arrived twice (RFC 2883).
    fn detect_dsack(&mut self, ack: &Ack<'_>, number: Position) -> bool {
        let [first, second, _] =
            ack.sack_blocks.map(|it| it.map(|(a, b)| (widen(a, number), widen(b, number))));
        let Some((start, end)) = first else { return false };
        let is_dsack = end <= number || second.is_some_and(|it| it.0 <= start && end <= it.1);
        // The duplicate of a tail loss probe is no sign of reordering.
        if is_dsack && !self.timers.has_probed(end) {
            self.rack.on_dsack(self.snd_una, self.next);
        }
        is_dsack
    }

    /// Grows the congestion window, but only if it limited the sender (RFC 9438, 5.8). The
    /// `acked` bytes were sent at `sent`.
    #[inline]
    fn grow(&mut self, before: Position, mut acked: usize, sent: Instant, now: Instant) {
        if before < self.timers.limited_until {
            if let Some(flight) = self.flight.as_mut().filter(|_| !self.cubic.has_met_congestion())
            {
                match flight.hystart.on_ack(
                    acked,
                    micros_between(sent, now),
                    self.snd_una..self.next,
                ) {
                    Some(growth) => acked = growth,
                    None => self.cubic.ssthresh = self.cubic.window,
                }
            }
            self.cubic.grow(acked, self.path.mss(), self.rtt.smoothed, now);
        } else {
            self.cubic.skip_idle_time(now);
        }
    }

    /// Ends a recovery that is complete, or undoes one that was spurious.
    fn maybe_end_recovery(
        &mut self,
        ack: &Ack<'_>,
        acked: usize,
        is_duplicate: bool,
        delivery: &Delivery,
    ) {
        let is_spurious = match ack.echoed {
            Some(echoed) => {
                self.recovery.frto = Frto::Off;
                acked > 0 && delivery.any_resent && self.recovery.was_spurious(echoed)
            }
            None if acked > 0 || is_duplicate || delivery.bytes > 0 => {
                self.recovery.step_frto(acked > 0, delivery, self.sack)
            }
            None => false,
        };
        if is_spurious {
            self.cubic.undo(self.recovery.prior_ssthresh);
            if let Some(flight) = &mut self.flight {
                flight.scoreboard.reclassify(|run| {
                    if run.state == RunState::Lost { RunState::Unacked } else { run.state }
                });
            }
        } else if self.snd_una < self.recovery.until {
            return;
        } else if self.recovery.phase == Phase::FastRecovery {
            self.cubic.window = self.cubic.ssthresh;
        } else {
            let room = self.cubic.ssthresh.saturating_sub(self.cubic.window);
            self.cubic.window += delivery.bytes.min(room);
        }
        (self.recovery.phase, self.recovery.frto) = (Phase::Open, Frto::Off);
        self.rack.on_recovery_end();
    }

    /// Runs RACK's loss detection. Returns whether it found a new loss.
    #[inline]
    pub(super) fn detect_loss(&mut self, now: Instant) -> bool {
        self.timers.reorder = Instant::NEVER;
        let Some(flight) = &mut self.flight else { return false };
        let (sacked, is_recovering) =
            (flight.scoreboard.total(RunState::Sacked), self.recovery.phase != Phase::Open);
        if sacked == 0 && !is_recovering {
            return false;
        }
        let (is_past_threshold, any_lost);
        is_past_threshold = is_recovering || sacked >= DUP_THRESHOLD * self.path.mss();
        (any_lost, self.timers.reorder) =
            self.rack.detect(&mut flight.scoreboard, is_past_threshold, &self.rtt, now);
        // A loss that is left over from an earlier recovery starts a new one.
        any_lost || !is_recovering && flight.scoreboard.total(RunState::Lost) > 0
    }

    /// Counts duplicate ACKs from a peer without SACK. Returns an estimate of the bytes that this
    /// ACK has delivered, and whether it shows a loss.
    fn count_duplicates(
        &mut self,
        acked: usize,
        is_duplicate: bool,
        pool: &mut BufferPool,
    ) -> (usize, bool) {
        let (mss, recovery) = (self.path.mss(), &mut self.recovery);
        let Some(flight) = self.flight.as_mut().filter(|_| self.snd_una < self.next) else {
            recovery.duplicates = 0;
            return (acked, false);
        };
        let (delivered, is_lost) = if acked > 0 {
            let counted = recovery.duplicates.min((acked - 1) / mss);
            let is_partial = recovery.phase == Phase::FastRecovery;
            recovery.duplicates = if is_partial { recovery.duplicates - counted } else { 0 };
            (acked - counted * mss, is_partial)
        } else if is_duplicate && recovery.duplicates * mss < self.next - self.snd_una {
            recovery.duplicates += 1;
            (mss, recovery.phase == Phase::Open && recovery.duplicates == DUP_THRESHOLD)
        } else {
            (0, false)
        };
        if is_lost {
            flight.scoreboard.lose_front(mss, pool);
        }
        (delivered, is_lost)
    }

    /// Enters fast recovery after a loss, and sets the congestion window while it lasts.
    #[inline]
    pub(super) fn update_recovery(&mut self, delivered: usize, any_lost: bool, has_advanced: bool) {
        let mss = self.path.mss();
        if any_lost && self.recovery.phase == Phase::Open && !self.has_lost_only_mtu_probe() {
            self.recovery.begin(Phase::FastRecovery, self.snd_una..self.next, &mut self.cubic, mss);
            self.timers.cancel_probe();
        }
        if self.recovery.phase == Phase::FastRecovery && (delivered > 0 || any_lost) {
            let (pipe, is_safe) = (self.pipe(), has_advanced && !any_lost);
            self.cubic.window =
                self.recovery.window(delivered, pipe, is_safe, self.cubic.ssthresh, mss);
        }
    }

    /// Whether all that is lost is an MTU probe, which is no sign of congestion (RFC 4821, 7.6.2).
    fn has_lost_only_mtu_probe(&self) -> bool {
        self.flight.as_ref().zip(self.path.probe(self.snd_una)).is_some_and(|(flight, probe)| {
            self.sack
                && flight.scoreboard.total(RunState::Lost) == probe.len()
                && flight.scoreboard.first(RunState::Lost) == Some(probe)
        })
    }

    /// Processes an ICMP "packet too big" about the segment at `number`, and returns whether that
    /// segment is in flight. The congestion window is not reduced.
    pub fn on_packet_too_big(&mut self, number: u32, mtu: u16, now: Instant) -> bool {
        let is_ours = (self.snd_una..self.next).contains(&widen(number, self.snd_una));
        if is_ours
            && self.path.lower(mtu, now)
            && let Some(flight) = &mut self.flight
        {
            flight.scoreboard.reclassify(|run| {
                if run.state == RunState::Unacked { RunState::Lost } else { run.state }
            });
        }
        is_ours
    }
}

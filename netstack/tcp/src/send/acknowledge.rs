//! What an ACK does to the stream that goes out (RFC 9293, 3.10.7.4, RFC 5961, section 5, and
//! RFC 8985, 6.2), and what an ICMP error does (RFC 5927, 7.2).

use pinnace_time::Instant;

use super::{Fin, Sender, rack::Delivery, recovery::Phase, scoreboard::Fate};
use crate::{
    Discard, between,
    header::MAX_BLOCKS,
    pool::Pool,
    sequence::{Position, widen},
};

/// This many segments after a gap are taken for a loss, unless the path reorders.
const THRESHOLD: usize = 3;

pub struct Ack<'a> {
    pub number: u32,
    /// Where its segment starts in the other stream.
    pub at: Position,
    pub window: usize,
    pub blocks: &'a [Option<(u32, u32)>; MAX_BLOCKS],
    /// When the segment that it answers was sent, by its timestamp.
    pub echoed: Option<Instant>,
    /// Its segment has neither data nor a FIN.
    pub is_bare: bool,
}

impl Sender {
    /// Takes in an ACK. True if it acknowledges something new.
    #[inline]
    pub fn acknowledge(
        &mut self,
        ack: &Ack<'_>,
        pool: &mut Pool,
        now: Instant,
    ) -> Result<bool, Discard> {
        let number = widen(ack.number, self.oldest);
        if number == self.next + 1 && core::mem::take(&mut self.window.is_probed) {
            self.record_probe(now, pool);
        }
        if number > self.next_number() || number + self.window.largest < self.oldest {
            return Err(Discard::BadAck);
        } else if number < self.oldest {
            return Ok(false);
        }
        let (before, old_edge, bytes_end) = (self.oldest, self.window.edge, number.min(self.next));
        let ends = number > self.next && self.fin != Fin::Acknowledged;
        if bytes_end > before || ack.at >= self.window.told_at {
            (self.window.edge, self.window.told_at) = (bytes_end + ack.window, ack.at);
            self.window.largest = self.window.largest.max(ack.window);
        }
        if ends {
            self.fin = Fin::Acknowledged;
        }
        self.oldest = bytes_end;
        let (acked, is_duplicate) =
            (bytes_end - before, ack.is_bare && self.window.edge == old_edge);
        let delivery = self.deliver(ack, pool, now);
        // Nothing tells which transmission an ACK answers but its timestamp (RFC 6298, section 3).
        match ack.echoed {
            _ if delivery.bytes > 0 && !delivery.any_resent => {
                self.rtt.sample(between(delivery.sent, now), true)
            }
            Some(echoed) if acked > 0 => self.rtt.sample(between(echoed, now), false),
            None if acked > 0 => self.rtt.relent(),
            _ => {}
        }
        let has_repeat = ack.blocks[0].is_some() && self.read_repeat(ack, number);
        self.judge_probe(has_repeat || is_duplicate && acked == 0 && ack.blocks[0].is_none());
        if self.recovery.phase != Phase::Open {
            self.recover(ack, acked, &delivery);
        } else if acked > 0 {
            self.grow(before, acked, now);
        }
        let (delivered, any_lost) = match self.sack {
            true => (delivery.bytes, self.detect_loss(now)),
            false => self.count_duplicates(acked, is_duplicate, pool),
        };
        if self.recovery.phase == Phase::Timeout && acked > 0 {
            self.grow(before, delivered.min(acked), now);
        }
        self.react(delivered, any_lost, acked > 0);
        if self.oldest == self.end {
            self.release(pool);
            self.rack.landed();
        }
        let has_reopened = old_edge <= before && self.window.edge > before;
        if acked > 0 || ends || has_reopened {
            self.restart_timers(now);
        }
        Ok(acked > 0 || ends)
    }

    /// Enters the ACK's number and its blocks in the scoreboard.
    #[inline]
    fn deliver(&mut self, ack: &Ack<'_>, pool: &mut Pool, now: Instant) -> Delivery {
        let mut delivery = Delivery::default();
        let Some(flight) = &mut self.flight else { return delivery };
        let mut note = |run: &_| self.rack.delivered(run, &mut delivery, &self.rtt, now);
        flight.board.acknowledge(self.oldest, &mut note);
        flight.queue.advance(self.oldest, pool);
        for &(start, end) in ack.blocks.iter().map_while(Option::as_ref).filter(|_| self.sack) {
            let (start, end) = (widen(start, self.oldest), widen(end, self.oldest));
            // A block may take in the FIN.
            if self.oldest < start && start < end && end <= self.next + 1 {
                flight.board.sack(start..end.min(self.next), pool, &mut note);
            }
        }
        self.rack.finish(&delivery);
        delivery
    }

    /// Whether the first block tells of bytes that arrived twice (RFC 2883).
    fn read_repeat(&mut self, ack: &Ack<'_>, number: Position) -> bool {
        let [first, second, _] =
            ack.blocks.map(|it| it.map(|(a, b)| (widen(a, number), widen(b, number))));
        let Some((start, end)) = first else { return false };
        let is_repeat = end <= number || second.is_some_and(|it| it.0 <= start && end <= it.1);
        // A needless probe shows no reordering.
        if is_repeat && !self.timers.has_probed(end) {
            self.rack.duplicated(self.oldest, self.next);
        }
        is_repeat
    }

    /// The window grows only as far as it is used (RFC 9438, 5.8).
    #[inline]
    fn grow(&mut self, before: Position, acked: usize, now: Instant) {
        if before < self.timers.limited_until {
            self.cubic.grow(acked, self.path.mss(), self.rtt.smoothed, now);
        } else {
            self.cubic.rest(now);
        }
    }

    /// Ends a recovery that is complete, or was needless.
    fn recover(&mut self, ack: &Ack<'_>, acked: usize, delivery: &Delivery) {
        if acked > 0
            && delivery.any_resent
            && let Some(threshold) = self.recovery.was_needless(ack.echoed)
        {
            self.cubic.restore(threshold);
            if let Some(flight) = &mut self.flight {
                flight
                    .board
                    .judge(|run| if run.fate == Fate::Lost { Fate::Flying } else { run.fate });
            }
        } else if self.oldest < self.recovery.until {
            return;
        } else if self.recovery.phase == Phase::Repair {
            self.cubic.window = self.cubic.threshold;
        } else {
            let room = self.cubic.threshold.saturating_sub(self.cubic.window);
            self.cubic.window += delivery.bytes.min(room);
        }
        self.recovery.phase = Phase::Open;
        self.rack.recovered();
    }

    /// Whether RACK finds a new loss.
    #[inline]
    pub(super) fn detect_loss(&mut self, now: Instant) -> bool {
        self.timers.reorder = Instant::NEVER;
        let Some(flight) = &mut self.flight else { return false };
        let (sacked, is_recovering) =
            (flight.board.total(Fate::Sacked), self.recovery.phase != Phase::Open);
        if sacked == 0 && !is_recovering {
            return false;
        }
        let (is_sure, any_lost);
        is_sure = is_recovering || sacked >= THRESHOLD * self.path.mss();
        (any_lost, self.timers.reorder) =
            self.rack.detect(&mut flight.board, is_sure, &self.rtt, now);
        // What was lost after one recovery began is a loss of its own.
        any_lost || !is_recovering && flight.board.total(Fate::Lost) > 0
    }

    /// Without SACK: guesses how much an ACK has delivered, and whether it shows a loss.
    fn count_duplicates(
        &mut self,
        acked: usize,
        is_duplicate: bool,
        pool: &mut Pool,
    ) -> (usize, bool) {
        let (mss, recovery) = (self.path.mss(), &mut self.recovery);
        let Some(flight) = self.flight.as_mut().filter(|_| self.oldest < self.next) else {
            recovery.duplicates = 0;
            return (acked, false);
        };
        let (delivered, is_lost) = if acked > 0 {
            let counted = recovery.duplicates.min((acked - 1) / mss);
            let is_partial = recovery.phase == Phase::Repair;
            recovery.duplicates = if is_partial { recovery.duplicates - counted } else { 0 };
            (acked - counted * mss, is_partial)
        } else if is_duplicate && recovery.duplicates * mss < self.next - self.oldest {
            recovery.duplicates += 1;
            (mss, recovery.phase == Phase::Open && recovery.duplicates == THRESHOLD)
        } else {
            (0, false)
        };
        if is_lost {
            flight.board.lose_front(mss, pool);
        }
        (delivered, is_lost)
    }

    /// Begins a repair if one is called for, and sets the window during one.
    #[inline]
    pub(super) fn react(&mut self, delivered: usize, any_lost: bool, has_advanced: bool) {
        let mss = self.path.mss();
        if any_lost && self.recovery.phase == Phase::Open {
            self.recovery.begin(Phase::Repair, self.oldest..self.next, &mut self.cubic, mss);
            self.timers.cancel_probe();
        }
        if self.recovery.phase == Phase::Repair && (delivered > 0 || any_lost) {
            let (pipe, is_safe) = (self.pipe(), has_advanced && !any_lost);
            self.cubic.window =
                self.recovery.window(delivered, pipe, is_safe, self.cubic.threshold, mss);
        }
    }

    /// Takes in a router's word that the segment at `number` was too long. That is no congestion.
    pub fn too_long(&mut self, number: u32, mtu: u16, now: Instant) -> bool {
        let is_ours = (self.oldest..self.next).contains(&widen(number, self.oldest));
        if is_ours
            && self.path.lower(mtu, now)
            && let Some(flight) = &mut self.flight
        {
            flight.board.judge(|run| if run.fate == Fate::Flying { Fate::Lost } else { run.fate });
        }
        is_ours
    }
}

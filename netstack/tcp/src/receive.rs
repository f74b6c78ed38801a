//! The stream that comes in: its bytes and its window (RFC 9293, 3.8.6.2.2 and 3.10.7.4).

mod acks;
mod gaps;

use core::ops::Range;

use pinnace_time::Instant;

use self::{acks::Acks, gaps::Gaps};
use crate::{
    Discard, Header, Micros, between,
    pool::{LARGEST, Pool},
    ring::Ring,
    sequence::{Position, narrow},
};

/// Our window scale, the least that can tell of the largest buffer (RFC 7323, 2.2).
pub const SCALE: u8 = 7;
const FIRST_LIMIT: usize = 64 << 10;
/// Shorter round trips are mostly scheduling.
const MIN_ROUND: Micros = 1000;

pub struct Receiver {
    ring: Ring,
    /// The first byte that the program has not read.
    read: Position,
    /// The first byte that has not come.
    next: Position,
    /// Where the window that we have promised ends.
    edge: Position,
    fin: Option<Position>,
    gaps: Gaps,
    pub acks: Acks,
    pub scale: u8,
    /// The most that may wait to be read.
    limit: usize,
    /// When the current round trip began, and how far the program had read.
    round: (Instant, Position),
}

impl Receiver {
    pub fn new(next: Position, now: Instant) -> Self {
        Self {
            ring: Ring::default(),
            read: next,
            next,
            edge: next,
            fin: None,
            gaps: Gaps::default(),
            acks: Acks::new(next),
            scale: 0,
            limit: FIRST_LIMIT,
            round: (now, next),
        }
    }

    /// Whether the FIN and all before it have come.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.fin == Some(self.next)
    }

    /// RCV.NXT.
    #[inline]
    pub fn expected(&self) -> Position {
        self.next + usize::from(self.has_ended())
    }

    #[inline]
    pub fn unread(&self) -> usize {
        self.next - self.read
    }

    /// Whether a segment that takes these numbers touches the window. One that ends where the
    /// window starts, or starts where it ends, still has an acknowledgement worth reading.
    #[inline]
    pub fn touches(&self, numbers: &Range<Position>) -> bool {
        numbers.end >= self.expected() && numbers.start <= self.edge.max(self.expected())
    }

    pub fn has_just_passed(&self, at: Position) -> bool {
        at < self.expected() && self.expected() - at <= self.limit
    }

    /// Takes in the data and the FIN of a segment that [`touches`](Self::touches) the window.
    #[inline]
    pub fn take(
        &mut self,
        at: Position,
        data: &[u8],
        fin: bool,
        pool: &mut Pool,
        now: Instant,
    ) -> Result<(), Discard> {
        let (end, was_whole) = (at + data.len(), self.gaps.is_empty() && at == self.next);
        self.note_repeat(at..end);
        let inside = at.max(self.next)..end.min(self.fin.unwrap_or(self.edge));
        let mut outcome = if end > inside.end { Err(Discard::OutsideWindow) } else { Ok(()) };
        if !inside.is_empty() {
            outcome = self
                .store(inside.start, &data[inside.start - at..inside.end - at], pool)
                .and(outcome);
        }
        if fin && outcome.is_ok() && self.fin.is_none() && end >= self.furthest() {
            self.fin = Some(end);
        }
        if was_whole && outcome.is_ok() && !fin {
            self.acks.in_order(now);
        } else {
            self.acks.demand(!was_whole);
        }
        outcome
    }

    /// Has the next ACK tell which of these bytes had come before (RFC 2883).
    #[inline]
    pub fn note_repeat(&mut self, bytes: Range<Position>) {
        if bytes.start < self.next && !bytes.is_empty() {
            self.gaps.repeated = bytes.start..bytes.end.min(self.next);
        }
    }

    #[inline]
    fn furthest(&self) -> Position {
        self.gaps.furthest().unwrap_or(self.next)
    }

    #[inline]
    fn store(&mut self, at: Position, data: &[u8], pool: &mut Pool) -> Result<(), Discard> {
        let (offset, filled) = (at - self.read, self.furthest() - self.read);
        // One byte at the far edge would hold a whole window.
        let wanted = if at > self.next && pool.is_half_lent() { 0 } else { offset + data.len() };
        let room = self.ring.reserve(wanted, filled, pool).saturating_sub(offset);
        let kept = &data[..data.len().min(room)];
        let bytes = at..at + kept.len();
        let outcome = if kept.is_empty() {
            Err(Discard::NoMemory)
        } else if at == self.next {
            self.next = self.gaps.close(bytes.end, pool);
            Ok(())
        } else {
            self.gaps.add(bytes, pool)
        };
        match outcome {
            Ok(()) => self.ring.write(offset, kept),
            Err(_) => self.release_if_empty(pool),
        }
        outcome.and(if kept.len() < data.len() { Err(Discard::NoMemory) } else { Ok(()) })
    }

    #[inline]
    pub fn peek(&self, buffer: &mut [u8]) -> usize {
        let len = buffer.len().min(self.unread());
        if len > 0 {
            self.ring.read(0, &mut buffer[..len]);
        }
        len
    }

    /// Shows `read` some unread bytes, and drops as many as it says.
    #[inline]
    pub fn read(&mut self, read: impl FnOnce(&[u8]) -> usize, pool: &mut Pool) -> usize {
        let piece = self.ring.piece(0, self.unread());
        let len = read(piece).min(piece.len());
        self.ring.advance(len);
        self.read += len;
        self.release_if_empty(pool);
        len
    }

    #[inline]
    fn release_if_empty(&mut self, pool: &mut Pool) {
        if self.read == self.next && self.gaps.is_empty() {
            self.ring.release(pool);
        }
    }

    /// Forgets what came out of order. What can be read stays.
    pub fn stop(&mut self, pool: &mut Pool) {
        self.gaps.clear(pool);
        self.release_if_empty(pool);
    }

    /// Keeps the limit at three times what the program reads in a round trip, so that the
    /// window stays ahead of a sender in slow start.
    #[inline]
    pub fn tune(&mut self, round_trip: Micros, now: Instant) {
        let (began, read) = self.round;
        let (span, round_trip) = (between(began, now), round_trip.max(MIN_ROUND));
        if span >= round_trip {
            let wanted = ((self.read - read) as u64).saturating_mul(3 * round_trip) / span;
            let most = if self.scale == 0 { FIRST_LIMIT } else { LARGEST };
            self.limit = usize::try_from(wanted).map_or(most, |it| it.clamp(self.limit, most));
            self.round = (now, self.read);
        }
    }

    /// Where the window can end now. It never moves back, and on only by a useful amount.
    #[inline]
    fn best_edge(&self, mss: usize, pool: &Pool) -> Position {
        let limit = self.limit.min(self.ring.capacity().max(pool.share()));
        let edge = (self.read + limit).min(self.next + (usize::from(u16::MAX) << self.scale));
        if edge >= self.edge + mss.min(limit / 2) { edge } else { self.edge }
    }

    #[inline]
    pub fn wants_ack(&self, mss: usize, pool: &Pool, now: Instant) -> bool {
        let has_doubled = || {
            let (old, new) = (self.edge - self.next, self.best_edge(mss, pool) - self.next);
            self.fin.is_none() && new > 2 * old
        };
        self.acks.is_due(self.next, mss, now) || has_doubled()
    }

    /// The bytes that the next header's SACK option takes.
    #[inline]
    pub fn blocks_len(&self) -> usize {
        self.gaps.option_len()
    }

    /// Fills in what a segment that is about to leave says of this stream.
    #[inline]
    pub fn describe(
        &mut self,
        header: &mut Header,
        has_data: bool,
        sack: bool,
        mss: usize,
        pool: &Pool,
    ) {
        self.edge = self.best_edge(mss, pool);
        let scale = if header.syn { 0 } else { self.scale };
        header.ack = Some(narrow(self.expected()));
        header.window = u16::try_from((self.edge - self.next) >> scale).unwrap_or(u16::MAX);
        if sack && !header.syn && self.blocks_len() > 0 {
            header.blocks = self.gaps.report();
        }
        self.acks.sent(self.expected(), has_data);
    }
}

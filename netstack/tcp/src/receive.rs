//! The receiving side: buffering, reassembly and the receive window (RFC 9293, 3.8.6.2.2 and
//! 3.10.7.4).

mod acks;
mod out_of_order;

use core::ops::Range;

use pinnace_time::Instant;

use self::{acks::AckTimer, out_of_order::OutOfOrder};
use crate::{
    DiscardReason, Header,
    in_flight::BufferPool,
    micros::{Micros, micros_between},
    ring::RingBuffer,
    sequence::{Position, narrow},
};

/// Our window scale: the smallest that can advertise the largest buffer (RFC 7323, 2.2).
pub const SCALE: u8 = 7;
const INITIAL_LIMIT: usize = 64 << 10;
/// The least that the limit falls to, for an application that reads slowly.
const MIN_LIMIT: usize = 16 << 10;
/// The shortest round trip that window tuning assumes. Shorter ones mostly measure scheduling.
const MIN_ROUND: Micros = 1000;

/// The state of one connection's incoming stream.
pub struct Receiver {
    ring: RingBuffer,
    /// The first byte that the application has not read.
    read: Position,
    /// The first byte that has not been received.
    next: Position,
    /// The furthest right edge of the window that we have advertised.
    right_edge: Position,
    /// The right edge in our last segment. It is behind `right_edge` only if the pool has failed to
    /// back the window.
    advertised: Position,
    fin: Option<Position>,
    out_of_order: OutOfOrder,
    pub acks: AckTimer,
    pub scale: u8,
    /// The limit on unread bytes, which [`autotune`](Self::autotune) sets.
    limit: usize,
    /// When the current round trip began, and how far the application had read by then.
    round: (Instant, Position),
    /// Whether the application has read all that there was, at some time in this round trip.
    was_drained: bool,
    /// The low byte of the second in which the pool last counted this among the grown windows.
    counted_in: Option<u8>,
}

impl Receiver {
    pub fn new(next: Position, now: Instant) -> Self {
        Self {
            ring: RingBuffer::default(),
            read: next,
            next,
            right_edge: next,
            advertised: next,
            fin: None,
            out_of_order: OutOfOrder::default(),
            acks: AckTimer::new(next),
            scale: 0,
            limit: INITIAL_LIMIT,
            round: (now, next),
            was_drained: false,
            counted_in: None,
        }
    }

    /// Whether the FIN and all data before it have been received.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.fin == Some(self.next)
    }

    /// RCV.NXT: the next sequence number expected, which counts the FIN.
    #[inline]
    pub fn expected(&self) -> Position {
        self.next + usize::from(self.has_ended())
    }

    /// The number of bytes that are ready to be read.
    #[inline]
    pub fn unread(&self) -> usize {
        self.next - self.read
    }

    /// Whether a segment with these sequence numbers overlaps the window. One that ends where the
    /// window starts, or starts where it ends, counts too, because its acknowledgement is still
    /// useful.
    #[inline]
    pub fn overlaps_window(&self, numbers: &Range<Position>) -> bool {
        numbers.end >= self.expected() && numbers.start <= self.right_edge.max(self.expected())
    }

    /// Whether `at` is before RCV.NXT by no more than one receive buffer.
    pub fn is_recently_received(&self, at: Position) -> bool {
        at < self.expected() && self.expected() - at <= self.limit.max(INITIAL_LIMIT)
    }

    /// Processes the data and the FIN of a segment for which
    /// [`overlaps_window`](Self::overlaps_window) holds.
    #[inline]
    pub fn input(
        &mut self,
        at: Position,
        data: &[u8],
        fin: bool,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Result<(), DiscardReason> {
        let (end, was_in_order) =
            (at + data.len(), self.out_of_order.is_empty() && at == self.next);
        self.note_duplicate(at..end);
        let inside = at.max(self.next)..end.min(self.fin.unwrap_or(self.right_edge));
        let mut outcome = if end > inside.end { Err(DiscardReason::OutsideWindow) } else { Ok(()) };
        if !inside.is_empty() {
            outcome = self
                .store(inside.start, &data[inside.start - at..inside.end - at], pool)
                .and(outcome);
        }
        if fin && outcome.is_ok() && self.fin.is_none() && end >= self.furthest() {
            self.fin = Some(end);
        }
        if was_in_order && outcome.is_ok() && !fin {
            self.acks.in_order(now);
        } else {
            self.acks.send_now(!was_in_order);
        }
        outcome
    }

    /// Makes the next ACK report those of `bytes` that had already been received (D-SACK, RFC
    /// 2883).
    #[inline]
    pub fn note_duplicate(&mut self, bytes: Range<Position>) {
        if bytes.start < self.next && !bytes.is_empty() {
            self.out_of_order.dsack = bytes.start..bytes.end.min(self.next);
        }
    }

    /// The end of the furthest data received, in order or not.
    #[inline]
    fn furthest(&self) -> Position {
        self.out_of_order.furthest().unwrap_or(self.next)
    }

    /// Buffers data that lies inside the window.
    #[inline]
    fn store(
        &mut self,
        at: Position,
        data: &[u8],
        pool: &mut BufferPool,
    ) -> Result<(), DiscardReason> {
        let (offset, filled) = (at - self.read, self.furthest() - self.read);
        // Under memory pressure, out-of-order data may not grow the buffer: one byte at the right
        // edge would hold a whole window's memory.
        let may_grow = pool.may_receive() && !(at > self.next && pool.is_half_used());
        let wanted = if may_grow { offset + data.len() } else { 0 };
        let window = self.right_edge - self.read;
        let room = self.ring.reserve(wanted, window, filled, pool).saturating_sub(offset);
        let kept = &data[..data.len().min(room)];
        let bytes = at..at + kept.len();
        let outcome = if kept.is_empty() {
            Err(DiscardReason::NoMemory)
        } else if at == self.next {
            self.next = self.out_of_order.close(bytes.end, pool);
            Ok(())
        } else {
            self.out_of_order.add(bytes, pool)
        };
        match outcome {
            Ok(()) => self.ring.write(offset, kept),
            Err(_) => self.release_if_empty(pool),
        }
        if kept.len() < data.len() {
            // The window is taken back. A sender that went on into it would lose more, and back off
            // for longer than the memory is short.
            self.advertised = if at <= self.next { self.next } else { self.advertised };
            return outcome.and(Err(DiscardReason::NoMemory));
        }
        outcome
    }

    #[inline]
    pub fn peek(&self, buffer: &mut [u8]) -> usize {
        let len = buffer.len().min(self.unread());
        if len > 0 {
            self.ring.read(0, &mut buffer[..len]);
        }
        len
    }

    /// Calls `read` with unread bytes, and consumes as many as it returns.
    #[inline]
    pub fn read(&mut self, read: impl FnOnce(&[u8]) -> usize, pool: &mut BufferPool) -> usize {
        let contiguous = self.ring.contiguous(0, self.unread());
        let len = read(contiguous).min(contiguous.len());
        self.ring.advance(len);
        self.read += len;
        if self.read == self.next {
            self.was_drained = true;
            self.release_if_empty(pool);
        } else if self.out_of_order.is_empty() {
            let window = self.advertised.saturating_sub(self.read).max(self.window_limit(pool));
            self.ring.shrink(window, self.unread(), pool);
        }
        len
    }

    #[inline]
    fn release_if_empty(&mut self, pool: &mut BufferPool) {
        if self.read == self.next && self.out_of_order.is_empty() {
            self.ring.release(pool);
        }
    }

    /// Discards out-of-order data. Data that arrived in order can still be read.
    pub fn stop(&mut self, pool: &mut BufferPool) {
        self.out_of_order.clear(pool);
        self.release_if_empty(pool);
    }

    /// Sets the limit from what the application reads in a round trip. Three times that keeps the
    /// window ahead of a sender in slow start. The limit grows only for an application that keeps
    /// up, and as far as the pool can back it. It falls for one that lets data pile up.
    #[inline]
    pub fn autotune(&mut self, round_trip: Micros, pool: &mut BufferPool, now: Instant) {
        let (began, read) = self.round;
        let (span, round) = (micros_between(began, now), round_trip.max(MIN_ROUND));
        if span < round {
            return;
        }
        let wanted = ((self.read - read) as u64).saturating_mul(3 * round) / span;
        let wanted = usize::try_from(wanted).unwrap_or(usize::MAX);
        if wanted < self.limit / 2 && self.unread() > self.limit / 4 {
            self.limit = wanted.max(self.limit / 4).max(MIN_LIMIT);
        } else if self.was_drained {
            // A burst on a fast link says little about how fast the application will go on.
            let factor = if round_trip < MIN_ROUND { 2 } else { 4 };
            self.limit = wanted.clamp(self.limit, factor * self.limit);
        }
        if self.limit > INITIAL_LIMIT {
            let backed =
                if self.scale == 0 { 0 } else { pool.backed_window(&mut self.counted_in, now) };
            self.limit = self.limit.min(backed.max(INITIAL_LIMIT));
        }
        (self.round, self.was_drained) = ((now, self.read), false);
    }

    /// The most unread bytes that a new window may allow.
    #[inline]
    fn window_limit(&self, pool: &BufferPool) -> usize {
        if pool.is_ample_for(self.limit) {
            return self.limit;
        }
        self.limit.min(self.ring.capacity().max(pool.max_buffer_len())).min(pool.fair_len())
    }

    /// The right edge to advertise next. It moves on only by a useful amount, which avoids the silly
    /// window syndrome.
    #[inline]
    fn next_right_edge(&self, mss: usize, pool: &BufferPool) -> Position {
        let (limit, old) = (self.window_limit(pool), self.advertised.max(self.next));
        let right_edge = (self.read + limit).min(self.next + (usize::from(u16::MAX) << self.scale));
        if right_edge >= old + mss.min(limit / 2) { right_edge } else { old }
    }

    /// Whether to send a pure ACK, because one is due or the window has more than doubled.
    #[inline]
    pub fn wants_ack(&self, mss: usize, pool: &BufferPool, now: Instant) -> bool {
        let has_doubled = || {
            let (old, new) = (
                self.advertised.saturating_sub(self.next),
                self.next_right_edge(mss, pool) - self.next,
            );
            self.fin.is_none() && new > 2 * old
        };
        self.acks.is_due(self.next, mss, now) || has_doubled()
    }

    /// The length of the SACK option in the next header.
    #[inline]
    pub fn blocks_len(&self) -> usize {
        self.out_of_order.option_len()
    }

    /// Fills in the acknowledgement number, window and SACK blocks of a segment that is about to be
    /// sent.
    #[inline]
    pub fn fill_header(
        &mut self,
        header: &mut Header,
        has_data: bool,
        sack: bool,
        mss: usize,
        pool: &BufferPool,
    ) {
        self.advertised = self.next_right_edge(mss, pool);
        self.right_edge = self.right_edge.max(self.advertised);
        let scale = if header.syn { 0 } else { self.scale };
        header.ack = Some(narrow(self.expected()));
        header.window = u16::try_from((self.advertised - self.next) >> scale).unwrap_or(u16::MAX);
        if sack && !header.syn && self.blocks_len() > 0 {
            header.sack_blocks = self.out_of_order.report();
        }
        self.acks.sent(self.expected(), has_data);
    }
}

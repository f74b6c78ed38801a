//! The sending side (RFC 9293, 3.8.6.2.1 and 3.10.7.4): its state, and the application's writes.
//!
//! `transmit` chooses what to send, `acknowledge` processes ACKs, and `timers` handles their
//! absence.

mod acknowledge;
mod cubic;
pub mod mss;
mod rack;
mod recovery;
mod rtt;
mod timers;
mod transmit;

use alloc::boxed::Box;
use core::ops::Range;

pub use self::{acknowledge::Ack, transmit::SendLimits};
use self::{cubic::Cubic, mss::PathMss, rack::Rack, recovery::Recovery, rtt::Rtt, timers::Timers};
use crate::{
    in_flight::{BufferPool, InFlight, queue::SendQueue},
    pool::MAX_BUFFER_LEN,
    sequence::Position,
};

/// The send buffer may always hold this much, if the pool has the memory.
const MIN_SEND_LIMIT: usize = 64 << 10;

/// The state of our FIN. It is kept apart from the data, so that closing needs no buffer memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fin {
    No,
    Queued,
    Sent,
    Lost,
    Acknowledged,
}

/// The state of one connection's outgoing stream.
pub struct Sender {
    /// SND.UNA, the oldest unacknowledged byte. Neither it nor `next` counts the FIN.
    snd_una: Position,
    next: Position,
    /// The end of what has been written.
    end: Position,
    pub fin: Fin,
    window: Window,
    /// Whether the peer sends SACK blocks.
    pub sack: bool,
    flight: Option<Box<InFlight>>,
    /// The high-water mark of the last send buffer, which sizes the next one.
    peak: usize,
    pub rtt: Rtt,
    pub path: PathMss,
    cubic: Cubic,
    rack: Rack,
    recovery: Recovery,
    timers: Timers,
}

/// The peer's receive window.
struct Window {
    right_edge: Position,
    /// SND.WL1: the sequence number of the segment that last updated the window.
    snd_wl1: Position,
    largest: usize,
    /// Whether a byte past the right edge has been sent as a window probe, and may be acknowledged.
    is_probed: bool,
}

impl Sender {
    /// Creates a sender whose first byte, after the SYN, is at `first`.
    pub fn new(first: Position, path: PathMss) -> Self {
        Self {
            snd_una: first,
            next: first,
            end: first,
            fin: Fin::No,
            window: Window { right_edge: first, snd_wl1: 0, largest: 0, is_probed: false },
            sack: false,
            flight: None,
            peak: 0,
            rtt: Rtt::default(),
            path,
            cubic: Cubic::new(0),
            rack: Rack::default(),
            recovery: Recovery::default(),
            timers: Timers::default(),
        }
    }

    /// Sets the initial congestion window after a handshake that took `syns` SYNs. It is ten
    /// segments (RFC 6928), or one if more than one SYN was lost.
    pub fn start(&mut self, syns: u8) {
        let mss = self.path.mss();
        self.cubic = Cubic::new(if syns > 2 { mss } else { (10 * mss).min((2 * mss).max(14_600)) });
    }

    #[inline]
    pub fn snd_una(&self) -> Position {
        self.snd_una
    }

    /// SND.NXT: the next sequence number to send, which counts the FIN.
    #[inline]
    pub fn snd_nxt(&self) -> Position {
        self.next + usize::from(!matches!(self.fin, Fin::No | Fin::Queued))
    }

    /// The sequence number for a segment without data. It must not lie past a window that has
    /// shrunk.
    #[inline]
    pub fn acceptable_seq(&self) -> Position {
        // Window scaling rounds the right edge down, which is not shrinking (RFC 7323, 2.4).
        let has_shrunk = self.next >= self.window.right_edge + (1 << 14)
            || self.window.right_edge == self.snd_una;
        if has_shrunk && self.next > self.window.right_edge {
            self.window.right_edge
        } else {
            self.snd_nxt()
        }
    }

    /// The bytes that were written and not acknowledged.
    #[inline]
    pub fn unacknowledged(&self) -> usize {
        self.end - self.snd_una
    }

    /// Whether the peer has nothing more to acknowledge.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.snd_una == self.end && matches!(self.fin, Fin::No | Fin::Acknowledged)
    }

    /// Whether data is waiting and the peer's window is zero.
    #[inline]
    pub fn is_zero_window(&self) -> bool {
        self.window.right_edge <= self.snd_una && self.snd_una < self.end
    }

    /// The limit on the send buffer: one congestion window in flight, and one to follow it.
    #[inline]
    fn buffer_limit(&self) -> usize {
        (2 * self.cubic.window).clamp(MIN_SEND_LIMIT, MAX_BUFFER_LEN)
    }

    /// Whether enough of the send buffer is free to wake a blocked writer.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.flight.as_ref().is_none_or(|it| it.queue.copied() <= self.buffer_limit() / 4 * 3)
    }

    /// Calls `write` with free buffer space, and queues as many bytes as it returns. Returns `None`
    /// if there is no space.
    #[inline]
    pub fn write(
        &mut self,
        write: impl FnOnce(&mut [u8]) -> usize,
        pool: &mut BufferPool,
    ) -> Option<usize> {
        let limit = self.buffer_limit();
        self.append(pool, |queue, pool| queue.write(limit, write, pool))
    }

    /// Queues `bytes` by reference. Returns `None` if no more slices fit.
    #[inline]
    pub fn write_static(&mut self, bytes: &'static [u8], pool: &mut BufferPool) -> Option<usize> {
        self.append(pool, |queue, pool| queue.write_static(bytes, pool).then_some(bytes.len()))
    }

    #[inline]
    fn append(
        &mut self,
        pool: &mut BufferPool,
        append: impl FnOnce(&mut SendQueue, &mut BufferPool) -> Option<usize>,
    ) -> Option<usize> {
        let flight = match &mut self.flight {
            Some(flight) => flight,
            none => {
                let flight = none.insert(pool.take_state()?);
                flight.queue.start(self.end, self.peak);
                flight
            }
        };
        let len = append(&mut flight.queue, pool);
        self.end += len.unwrap_or(0);
        if self.snd_una == self.end {
            self.release(pool);
        }
        len
    }

    /// Returns the in-flight state and its buffer to the pool.
    #[inline]
    fn release(&mut self, pool: &mut BufferPool) {
        if let Some(mut flight) = self.flight.take() {
            self.peak = flight.queue.peak();
            flight.clear(pool);
            pool.put_back_state(flight);
        }
    }

    /// Discards all unacknowledged data, and stops the timers.
    pub fn stop(&mut self, pool: &mut BufferPool) {
        self.release(pool);
        (self.snd_una, self.end, self.timers) = (self.next, self.next, Timers::default());
    }

    /// The end of the range `bytes`, as far as it lies within one static slice.
    #[inline]
    pub fn tail(&self, bytes: Range<Position>) -> &'static [u8] {
        self.flight.as_ref().and_then(|it| it.queue.tail(bytes)).unwrap_or_default()
    }

    /// Copies unacknowledged bytes.
    #[inline]
    pub fn copy(&self, from: Position, into: &mut [u8]) {
        if let Some(flight) = &self.flight {
            flight.queue.copy(from, into);
        }
    }
}

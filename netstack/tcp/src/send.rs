//! The sending side (RFC 9293, 3.8.6.2.1 and 3.10.7.4): its state, and the application's writes.
//!
//! `transmit` chooses what to send, `acknowledge` processes ACKs, and `timers` handles their
//! absence.

mod acknowledge;
mod cubic;
pub mod mss;
mod pacing;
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
    pool::{MAX_BUFFER_LEN, MIN_BUFFER_LEN},
    sequence::Position,
};

/// The send buffer may always hold this much, if the pool has the memory.
const MIN_SEND_LIMIT: usize = 64 << 10;
/// Free space that always wakes a writer whose buffer follows the peer's window. Waiting for more
/// would leave a part of that window unused.
const WAKE_ROOM: usize = 32 << 10;
/// The most that [`Sender::reserve`] lets wait unsent. More would leave the processor's cache before
/// it is sent, and be no faster.
const MAX_UNSENT: usize = 128 << 10;
/// The least room that [`Sender::reserve`] reports, unless less is wanted.
const MIN_ROOM: usize = MIN_BUFFER_LEN / 4;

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
    /// Whether the send buffer takes only what the peer's window has room for.
    pub follows_window: bool,
    flight: Option<Box<InFlight>>,
    /// The high-water mark of the last send buffer, which sizes the next one.
    peak: u32,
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
    largest: u32,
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
            follows_window: false,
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

    /// The limit on the send buffer: one congestion window in flight, and one to follow it. One
    /// that follows a closed window still takes a little, so that there is data to probe with.
    #[inline]
    fn buffer_limit(&self) -> usize {
        let limit = 2 * self.cubic.window;
        if self.follows_window {
            let window = self.window.right_edge.saturating_sub(self.snd_una);
            // Static data takes no buffer, but fills the window all the same.
            let queued =
                self.flight.as_ref().map_or(0, |it| self.unacknowledged() - it.queue.copied());
            limit.min(window.saturating_sub(queued)).clamp(MIN_BUFFER_LEN, MAX_BUFFER_LEN)
        } else {
            limit.clamp(MIN_SEND_LIMIT, MAX_BUFFER_LEN)
        }
    }

    /// The bytes that were written and have not been sent.
    #[inline]
    pub fn unsent(&self) -> usize {
        self.end - self.next
    }

    /// How many more bytes may be copied in to wait unsent.
    #[inline]
    fn unsent_room(&self, queue: &SendQueue) -> usize {
        MAX_UNSENT.saturating_sub(self.unsent().min(queue.copied()))
    }

    /// Whether data is in flight at a rate that the writer sets, and not the peer or the path.
    #[inline]
    pub fn has_kept_up(&self) -> bool {
        self.snd_una < self.next && self.unsent() == 0 && self.has_room()
    }

    /// Whether enough of the send buffer is free to wake a blocked writer.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.flight.as_ref().is_none_or(|it| {
            let limit = self.buffer_limit().min(it.queue.allowance);
            let wanted = if self.follows_window { WAKE_ROOM.min(limit / 4) } else { limit / 4 };
            it.queue.copied() + wanted <= limit
                && (!self.follows_window || self.unsent_room(&it.queue) >= MAX_UNSENT / 2)
        })
    }

    /// Takes buffer memory for up to `wanted` more bytes, and returns how many can be written.
    /// Returns `None` if that is too few to be worth a write.
    #[inline]
    pub fn reserve(&mut self, wanted: usize, pool: &mut BufferPool) -> Option<usize> {
        let limit = self.buffer_limit();
        let most = self.flight.as_ref().map_or(MAX_UNSENT, |it| self.unsent_room(&it.queue));
        let room = self.queue(pool)?.reserve(wanted.min(most), limit, pool).min(most);
        (room >= wanted.min(MIN_ROOM)).then_some(room)
    }

    /// Gives up the buffer memory that the windows no longer need, after an ACK.
    #[inline]
    fn shrink_buffer(&mut self, pool: &mut BufferPool) {
        // Twice the limit is kept, so that a window which wavers does not cause copies.
        let needed = if self.is_zero_window() { 0 } else { 2 * self.buffer_limit() };
        self.flight.iter_mut().for_each(|it| it.queue.shrink(needed, pool));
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
        let len = append(self.queue(pool)?, pool);
        self.end += len.unwrap_or(0);
        if self.snd_una == self.end {
            self.release(pool);
        }
        len
    }

    /// The send queue, which is taken from the pool if there is none.
    #[inline]
    fn queue(&mut self, pool: &mut BufferPool) -> Option<&mut SendQueue> {
        let flight = match &mut self.flight {
            Some(flight) => flight,
            none => {
                let flight = none.insert(pool.take_state()?);
                flight.queue.start(self.end, self.peak as usize);
                flight
            }
        };
        Some(&mut flight.queue)
    }

    /// Returns the in-flight state and its buffer to the pool.
    #[inline]
    fn release(&mut self, pool: &mut BufferPool) {
        if let Some(mut flight) = self.flight.take() {
            self.peak = flight.queue.peak().try_into().unwrap_or(u32::MAX);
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

    /// The range `bytes` in the send buffer, in two parts if that wraps. `None` if some may be static.
    #[inline]
    pub fn parts(&self, bytes: Range<Position>) -> Option<[&[u8]; 2]> {
        self.flight.as_ref()?.queue.parts(bytes)
    }

    /// Copies unacknowledged bytes.
    #[inline]
    pub fn copy(&self, from: Position, into: &mut [u8]) {
        if let Some(flight) = &self.flight {
            flight.queue.copy(from, into);
        }
    }
}

//! One end of a pair of rings.
//!
//! Each end keeps its positions privately and only publishes them. It reads the
//! other's once, checks them, and from then on uses its checked copy.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

// The loom test compiles this file with a model in place of `memory`.
use crate::{
    layout::{HEADER_LEN, SKIP, Side, Tag, Word, footprint},
    memory::{Memory, Span, fence},
};

/// How many bytes ahead of a record the ring is prefetched, which is about ten short records.
const PREFETCH_DISTANCE: u32 = 1024;

/// Wakes the other end of a channel.
pub trait Doorbell {
    /// Wakes the other end. This must not block.
    fn ring(&self);
}

/// The other end broke the ring's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Corrupt {
    /// The peer published a position outside the ring, or behind an earlier one.
    #[error("ring index {0:#x} is out of range")]
    Index(u32),
    /// The peer wrote a record that reaches past its published position.
    #[error("record length {0:#x} is out of range")]
    Length(u32),
}

/// A record that is still in the ring.
#[derive(Debug)]
pub struct Record<'a> {
    /// A private copy of the record's tag.
    pub tag: Tag,
    /// The record's payload, in shared memory.
    pub payload: Span<'a>,
}

/// One end of a two-way channel. Nothing reaches the other end until [`flush`](Self::flush).
pub struct Channel<D> {
    memory: Memory,
    side: Side,
    doorbell: D,
    written: u32,
    read: u32,
    published_written: u32,
    published_read: u32,
    peer_written: u32,
    peer_read: u32,
    /// Whether the last send found no room.
    blocked: bool,
    /// Whether one of this end's `Wants` words may be set.
    armed: bool,
}

impl<D: Doorbell> Channel<D> {
    /// Takes one end of a channel whose control page started as zeroes.
    pub fn new(memory: Memory, side: Side, doorbell: D) -> Self {
        Self {
            memory,
            side,
            doorbell,
            written: 0,
            read: 0,
            published_written: 0,
            published_read: 0,
            peer_written: 0,
            peer_read: 0,
            blocked: false,
            armed: false,
        }
    }

    /// Takes over an end where its last holder left off, without the other end's help.
    /// The other end can have changed those positions, and would only spoil its own records.
    pub fn resume(memory: Memory, side: Side, doorbell: D) -> Self {
        // The last holder may have cleared the peer's wake-up request, and died before ringing.
        doorbell.ring();
        let [written, read] = [Word::Written, Word::Read]
            .map(|word| memory.word(side, word).load(Acquire) & !(HEADER_LEN - 1));
        Self {
            written,
            read,
            published_written: written,
            published_read: read,
            peer_written: read,
            // The ring counts as full until the peer's read position has been loaded.
            peer_read: written.wrapping_sub(memory.capacity().bytes()),
            ..Self::new(memory, side, doorbell)
        }
    }

    /// The longest record that this channel carries.
    pub fn max_record(&self) -> usize {
        self.memory.capacity().max_record()
    }

    /// Queues a record. False if there is no room for it.
    #[inline]
    pub fn send(&mut self, tag: Tag, bytes: &[u8]) -> Result<bool, Corrupt> {
        self.send_with(bytes.len(), |span| {
            span.write(bytes);
            Some((tag, bytes.len()))
        })
    }

    /// Lets `fill` write a record of up to `limit` bytes in place, and return its tag
    /// and length, or `None` to send nothing. False if there is no room for `limit`.
    #[inline]
    pub fn send_with(
        &mut self,
        limit: usize,
        fill: impl FnOnce(Span<'_>) -> Option<(Tag, usize)>,
    ) -> Result<bool, Corrupt> {
        let capacity = self.memory.capacity();
        let Some(limit) = u32::try_from(limit).ok().filter(|_| limit <= capacity.max_record())
        else {
            return Ok(false);
        };
        let to_end = capacity.bytes() - capacity.slot(self.written).offset();
        let skipped = if footprint(limit) > to_end { to_end } else { 0 };
        self.blocked = !self.has_room(skipped + footprint(limit))?;
        if self.blocked {
            return Ok(false);
        }
        let start = self.written.wrapping_add(skipped);
        self.memory.prefetch(self.side, capacity.slot(start.wrapping_add(PREFETCH_DISTANCE)));
        let Some((tag, len)) =
            self.memory.payload(self.side, capacity.slot(start), limit).and_then(fill)
        else {
            return Ok(true);
        };
        let len = u32::try_from(len).map_or(limit, |len| len.min(limit));
        if skipped > 0 {
            self.write_header(self.written, SKIP, Tag::default());
        }
        self.write_header(start, len, tag);
        self.written = start.wrapping_add(footprint(len));
        Ok(true)
    }

    #[inline]
    fn write_header(&self, position: u32, len: u32, tag: Tag) {
        let mut header = [0; HEADER_LEN as usize];
        header[..4].copy_from_slice(&len.to_le_bytes());
        header[4..14].copy_from_slice(&tag);
        self.memory.write_header(self.side, self.memory.capacity().slot(position), header);
    }

    #[inline]
    fn has_room(&mut self, needed: u32) -> Result<bool, Corrupt> {
        let most_in_use = self.memory.capacity().bytes() - needed;
        let in_use = self.written.wrapping_sub(self.peer_read);
        if in_use <= most_in_use {
            return Ok(true);
        }
        let claimed = self.peer(Word::Read);
        if self.written.wrapping_sub(claimed) > in_use {
            return Err(Corrupt::Index(claimed));
        }
        self.peer_read = claimed;
        Ok(self.written.wrapping_sub(claimed) <= most_in_use)
    }

    /// Calls `take` with the next record, and removes the record if `take` returns `Some`.
    #[inline]
    pub fn receive_with<T>(
        &mut self,
        take: impl FnOnce(Record<'_>) -> Option<T>,
    ) -> Result<Option<T>, Corrupt> {
        let (capacity, writer) = (self.memory.capacity(), self.side.other());
        // A skip ends at offset 0, where a second one is refused: this runs twice at most.
        loop {
            if self.read == self.peer_written {
                let claimed = self.peer(Word::Written);
                if claimed.wrapping_sub(self.read) > capacity.bytes()
                    || !claimed.is_multiple_of(HEADER_LEN)
                {
                    return Err(Corrupt::Index(claimed));
                }
                self.peer_written = claimed;
                if self.read == claimed {
                    return Ok(None);
                }
            }
            let waiting = self.peer_written.wrapping_sub(self.read);
            let slot = capacity.slot(self.read);
            let [a, b, c, d, tag @ .., _, _] = self.memory.read_header(writer, slot);
            let len = u32::from_le_bytes([a, b, c, d]);
            let to_end = capacity.bytes() - slot.offset();
            if len == SKIP && slot.offset() != 0 && to_end <= waiting {
                self.read = self.read.wrapping_add(to_end);
                continue;
            }
            let payload = self
                .memory
                .payload(writer, slot, len)
                .filter(|_| footprint(len) <= waiting)
                .ok_or(Corrupt::Length(len))?;
            let taken = take(Record { tag, payload });
            if taken.is_some() {
                self.read = self.read.wrapping_add(footprint(len));
            }
            return Ok(taken);
        }
    }

    /// Copies the next record into `buffer`, truncated to fit, and removes it.
    pub fn receive<'b>(&mut self, buffer: &'b mut [u8]) -> Result<Option<&'b mut [u8]>, Corrupt> {
        self.receive_with(|record| Some(record.payload.copy_to(buffer)))
    }

    /// Publishes what was sent and received. It rings the doorbell only if the peer has asked to be
    /// woken for that.
    #[inline]
    pub fn flush(&mut self) {
        let sent = self.written != self.published_written;
        let freed = self.read != self.published_read;
        if !sent && !freed {
            return;
        }
        (self.published_written, self.published_read) = (self.written, self.read);
        self.memory.word(self.side, Word::Written).store(self.written, Release);
        self.memory.word(self.side, Word::Read).store(self.read, Release);
        // Pairs with the fence in `may_sleep`: either we see the request, or the peer sees our
        // work.
        fence(SeqCst);
        if (sent && self.take_wake_request(Word::WantsRecord))
            | (freed && self.take_wake_request(Word::WantsRoom))
        {
            self.doorbell.ring();
        }
    }

    fn take_wake_request(&self, request: Word) -> bool {
        let request = self.memory.word(self.side.other(), request);
        request.load(Relaxed) != 0 && request.swap(0, Relaxed) != 0
    }

    /// Asks to be woken for a record, and for room if the last send found none.
    /// False if that has already happened, so that sleeping would miss it.
    pub fn may_sleep(&mut self) -> bool {
        self.flush();
        self.armed = true;
        self.memory.word(self.side, Word::WantsRecord).store(1, Relaxed);
        self.memory.word(self.side, Word::WantsRoom).store(self.blocked.into(), Relaxed);
        fence(SeqCst);
        if self.blocked && self.peer(Word::Read) != self.peer_read {
            // The caller may have nothing left to send, and must not spin on the same free room.
            self.blocked = false;
            return false;
        }
        self.peer(Word::Written) == self.read
    }

    /// Cancels the requests of [`may_sleep`](Self::may_sleep), to spare the peer a system call.
    pub fn awake(&mut self) {
        if core::mem::take(&mut self.armed) {
            self.memory.word(self.side, Word::WantsRecord).store(0, Relaxed);
            self.memory.word(self.side, Word::WantsRoom).store(0, Relaxed);
        }
    }

    #[inline]
    fn peer(&self, word: Word) -> u32 {
        self.memory.word(self.side.other(), word).load(Acquire)
    }
}

#[cfg(test)]
mod tests;

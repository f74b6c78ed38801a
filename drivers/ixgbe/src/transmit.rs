//! A transmit ring, which holds each pool buffer until the card has read it (7.2.3).

use alloc::boxed::Box;
use core::{
    sync::atomic::{Ordering, fence},
    time::Duration,
};

use pinnace_dma::{
    Batch, Checksum, Descriptors, DmaMemory, LinkError, MAX_FRAME, Mapping, Packet, Pool,
};

use crate::{
    Registers, offload,
    queues::{Place, RING},
    registers::{Queue, TRANSMIT},
};

/// The card pads a frame, but not one shorter than this.
pub const MIN_LEN: usize = 17;
/// With a VLAN tag, and without the CRC.
pub const MAX_LEN: usize = 1518;
/// One descriptor takes 15.5 KiB at most.
const PIECE_LEN: usize = 15 << 10;
/// A context, and the pieces of the longest frame.
const MOST_DESCRIPTORS: usize = 1 + MAX_FRAME.div_ceil(PIECE_LEN);
/// A card that sends nothing for this long while its link is up has hung.
const PATIENCE: Duration = Duration::from_secs(10);

/// Fields of the second word of a data descriptor.
const DATA: u64 = 3 << 20;
const END_OF_PACKET: u64 = 1 << 24;
const ADD_CRC: u64 = 1 << 25;
const REPORT: u64 = 1 << 27;
pub const ADVANCED: u64 = 1 << 29;
const DONE: u64 = 1 << 32;
const PAYLOAD_LEN_SHIFT: u32 = 46;

#[inline]
pub fn command(payload_len: usize) -> u64 {
    DATA | ADVANCED | ADD_CRC | (payload_len as u64) << PAYLOAD_LEN_SHIFT
}

/// The second word for a frame in one descriptor, with no offload.
#[inline]
pub fn whole(len: usize) -> u64 {
    command(len) | END_OF_PACKET | len as u64
}

/// The descriptors of a transmit ring. The card reports once for each burst of them.
pub struct Bursts {
    pub ring: Descriptors<RING>,
    /// The next to be written.
    pub next: Place,
    /// The first that the card may not have read.
    oldest: Place,
    /// At the first descriptor of each burst, its last.
    ends: Box<[Place; RING]>,
    /// Whether a burst has finished since the last check, and when one last had.
    moved: bool,
    moved_at: Duration,
}

impl Bursts {
    pub fn new(memory: &mut DmaMemory) -> Option<Self> {
        let (ring, first) = (memory.take_descriptors()?, Place::default());
        let ends = Box::new([first; _]);
        Some(Self { ring, next: first, oldest: first, ends, moved: true, moved_at: Duration::ZERO })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.oldest == self.next
    }

    /// Hands over the descriptors from `next` up to `end`. `word` is the last one's second.
    #[inline]
    pub fn send(&mut self, registers: &impl Registers, end: Place, word: u64) {
        self.ring.set_status(end.previous(), word | REPORT);
        (self.ends[self.next], self.next) = (end.previous(), end);
        fence(Ordering::Release);
        registers.write(TRANSMIT.tail.nth(Queue::default()), end.get());
    }

    pub fn has_finished(&self) -> bool {
        !self.is_empty() && self.ring.status(self.ends[self.oldest]) & DONE != 0
    }

    /// The first and the last descriptor of the oldest burst, if the card has finished it.
    #[inline]
    pub fn take_finished(&mut self) -> Result<Option<(Place, Place)>, LinkError> {
        let (first, last) = (self.oldest, self.ends[self.oldest]);
        match self.ring.status(last) {
            word if self.is_empty() || word & DONE == 0 => Ok(None),
            u64::MAX => Err(LinkError::Corrupt),
            _ => {
                fence(Ordering::Acquire);
                (self.oldest, self.moved) = (last.next(), true);
                Ok(Some((first, last)))
            }
        }
    }

    /// Fails if the card has hung. Without a link it may rightly send nothing.
    pub fn check(&mut self, now: Duration, link_is_up: bool) -> Result<(), LinkError> {
        if core::mem::take(&mut self.moved) || self.is_empty() || self.has_finished() || !link_is_up
        {
            self.moved_at = now;
        }
        if now.saturating_sub(self.moved_at) > PATIENCE {
            Err(LinkError::TimedOut("send"))
        } else {
            Ok(())
        }
    }
}

pub struct Sender {
    pub bursts: Bursts,
    /// Each frame, at its last descriptor.
    held: Box<[Option<Packet>; RING]>,
    /// The context descriptor in force.
    context: [u64; 2],
    /// Frames that asked for what the card cannot do.
    pub refused: u64,
}

impl Sender {
    pub fn new(memory: &mut DmaMemory) -> Option<Self> {
        let held = Box::new([const { None }; _]);
        Some(Self { bursts: Bursts::new(memory)?, held, context: [0; 2], refused: 0 })
    }

    /// Returns the buffers that the card has read to their pools.
    #[inline]
    pub fn reclaim(&mut self) -> Result<(), LinkError> {
        while let Some((mut place, last)) = self.bursts.take_finished()? {
            loop {
                self.held[place] = None;
                if place == last {
                    break;
                }
                place = place.next();
            }
        }
        Ok(())
    }

    /// A frame that is not in `memory` is copied into a buffer of `pool`, which is.
    #[inline]
    pub fn transmit(
        &mut self,
        registers: &impl Registers,
        memory: &Mapping,
        pool: &Pool,
        batch: &mut Batch,
    ) {
        let (mut next, mut word) = (self.bursts.next, 0);
        let limit = self.bursts.oldest.previous();
        while limit.since(next) >= MOST_DESCRIPTORS
            && let Some(frame) = batch.front()
        {
            let offload = frame.offload();
            let plain = !matches!(offload.checksum, Checksum::Partial { .. })
                && offload.segmentation.is_none();
            if plain && (MIN_LEN..=MAX_LEN).contains(&frame.len()) && memory.holds(frame) {
                word = whole(frame.len());
                self.bursts.ring.write(next, memory.bus_address(frame.as_ptr()), word);
                self.held[next] = batch.pop();
                next = next.next();
                continue;
            }
            let Some(frame) = pop_within_reach(batch, memory, pool) else { break };
            match self.describe(frame, memory, next) {
                Some(written) => (next, word) = written,
                None => self.refused = self.refused.wrapping_add(1),
            }
        }
        if next != self.bursts.next {
            self.bursts.send(registers, next, word);
        }
    }

    /// Writes any frame's descriptors from `next` on. Returns the place after them, and
    /// the last one's second word.
    #[inline(never)]
    fn describe(
        &mut self,
        mut frame: Packet,
        memory: &Mapping,
        mut next: Place,
    ) -> Option<(Place, u64)> {
        let (offload, ring, mut word) = (*frame.offload(), &mut self.bursts.ring, 0);
        let work = offload::prepare(&mut frame, offload)?;
        if let Some(context) = work.context.filter(|&context| context != self.context) {
            ring.write(next, context[0], context[1]);
            (self.context, next) = (context, next.next());
        }
        for piece in frame.chunks(PIECE_LEN) {
            word = work.command | piece.len() as u64;
            ring.write(next, memory.bus_address(piece.as_ptr()), word);
            next = next.next();
        }
        ring.set_status(next.previous(), word | END_OF_PACKET);
        self.held[next.previous()] = Some(frame);
        Some((next, word | END_OF_PACKET))
    }
}

/// `None` leaves the frame in the batch until a buffer is free.
#[inline]
fn pop_within_reach(batch: &mut Batch, memory: &Mapping, pool: &Pool) -> Option<Packet> {
    let frame = batch.front()?;
    if memory.holds(frame) {
        return batch.pop();
    }
    let copy = copy(frame, pool)?;
    batch.pop().map(|_| copy)
}

/// Headers can make a packet longer than any frame. Its empty copy is then refused.
#[inline(never)]
fn copy(frame: &Packet, pool: &Pool) -> Option<Packet> {
    let mut copy = pool.take(if frame.len() > MAX_FRAME { 0 } else { frame.len() })?;
    if copy.len() == frame.len() {
        copy.copy_from_slice(frame);
    }
    *copy.offload_mut() = *frame.offload();
    Some(copy)
}

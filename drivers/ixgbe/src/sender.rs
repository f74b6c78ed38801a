//! Sends pool buffers, and holds each until the card has read it.

use alloc::boxed::Box;

use pinnace_dma::{Batch, Checksum, DmaMemory, LinkError, MAX_FRAME, Mapping, Packet, Pool};

use crate::{
    Registers,
    offload::{self, Shape},
    queues::{Place, RING},
    transmit::{self, Bursts, END_OF_PACKET, MAX_LEN, MIN_LEN},
};

/// One descriptor takes 15.5 KiB at most.
const PIECE_LEN: usize = 15 << 10;
/// A context, and the pieces of the longest frame.
const MOST_DESCRIPTORS: usize = 1 + MAX_FRAME.div_ceil(PIECE_LEN);

pub struct Sender {
    pub bursts: Bursts,
    /// The frames that the card may be reading, oldest first.
    held: Batch,
    /// At the last descriptor of each burst, how many frames it has.
    counts: Box<[usize; RING]>,
    context: Context,
    /// Frames that asked for what the card cannot do.
    pub refused: u64,
}

/// The context descriptor in force, and the frames that are known to suit it.
#[derive(Default)]
struct Context {
    descriptor: [u64; 2],
    shape: Option<Shape>,
}

/// The burst that is being written.
#[derive(Clone, Copy)]
struct Cursor {
    next: Place,
    /// The second word of the descriptor before `next`.
    word: u64,
}

impl Sender {
    pub fn new(memory: &mut DmaMemory) -> Option<Self> {
        let (held, counts) = (Batch::new(RING), Box::new([0; _]));
        Some(Self {
            bursts: Bursts::new(memory)?,
            held,
            counts,
            context: Context::default(),
            refused: 0,
        })
    }

    /// Returns the buffers that the card has read to their pools.
    #[inline]
    pub fn reclaim(&mut self) -> Result<(), LinkError> {
        while let Some(last) = self.bursts.take_finished()? {
            self.held.discard(self.counts[last]);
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
        let (mut cursor, room) = (Cursor { next: self.bursts.next, word: 0 }, self.held.room());
        loop {
            cursor = self.write_usual(memory, batch, cursor);
            if self.bursts.limit().since(cursor.next) < MOST_DESCRIPTORS {
                break;
            }
            let Some(frame) = pop_within_reach(batch, memory, pool) else { break };
            match self.write_any(frame, memory, cursor.next) {
                Some(after) => cursor = after,
                None => self.refused = self.refused.wrapping_add(1),
            }
        }
        if cursor.next != self.bursts.next {
            self.counts[cursor.next.previous()] = room.wrapping_sub(self.held.room());
            self.bursts.send(registers, cursor.next, cursor.word);
        }
    }

    /// Takes frames for as long as each needs one descriptor and no new context.
    #[inline(never)]
    fn write_usual(&mut self, memory: &Mapping, batch: &mut Batch, mut cursor: Cursor) -> Cursor {
        let (limit, ring, shape) = (self.bursts.limit(), &mut self.bursts.ring, self.context.shape);
        batch.move_while(&mut self.held, |frame, offload| {
            let fits = (MIN_LEN..=MAX_LEN).contains(&frame.len()) && offload.segmentation.is_none();
            if !(fits && memory.holds(frame) && cursor.next != limit) {
                return false;
            }
            cursor.word = match offload.checksum {
                Checksum::Unverified | Checksum::Verified => transmit::whole(frame.len()),
                Checksum::Partial { start, offset }
                    if shape.is_some_and(|it| it.suits(frame, start, offset)) =>
                {
                    transmit::whole(frame.len()) | offload::SUM_TRANSPORT
                }
                Checksum::Partial { .. } => return false,
            };
            ring.write(cursor.next, memory.bus_address(frame.as_ptr()), cursor.word);
            cursor.next = cursor.next.next();
            true
        });
        cursor
    }

    /// `None` if the card cannot send it.
    #[inline(never)]
    fn write_any(
        &mut self,
        mut frame: Packet,
        memory: &Mapping,
        mut next: Place,
    ) -> Option<Cursor> {
        let (offload, ring) = (*frame.offload(), &mut self.bursts.ring);
        let (work, mut word) = (offload::prepare(&mut frame, offload)?, 0);
        if let Some(descriptor) = work.context {
            if descriptor != self.context.descriptor {
                ring.write(next, descriptor[0], descriptor[1]);
                next = next.next();
            }
            self.context = Context { descriptor, shape: work.shape };
        }
        for piece in frame.chunks(PIECE_LEN) {
            word = work.command | piece.len() as u64;
            ring.write(next, memory.bus_address(piece.as_ptr()), word);
            next = next.next();
        }
        ring.set_status(next.previous(), word | END_OF_PACKET);
        // There is a place for each descriptor.
        self.held.push(frame);
        Some(Cursor { next, word: word | END_OF_PACKET })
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

//! Sends pool buffers, and holds each until the NIC has read it.

use alloc::boxed::Box;

use pinnace_dma::{Batch, Checksum, DmaMemory, LinkError, MAX_FRAME, Mapping, Packet, Pool};
use pinnace_intel::offload::{self, END_OF_PACKET, MAX_LEN, MIN_LEN};

use crate::{
    Registers,
    header_layout::HeaderLayout,
    queues::{RING_LEN, RingIndex},
    registers::Queue,
    tx_ring::{self, BURST, TxRing},
};

/// One descriptor takes 15.5 KiB at most.
const PIECE_LEN: usize = 15 << 10;
/// The descriptors of the longest frame: a context, and one for each piece.
const MOST_DESCRIPTORS: usize = 1 + MAX_FRAME.div_ceil(PIECE_LEN);
const _: () = assert!(BURST + MOST_DESCRIPTORS <= 40);

pub struct TxQueue {
    pub tx_ring: TxRing,
    /// The frames that the NIC may be reading, oldest first.
    held: Batch,
    /// Indexed by the last descriptor of a burst: the number of frames in the burst.
    counts: Box<[usize; RING_LEN]>,
    context: Context,
    /// Frames that asked for what the NIC cannot do.
    pub refused: u64,
    /// Frames that were in the queue when the NIC was reset.
    pub lost: u64,
}

/// The current context descriptor, and the frames that are known to match it.
#[derive(Default)]
struct Context {
    descriptor: [u64; 2],
    layout: HeaderLayout,
}

/// The burst that is being written.
#[derive(Clone, Copy)]
struct Cursor {
    next: RingIndex,
    /// The second word of the descriptor before `next`.
    word: u64,
}

impl TxQueue {
    pub fn new(queue: Queue, memory: &mut DmaMemory) -> Option<Self> {
        let (held, counts) = (Batch::new(RING_LEN), Box::new([0; _]));
        Some(Self {
            tx_ring: TxRing::new(queue, memory)?,
            held,
            counts,
            context: Context::default(),
            refused: 0,
            lost: 0,
        })
    }

    pub fn counters(&self, report: &mut dyn FnMut(&'static str, u64)) {
        report("card_dropped_bad_frame", self.refused);
        report("card_dropped_stalled", self.lost);
    }

    /// Returns the buffers that the NIC has read to their pools.
    #[inline]
    pub fn reclaim(&mut self) -> Result<(), LinkError> {
        while let Some(last) = self.tx_ring.take_finished()? {
            self.held.discard(self.counts[last]);
        }
        Ok(())
    }

    /// Queues frames from `batch`. One that is not in `memory` is first copied into a buffer of
    /// `pool`, which is.
    #[inline]
    pub fn transmit(
        &mut self,
        registers: &impl Registers,
        memory: &Mapping,
        pool: &Pool,
        batch: &mut Batch,
    ) {
        let first = self.tx_ring.next;
        while !batch.is_empty() && self.write_burst(memory, pool, batch) {}
        if self.tx_ring.next != first {
            self.tx_ring.publish(registers);
        }
    }

    /// Drops and counts the frames of a NIC that has been reset.
    pub fn clear(&mut self) {
        self.lost += (RING_LEN - self.held.room()) as u64;
        self.held.discard(RING_LEN);
        self.tx_ring.clear();
        self.context = Context::default();
    }

    /// Writes the descriptors of one burst. False if it wrote none.
    #[inline]
    fn write_burst(&mut self, memory: &Mapping, pool: &Pool, batch: &mut Batch) -> bool {
        let (first, limit, room) = (self.tx_ring.next, self.tx_ring.limit(), self.held.room());
        let mut cursor = Cursor { next: first, word: 0 };
        while let most @ 1.. =
            BURST.saturating_sub(cursor.next.since(first)).min(limit.since(cursor.next))
            && let Some(frame) = batch.front()
        {
            let (before, layout) = (cursor.next, self.context.layout);
            cursor = match frame.offload().checksum {
                Checksum::Partial { .. } => self.write_run::<{ offload::SUM_TRANSPORT }>(
                    memory,
                    batch,
                    cursor,
                    most,
                    move |frame, checksum| layout.matches_frame(frame, checksum),
                ),
                _ => self.write_run::<0>(memory, batch, cursor, most, |frame, checksum| {
                    !matches!(checksum, Checksum::Partial { .. })
                        && (MIN_LEN..=MAX_LEN).contains(&frame.len())
                }),
            };
            if cursor.next != before {
                continue;
            } else if limit.since(cursor.next) < MOST_DESCRIPTORS {
                break;
            }
            let Some(frame) = pool.pop_into(batch, memory) else { break };
            match self.write_any(frame, memory, cursor.next) {
                Some(after) => cursor = after,
                None => self.refused = self.refused.wrapping_add(1),
            }
        }
        if cursor.next != first {
            self.counts[cursor.next.previous()] = room.wrapping_sub(self.held.room());
            self.tx_ring.close(cursor.next, cursor.word);
        }
        cursor.next != first
    }

    /// The fast path: takes up to `most` frames while each `is_simple`, which means that it needs
    /// one descriptor with these `FLAGS` and no new context.
    #[inline(never)]
    fn write_run<const FLAGS: u64>(
        &mut self,
        memory: &Mapping,
        batch: &mut Batch,
        mut cursor: Cursor,
        most: usize,
        is_simple: impl Fn(&[u8], &Checksum) -> bool,
    ) -> Cursor {
        let ring = &mut self.tx_ring.descriptors;
        batch.move_while(&mut self.held, most, |frame, offload| {
            let taken = is_simple(frame, &offload.checksum)
                && offload.segmentation.is_none()
                && memory.holds(frame);
            if taken {
                cursor.word = tx_ring::whole(frame.len()) | FLAGS;
                ring.write(cursor.next, memory.bus_address(frame.as_ptr()), cursor.word);
                cursor.next = cursor.next.next();
            }
            taken
        });
        cursor
    }

    /// The slow path: writes the descriptors of any frame. `None` if the NIC cannot send it.
    #[inline(never)]
    fn write_any(
        &mut self,
        mut frame: Packet,
        memory: &Mapping,
        mut next: RingIndex,
    ) -> Option<Cursor> {
        let (offload, ring) = (*frame.offload(), &mut self.tx_ring.descriptors);
        let work = offload::prepare(&mut frame, offload)?;
        let (plan, mut word) = (work.advanced(), 0);
        if let Some(descriptor) = plan.context {
            if descriptor != self.context.descriptor {
                ring.write(next, descriptor[0], descriptor[1]);
                next = next.next();
            }
            let layout = HeaderLayout::of(&frame, offload, &work).unwrap_or_default();
            self.context = Context { descriptor, layout };
        }
        for piece in frame.chunks(PIECE_LEN) {
            word = plan.command | piece.len() as u64;
            ring.write(next, memory.bus_address(piece.as_ptr()), word);
            next = next.next();
        }
        ring.set_status(next.previous(), word | END_OF_PACKET);
        // `held` has room for as many frames as the ring has descriptors.
        self.held.push(frame);
        Some(Cursor { next, word: word | END_OF_PACKET })
    }
}

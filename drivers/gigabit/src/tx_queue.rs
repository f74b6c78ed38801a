//! The transmit ring. It sends pool buffers, and holds each until the NIC has read it.

use alloc::boxed::Box;
use core::sync::atomic::{Ordering, fence};

use pinnace_dma::{
    Batch, Descriptors, DmaMemory, LinkError, MAX_FRAME, Mapping, Packet, Pool, Segmenter,
};
use pinnace_intel::{
    Registers,
    offload::{self, DONE, END_OF_PACKET, REPORT},
};

use crate::{
    family::Family,
    registers::{RING_LEN, RingIndex, TRANSMIT},
};

/// The most that one descriptor takes on every family. No piece crosses a multiple of this either,
/// since QEMU drops a frame whose piece spans two pages behind an IOMMU.
const PIECE_LEN: usize = 4096;
/// The descriptors of the longest frame: a context, and one for each piece.
const MOST_DESCRIPTORS: usize = 2 + MAX_FRAME.div_ceil(PIECE_LEN);

pub struct TxQueue {
    family: Family,
    descriptors: Descriptors<RING_LEN>,
    /// The next descriptor to be written.
    next: RingIndex,
    /// The first descriptor that the NIC may not have read.
    oldest: RingIndex,
    /// Indexed by the first descriptor of a frame: the frame's last descriptor.
    ends: Box<[RingIndex; RING_LEN]>,
    /// The frames that the NIC may be reading, oldest first.
    held: Batch,
    /// The NIC's current context descriptor.
    context: [u64; 2],
    segmenter: Segmenter,
    /// Whether the link runs at 1 Gbit/s.
    pub is_gigabit: bool,
    /// Whether the NIC has finished a frame since this was last cleared.
    pub has_progressed: bool,
    /// Frames that asked for what the NIC cannot do.
    pub refused: u64,
    /// Frames that were in the ring when the NIC was reset.
    pub lost: u64,
}

impl TxQueue {
    pub fn new(family: Family, memory: &mut DmaMemory) -> Option<Self> {
        Some(Self {
            family,
            descriptors: memory.take_descriptors()?,
            next: RingIndex::default(),
            oldest: RingIndex::default(),
            ends: Box::new([RingIndex::default(); _]),
            held: Batch::new(RING_LEN),
            context: [0; 2],
            segmenter: Segmenter::default(),
            is_gigabit: false,
            has_progressed: true,
            refused: 0,
            lost: 0,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.oldest == self.next
    }

    /// Whether [`reclaim`](Self::reclaim) would free a buffer.
    pub fn has_finished(&self) -> bool {
        !self.is_empty() && self.descriptors.status(self.ends[self.oldest]) & DONE != 0
    }

    /// Drops and counts the frames of a NIC that has been reset, and returns the ring's bus address.
    pub fn clear(&mut self) -> u64 {
        self.lost += (RING_LEN - self.held.room()) as u64;
        self.held.discard(RING_LEN);
        (self.next, self.oldest, self.context) = Default::default();
        self.descriptors.bus_address()
    }

    /// Returns the buffers that the NIC has read to their pools.
    pub fn reclaim(&mut self) -> Result<(), LinkError> {
        while self.has_finished() {
            let last = self.ends[self.oldest];
            if self.descriptors.status(last) == u64::MAX {
                return Err(LinkError::Corrupt);
            }
            fence(Ordering::Acquire);
            (self.oldest, self.has_progressed) = (last.next(), true);
            self.held.discard(1);
        }
        Ok(())
    }

    /// Queues frames from `batch`. One that is not in `memory`, or that the NIC cannot segment, is
    /// first copied into buffers of `pool`, which is.
    pub fn transmit(
        &mut self,
        registers: &impl Registers,
        memory: &Mapping,
        pool: &Pool,
        batch: &mut Batch,
    ) {
        let first = self.next;
        while self.oldest.previous().since(self.next) >= MOST_DESCRIPTORS
            && let Some(front) = batch.front()
        {
            let needs_software = front.offload().segmentation.is_some_and(|request| {
                self.segmenter.is_busy() || !self.family.segments(request.ipv6, self.is_gigabit)
            });
            let frame = if needs_software {
                self.segmenter.next(batch, pool)
            } else {
                pool.pop_into(batch, memory)
            };
            let Some(frame) = frame else { break };
            if self.write(frame, memory).is_none() {
                self.refused += 1;
            }
        }
        if self.next != first {
            fence(Ordering::Release);
            registers.write(TRANSMIT.tail, self.next.get());
        }
    }

    /// Writes the descriptors of a frame. `None` if the NIC cannot send it.
    fn write(&mut self, mut frame: Packet, memory: &Mapping) -> Option<()> {
        let (request, first) = (*frame.offload(), self.next);
        let work = offload::prepare(&mut frame, request)?;
        let plan = if self.family.is_igb() { work.advanced() } else { work.older()? };
        // A context for segmentation holds state of its frame, so it is never reused.
        if let Some(context) =
            plan.context.filter(|&it| it != self.context || request.segmentation.is_some())
        {
            self.descriptors.write(self.next, context[0], context[1]);
            (self.next, self.context) = (self.next.next(), context);
        }
        let mut rest = &frame[..];
        while let Some(piece) =
            rest.split_off(..rest.len().min(PIECE_LEN - rest.as_ptr().addr() % PIECE_LEN))
            && !piece.is_empty()
        {
            let end = if rest.is_empty() { END_OF_PACKET | REPORT } else { 0 };
            let address = memory.bus_address(piece.as_ptr());
            self.descriptors.write(self.next, address, plan.command | piece.len() as u64 | end);
            self.next = self.next.next();
        }
        self.ends[first] = self.next.previous();
        // `held` has room for as many frames as the ring has descriptors.
        self.held.push(frame);
        Some(())
    }
}

//! A receive ring of pool buffers (7.1.6).

use alloc::{boxed::Box, vec::Vec};
use core::{
    mem,
    sync::atomic::{Ordering, fence},
};

use pinnace_dma::{BUFFER_LEN, Batch, Buffer, Descriptors, DmaMemory, LinkError, Mapping, Pool};

use crate::{
    Registers,
    queues::{RING_LEN, RingIndex},
    registers::{Queue, RECEIVE, Register},
    tx_ring::MIN_LEN,
};

/// Bits of the second word of a descriptor that the card has written back.
const DONE: u64 = 1;
const END_OF_PACKET: u64 = 1 << 1;
const TRANSPORT_CHECKED: u64 = 1 << 5;
const TRANSPORT_ERROR: u64 = 1 << 30;
const LEN_SHIFT: u32 = 32;

/// What the card wrote about a frame, read once.
#[derive(Clone, Copy)]
pub struct RxStatus(u64);

impl RxStatus {
    /// `None` while the card has the descriptor.
    #[inline]
    pub fn read(ring: &Descriptors<RING_LEN>, index: RingIndex) -> Option<Self> {
        let word = ring.status(index);
        // The frame is looked at only after this.
        fence(Ordering::Acquire);
        (word & DONE != 0).then_some(Self(word))
    }

    /// `None` if it is nonsense. Every frame fits one buffer, since jumbo frames are off.
    #[inline]
    pub fn len(self) -> Option<usize> {
        let len = (self.0 >> LEN_SHIFT & 0xffff) as usize;
        (self.0 & END_OF_PACKET != 0 && (MIN_LEN..=BUFFER_LEN).contains(&len)).then_some(len)
    }

    /// The card takes UDP without a checksum for an error, so software judges those.
    #[inline]
    fn is_verified(self) -> bool {
        self.0 & (TRANSPORT_CHECKED | TRANSPORT_ERROR) == TRANSPORT_CHECKED
    }
}

pub struct RxQueue {
    pub ring: Descriptors<RING_LEN>,
    /// The buffer of each descriptor.
    posted: Box<[Buffer; RING_LEN]>,
    next: RingIndex,
    tail: Register,
}

impl RxQueue {
    /// `pool` is in `memory`'s mapping.
    pub fn new(queue: Queue, memory: &mut DmaMemory, pool: &Pool) -> Option<Self> {
        let mut ring = memory.take_descriptors()?;
        let post = |index| {
            let buffer = pool.take_buffer()?;
            ring.write(index, memory.mapping().bus_address(buffer.as_ptr()), 0);
            Some(buffer)
        };
        let posted = RingIndex::all().map(post).collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self { ring, posted, next: RingIndex::default(), tail: RECEIVE.tail.nth(queue) })
    }

    pub fn has_frame(&self) -> bool {
        RxStatus::read(&self.ring, self.next).is_some()
    }

    /// Swaps each filled buffer for an empty one from `pool`.
    #[inline(never)]
    pub fn receive(
        &mut self,
        registers: &impl Registers,
        memory: &Mapping,
        pool: &Pool,
        batch: &mut Batch,
    ) -> Result<(), LinkError> {
        let (mut next, mut outcome) = (self.next, Ok(()));
        batch.fill(|| {
            let report = RxStatus::read(&self.ring, next)?;
            let Some(len) = report.len() else {
                outcome = Err(LinkError::Corrupt);
                return None;
            };
            let empty = pool.take_buffer()?;
            self.ring.write(next, memory.bus_address(empty.as_ptr()), 0);
            let filled = mem::replace(&mut self.posted[next], empty);
            next = next.next();
            Some(filled.into_packet(len, report.is_verified()))
        });
        if mem::replace(&mut self.next, next) != next {
            fence(Ordering::Release);
            // One descriptor stays with the driver, or a full ring would look empty.
            registers.write(self.tail, next.previous().get());
        }
        outcome
    }
}

//! A receive queue, and the status that the NIC writes back for each frame (7.1.6).

use core::{
    mem,
    sync::atomic::{Ordering, fence},
};

use pinnace_dma::{BUFFER_LEN, Batch, DmaMemory, LinkError, Pool, RxRing};
use pinnace_intel::offload::MIN_LEN;

use crate::{
    Registers,
    queues::{RING_LEN, RingIndex},
    registers::{Queue, RECEIVE, Register},
};

/// Bits of the second word of a descriptor that the NIC has written back.
pub const DONE: u64 = 1;
const END_OF_PACKET: u64 = 1 << 1;
const TRANSPORT_CHECKED: u64 = 1 << 5;
const TRANSPORT_ERROR: u64 = 1 << 30;
const LEN_SHIFT: u32 = 32;

/// The frame's length, from its descriptor's status. `None` if the status is impossible:
/// every frame fits one buffer, since jumbo frames are off.
#[inline]
pub fn frame_len(status: u64) -> Option<usize> {
    let len = (status >> LEN_SHIFT & 0xffff) as usize;
    (status & END_OF_PACKET != 0 && (MIN_LEN..=BUFFER_LEN).contains(&len)).then_some(len)
}

/// The NIC reports UDP without a checksum as an error, so its errors are left to software.
#[inline]
fn is_checksum_verified(status: u64) -> bool {
    status & (TRANSPORT_CHECKED | TRANSPORT_ERROR) == TRANSPORT_CHECKED
}

pub struct RxQueue {
    pub ring: RxRing<RING_LEN, DONE>,
    /// The next descriptor that the NIC will fill.
    next: RingIndex,
    tail: Register,
}

impl RxQueue {
    /// `pool` must be in `memory`'s mapping. `None` if either has too little left.
    pub fn new(queue: Queue, memory: &mut DmaMemory, pool: &Pool) -> Option<Self> {
        let ring = RxRing::new(memory, pool)?;
        Some(Self { ring, next: RingIndex::default(), tail: RECEIVE.tail.nth(queue) })
    }

    /// Empties the queue of a NIC that has been reset.
    pub fn clear(&mut self) {
        self.ring.repost();
        self.next = RingIndex::default();
    }

    pub fn has_frame(&self) -> bool {
        self.ring.is_filled(self.next)
    }

    /// Moves filled buffers to `batch`, and replaces each with an empty one from `pool`.
    #[inline(never)]
    pub fn receive(
        &mut self,
        registers: &impl Registers,
        pool: &Pool,
        batch: &mut Batch,
    ) -> Result<(), LinkError> {
        let (mut next, mut outcome) = (self.next, Ok(()));
        batch.fill(|| {
            let filled = self.ring.poll(next)?;
            let status = filled.status;
            let Some(len) = frame_len(status) else {
                outcome = Err(LinkError::Corrupt);
                return None;
            };
            let packet = filled.take(pool, len, is_checksum_verified(status))?;
            next = next.next();
            Some(packet)
        });
        if mem::replace(&mut self.next, next) != next {
            fence(Ordering::Release);
            // One descriptor stays with the driver, or a full ring would look empty.
            registers.write(self.tail, next.previous().get());
        }
        outcome
    }
}

//! The receive ring, and the status that the NIC writes back for each frame.

use core::sync::atomic::{Ordering, fence};

use pinnace_dma::{BUFFER_LEN, Batch, DmaMemory, LinkError, Pool, RxRing};
use pinnace_intel::Registers;

use crate::registers::{RECEIVE, RING_LEN, RingIndex};

/// The "done" bit of a legacy descriptor, and of an advanced one. Each is the first of its status bits.
const LEGACY: u64 = 1 << 32;
const ADVANCED: u64 = 1;

/// Status bits, counted from the "done" bit.
const END_OF_PACKET: u64 = 1 << 1;
const CHECKSUM_IGNORED: u64 = 1 << 2;
const TRANSPORT_CHECKED: u64 = 1 << 5;
const LEGACY_ERRORS: u64 = 0xff << 8;
const ADVANCED_ERRORS: u64 = 7 << 29;

enum Ring {
    Legacy(RxRing<RING_LEN, LEGACY>),
    Advanced(RxRing<RING_LEN, ADVANCED>),
}

pub struct RxQueue {
    ring: Ring,
    cursor: Cursor,
}

#[derive(Default)]
struct Cursor {
    /// The next descriptor that the NIC will fill.
    next: RingIndex,
    /// Whether that descriptor continues a frame which did not fit one buffer.
    is_inside_frame: bool,
}

impl RxQueue {
    /// `pool` must be in `memory`'s mapping. `None` if either has too little left.
    pub fn new(is_advanced: bool, memory: &mut DmaMemory, pool: &Pool) -> Option<Self> {
        let ring = match is_advanced {
            true => Ring::Advanced(RxRing::new(memory, pool)?),
            false => Ring::Legacy(RxRing::new(memory, pool)?),
        };
        Some(Self { ring, cursor: Cursor::default() })
    }

    /// Empties the queue of a NIC that has been reset, and returns the ring's bus address.
    pub fn clear(&mut self) -> u64 {
        self.cursor = Cursor::default();
        match &mut self.ring {
            Ring::Legacy(ring) => ring.repost(),
            Ring::Advanced(ring) => ring.repost(),
        }
        match &self.ring {
            Ring::Legacy(ring) => ring.bus_address(),
            Ring::Advanced(ring) => ring.bus_address(),
        }
    }

    pub fn has_frame(&self) -> bool {
        match &self.ring {
            Ring::Legacy(ring) => ring.is_filled(self.cursor.next),
            Ring::Advanced(ring) => ring.is_filled(self.cursor.next),
        }
    }

    /// Moves filled buffers to `batch`, and replaces each with an empty one from `pool`.
    pub fn receive(
        &mut self,
        registers: &impl Registers,
        pool: &Pool,
        batch: &mut Batch,
    ) -> Result<(), LinkError> {
        let first = self.cursor.next;
        let outcome = match &mut self.ring {
            Ring::Legacy(ring) => self.cursor.take_frames(ring, pool, batch),
            Ring::Advanced(ring) => self.cursor.take_frames(ring, pool, batch),
        };
        if self.cursor.next != first {
            fence(Ordering::Release);
            // One descriptor stays with the driver, or a full ring would look empty.
            registers.write(RECEIVE.tail, self.cursor.next.previous().get());
        }
        outcome
    }
}

impl Cursor {
    fn take_frames<const DONE: u64>(
        &mut self,
        ring: &mut RxRing<RING_LEN, DONE>,
        pool: &Pool,
        batch: &mut Batch,
    ) -> Result<(), LinkError> {
        while batch.room() > 0
            && let Some(filled) = ring.poll(self.next)
        {
            let (status, len, doubts) = match DONE {
                LEGACY => (filled.status >> 32, filled.status, LEGACY_ERRORS | CHECKSUM_IGNORED),
                _ => (filled.status, filled.status >> 32, ADVANCED_ERRORS),
            };
            let len = Some((len & 0xffff) as usize).filter(|&len| len <= BUFFER_LEN);
            let (len, ends) = (len.ok_or(LinkError::Corrupt)?, status & END_OF_PACKET != 0);
            // An emulated NIC may pass a jumbo frame although those are off. Its pieces become empty
            // frames, which their receiver counts as malformed.
            let len = if ends && !self.is_inside_frame { len } else { 0 };
            let is_verified = status & (TRANSPORT_CHECKED | doubts) == TRANSPORT_CHECKED;
            let Some(packet) = filled.take(pool, len, is_verified) else { break };
            batch.push(packet);
            *self = Self { next: self.next.next(), is_inside_frame: !ends };
        }
        Ok(())
    }
}

//! A transmit ring's descriptors, and which of them the NIC has read (7.2.3).

use alloc::boxed::Box;
use core::{
    sync::atomic::{Ordering, fence},
    time::Duration,
};

use pinnace_dma::{Descriptors, DmaMemory, LinkError};
use pinnace_intel::{
    Watchdog,
    offload::{DONE, END_OF_PACKET, PAYLOAD_LEN_SHIFT, REPORT, advanced_command},
};

use crate::{
    Registers,
    queues::{RING_LEN, RingIndex},
    registers::{Queue, Register, TRANSMIT},
};

/// A burst ends once it has this many descriptors. The NIC can hang if 40 pass without a report.
pub const BURST: usize = 32;
/// A NIC that sends nothing for this long while its link is up is reset.
const STALL_TIMEOUT: Duration = Duration::from_millis(500);

/// The second word for a frame in one descriptor, with no offload.
#[inline]
pub fn whole(len: usize) -> u64 {
    // The word holds the length twice, which one multiplication puts in.
    (len as u64).wrapping_mul(1 << PAYLOAD_LEN_SHIFT | 1) | advanced_command(0) | END_OF_PACKET
}

/// The descriptors of a transmit ring. The NIC reports once for each burst of them.
pub struct TxRing {
    pub descriptors: Descriptors<RING_LEN>,
    /// The next descriptor to be written.
    pub next: RingIndex,
    /// The first descriptor that the NIC may not have read.
    oldest: RingIndex,
    /// Indexed by the first descriptor of a burst: the burst's last descriptor.
    ends: Box<[RingIndex; RING_LEN]>,
    /// Whether a burst has finished since the last check for a stall.
    progressed: bool,
    watchdog: Watchdog,
    tail: Register,
}

impl TxRing {
    pub fn new(queue: Queue, memory: &mut DmaMemory) -> Option<Self> {
        let (ring, first) = (memory.take_descriptors()?, RingIndex::default());
        let ends = Box::new([first; _]);
        Some(Self {
            descriptors: ring,
            next: first,
            oldest: first,
            ends,
            progressed: true,
            watchdog: Watchdog::new(STALL_TIMEOUT),
            tail: TRANSMIT.tail.nth(queue),
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.oldest == self.next
    }

    /// The descriptor that must stay unwritten, or a full ring would look empty.
    #[inline]
    pub fn limit(&self) -> RingIndex {
        self.oldest.previous()
    }

    /// Makes the descriptors from `next` up to `end` a burst. `word` is the second word of the
    /// last.
    #[inline]
    pub fn close(&mut self, end: RingIndex, word: u64) {
        self.descriptors.set_status(end.previous(), word | REPORT);
        (self.ends[self.next], self.next) = (end.previous(), end);
    }

    /// Hands every burst to the NIC.
    #[inline]
    pub fn publish(&self, registers: &impl Registers) {
        fence(Ordering::Release);
        registers.write(self.tail, self.next.get());
    }

    pub fn has_finished(&self) -> bool {
        !self.is_empty() && self.descriptors.status(self.ends[self.oldest]) & DONE != 0
    }

    /// The last descriptor of the oldest burst, if the NIC has finished it.
    #[inline]
    pub fn take_finished(&mut self) -> Result<Option<RingIndex>, LinkError> {
        let last = self.ends[self.oldest];
        match self.descriptors.status(last) {
            word if self.is_empty() || word & DONE == 0 => Ok(None),
            u64::MAX => Err(LinkError::Corrupt),
            _ => {
                fence(Ordering::Acquire);
                (self.oldest, self.progressed) = (last.next(), true);
                Ok(Some(last))
            }
        }
    }

    /// Whether the NIC must be reset to make it send again.
    pub fn needs_reset(&mut self, link_is_up: bool, now: Duration) -> Result<bool, LinkError> {
        let has_progressed = core::mem::take(&mut self.progressed) || self.has_finished();
        self.watchdog.needs_reset(has_progressed, self.is_empty(), link_is_up, now)
    }

    /// Empties the ring of a NIC that has been reset.
    pub fn clear(&mut self) {
        (self.next, self.oldest) = Default::default();
    }
}

//! A transmit ring's descriptors, and which of them the NIC has read (7.2.3).

use alloc::boxed::Box;
use core::{
    sync::atomic::{Ordering, fence},
    time::Duration,
};

use pinnace_dma::{Descriptors, DmaMemory, LinkError};

use crate::{
    Registers,
    hardware::Hardware,
    queues::{RING_LEN, RingIndex},
    registers::{Queue, TRANSMIT},
};

/// The NIC pads a frame, but not one shorter than this.
pub const MIN_LEN: usize = 17;
/// The longest frame, with a VLAN tag and without the CRC.
pub const MAX_LEN: usize = 1518;
/// A burst ends once it has this many descriptors. The NIC can hang if 40 pass without a report.
pub const BURST: usize = 32;
/// A queue that sends nothing for this long while the link is up is restarted. Losing the link can
/// leave a queue stalled.
const STALL_TIMEOUT: Duration = Duration::from_millis(500);
/// After this many restarts in a row the NIC counts as hung.
const MAX_RESTARTS: u8 = 10;

/// Fields of the second word of a data descriptor.
const DATA: u64 = 3 << 20;
pub const END_OF_PACKET: u64 = 1 << 24;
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
    // The word holds the length twice, which one multiplication puts in.
    (len as u64).wrapping_mul(1 << PAYLOAD_LEN_SHIFT | 1) | command(0) | END_OF_PACKET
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
    progressed_at: Duration,
    /// The number of restarts since a burst last finished.
    restarts: u8,
}

impl TxRing {
    pub fn new(memory: &mut DmaMemory) -> Option<Self> {
        let (ring, first) = (memory.take_descriptors()?, RingIndex::default());
        let ends = Box::new([first; _]);
        Some(Self {
            descriptors: ring,
            next: first,
            oldest: first,
            ends,
            progressed: true,
            progressed_at: Duration::ZERO,
            restarts: 0,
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
        registers.write(TRANSMIT.tail.nth(Queue::default()), self.next.get());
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

    /// Restarts the queue if it has stalled, and then returns true: the ring is empty, and
    /// its frames are lost. Without a link the NIC may rightly send nothing.
    pub fn restart_if_stalled<R: Registers>(
        &mut self,
        hardware: &Hardware<R>,
        link_is_up: bool,
    ) -> Result<bool, LinkError> {
        let (now, progressed) =
            (hardware.now(), core::mem::take(&mut self.progressed) || self.has_finished());
        if progressed {
            self.restarts = 0;
        }
        if progressed || self.is_empty() || !link_is_up {
            self.progressed_at = now;
        }
        if now.saturating_sub(self.progressed_at) < STALL_TIMEOUT {
            return Ok(false);
        } else if self.restarts == MAX_RESTARTS {
            return Err(LinkError::TimedOut("send"));
        }
        hardware.restart_transmitting(self.descriptors.bus_address())?;
        (self.next, self.oldest) = Default::default();
        (self.restarts, self.progressed_at) = (self.restarts + 1, now);
        Ok(true)
    }
}

//! A transmit ring's descriptors, and which of them the card has read (7.2.3).

use alloc::boxed::Box;
use core::{
    sync::atomic::{Ordering, fence},
    time::Duration,
};

use pinnace_dma::{Descriptors, DmaMemory, LinkError};

use crate::{
    Registers,
    queues::{Place, RING},
    registers::{Queue, TRANSMIT},
};

/// The card pads a frame, but not one shorter than this.
pub const MIN_LEN: usize = 17;
/// With a VLAN tag, and without the CRC.
pub const MAX_LEN: usize = 1518;
/// A card that sends nothing for this long while its link is up has hung.
const PATIENCE: Duration = Duration::from_secs(10);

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

    /// The place that must stay unwritten, or a full ring would look empty.
    #[inline]
    pub fn limit(&self) -> Place {
        self.oldest.previous()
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

    /// The last descriptor of the oldest burst, if the card has finished it.
    #[inline]
    pub fn take_finished(&mut self) -> Result<Option<Place>, LinkError> {
        let last = self.ends[self.oldest];
        match self.ring.status(last) {
            word if self.is_empty() || word & DONE == 0 => Ok(None),
            u64::MAX => Err(LinkError::Corrupt),
            _ => {
                fence(Ordering::Acquire);
                (self.oldest, self.moved) = (last.next(), true);
                Ok(Some(last))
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

//! The transmit queue of one port, which also does in software the offloads that its link lacks.

use pinnace_dma::{
    Batch, Checksum, Link, LinkError, LinkInfo, Offload, Pool, Segmenter, ip_offset,
};
use pinnace_wire::complete_checksum;

use crate::{DropReason, Drops, coalesce::coalesce};

/// The queue's capacity. Replies and held fragments can make a batch of input grow.
const WAITING: usize = 256;
const READY: usize = 64;

/// The frames that wait for one link.
pub struct TxQueue {
    /// The frames ahead of `waiting`, which need no offload that the link lacks.
    ready: Batch,
    pub waiting: Batch,
    segmenter: Segmenter,
    /// The number of frames that the link has taken.
    pub sent: u64,
}

impl TxQueue {
    pub fn new() -> Self {
        Self {
            ready: Batch::new(READY),
            waiting: Batch::new(WAITING),
            segmenter: Segmenter::default(),
            sent: 0,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.waiting.is_empty()
    }

    /// Drops every queued frame, and returns their number.
    pub fn clear(&mut self) -> usize {
        let count = READY + WAITING - self.ready.room() - self.waiting.room();
        *self = Self { sent: self.sent, ..Self::new() };
        count
    }

    /// Joins the waiting TCP segments, for a link that can do segmentation.
    pub fn coalesce(&mut self, pool: &Pool) {
        let mut frames = core::mem::replace(&mut self.waiting, Batch::new(WAITING));
        coalesce(&mut frames, &mut self.waiting, pool);
    }

    /// Sends frames until the queue is empty or the link is full.
    pub fn flush(
        &mut self,
        link: &mut dyn Link,
        pool: &Pool,
        drops: &mut Drops,
    ) -> Result<(), LinkError> {
        let info = link.info();
        loop {
            self.prepare(&info, pool, drops);
            let room = self.ready.room();
            link.transmit(&mut self.ready)?;
            let sent = self.ready.room() - room;
            self.sent += sent as u64;
            if sent == 0 || !self.ready.is_empty() || self.waiting.is_empty() {
                return Ok(());
            }
        }
    }

    /// Moves frames from `waiting` to `ready`. It segments them and finishes their checksums if the
    /// link cannot, and drops those that exceed its MTU.
    fn prepare(&mut self, link: &LinkInfo, pool: &Pool, drops: &mut Drops) {
        let fits = |frame: &[u8], offload: &Offload| {
            let len = offload.segmentation.map_or(frame.len(), |segmentation| {
                usize::from(segmentation.header_len) + usize::from(segmentation.size.get())
            });
            len <= link.mtu.into() || len <= ip_offset(frame) + usize::from(link.mtu)
        };
        loop {
            self.waiting.move_while(&mut self.ready, READY, |frame, offload| {
                let finished =
                    link.checksum_offload || !matches!(offload.checksum, Checksum::Partial { .. });
                finished
                    && (link.segmentation_offload || offload.segmentation.is_none())
                    && fits(frame, offload)
            });
            let Some(front) = self.waiting.front().filter(|_| self.ready.room() > 0) else {
                return;
            };
            let frame = match (fits(front, front.offload()), front.offload().segmentation) {
                (false, _) => {
                    drops.count(DropReason::TooLong);
                    self.waiting.pop();
                    continue;
                }
                (true, None) => self.waiting.pop(),
                (true, Some(_)) => match self.segmenter.next(&mut self.waiting, pool) {
                    None => return,
                    segment => segment,
                },
            };
            if let Some(mut frame) = frame {
                if !link.checksum_offload {
                    complete_checksum(&mut frame);
                }
                self.ready.push(frame);
            }
        }
    }
}

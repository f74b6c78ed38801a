//! A channel as a network link: one frame in each record, its virtio header as the tag.

use pinnace_dma::{Batch, Link, LinkError, LinkInfo, MAX_FRAME, Offload, Pool};

use crate::{Channel, Corrupt, Doorbell};

/// One end of a channel that carries Ethernet frames.
pub struct RingLink<D> {
    channel: Channel<D>,
    info: LinkInfo,
}

impl<D> RingLink<D> {
    /// A link with the abilities of whatever is at the other end of `channel`.
    pub fn new(channel: Channel<D>, info: LinkInfo) -> Self {
        Self { channel, info }
    }
}

impl From<Corrupt> for LinkError {
    fn from(_: Corrupt) -> Self {
        Self::Corrupt
    }
}

impl<D: Doorbell> Link for RingLink<D> {
    fn info(&self) -> LinkInfo {
        self.info
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        while batch.room() > 0 {
            let frame = self.channel.receive_with(|record| {
                let len = record.payload.len();
                let Some(offload) =
                    Offload::from_virtio(record.tag, len).filter(|_| len <= MAX_FRAME)
                else {
                    return Some(Err(LinkError::Corrupt));
                };
                let mut frame = pool.take(len)?;
                record.payload.copy_to(&mut frame);
                *frame.offload_mut() = offload;
                Some(Ok(frame))
            })?;
            let Some(frame) = frame else { break };
            batch.push(frame?);
        }
        Ok(())
    }

    /// This also publishes the room that [`receive`](Self::receive) made, with one fence for both.
    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        while let Some(frame) = batch.front()
            && self.channel.send(frame.offload().to_virtio(), frame)?
        {
            batch.pop();
        }
        self.channel.flush();
        Ok(())
    }

    fn may_sleep(&mut self) -> bool {
        self.channel.may_sleep()
    }

    fn awake(&mut self) {
        self.channel.awake();
    }
}

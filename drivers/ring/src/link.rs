//! A channel as a network link: one frame in each record, its virtio header as the tag.

use pinnace_dma::{Batch, Link, LinkError, LinkInfo, Packet, Pool};

use crate::{Channel, Corrupt, Doorbell, Frame, loan};

/// One end of a channel that carries Ethernet frames.
pub struct RingLink<D> {
    channel: Channel<D>,
    info: LinkInfo,
    lendable: &'static [u8],
}

impl<D> RingLink<D> {
    /// Makes a link. `info` describes whatever is at the other end of `channel`.
    pub fn new(channel: Channel<D>, info: LinkInfo) -> Self {
        Self { channel, info, lendable: &[] }
    }

    /// Says that the peer has these bytes too, so that a packet's tail among them is sent as a
    /// loan: an offset and a length, in place of a copy.
    pub fn lending(self, lendable: &'static [u8]) -> Self {
        Self { lendable, ..self }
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
                let Some(Frame { offload, head, .. }) = Frame::read(record, 0) else {
                    return Some(Err(LinkError::Corrupt));
                };
                let mut frame = pool.take(head.len())?;
                head.copy_to(&mut frame);
                *frame.offload_mut() = offload;
                Some(Ok(frame))
            })?;
            let Some(frame) = frame else { break };
            batch.push(frame?);
        }
        Ok(())
    }

    /// Also publishes the room that [`receive`](Self::receive) made, with one fence for both.
    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        while let Some(frame) = batch.front()
            && loan::send(&mut self.channel, frame, self.lendable)?
        {
            batch.pop();
        }
        self.channel.flush();
        Ok(())
    }

    /// A corrupt ring is left for `transmit` to report.
    fn transmit_parts(&mut self, head: &Packet, [first, second]: [&[u8]; 2]) -> bool {
        let sent = self.channel.send_with(head.len() + first.len() + second.len(), |record| {
            record.write(head).write(first).write(second);
            Some((head.offload().to_virtio(), record.len()))
        });
        sent == Ok(true)
    }

    fn gathers(&self) -> bool {
        true
    }

    fn may_sleep(&mut self) -> bool {
        self.channel.may_sleep()
    }

    fn awake(&mut self) {
        self.channel.awake();
    }
}

//! The transmit queue of one port, which also does in software the offloads that its link lacks.

use pinnace_dma::{
    Batch, Checksum, Link, LinkError, LinkInfo, Offload, Packet, Pool, Segmentation, checksum,
};
use pinnace_wire::complete_checksum;
use smoltcp::wire::Ipv4Packet;

use crate::{DropReason, Drops, packet::IP_OFFSET};

/// The queue's capacity. Replies and held fragments can make a batch of input grow.
const WAITING: usize = 256;
const READY: usize = 64;
const FIN_AND_PUSH: u8 = 0x09;
const WINDOW_REDUCED: u8 = 0x80;

/// The frames that wait for one link.
pub struct TxQueue {
    /// The frames ahead of `waiting`, which need no offload that the link lacks.
    ready: Batch,
    pub waiting: Batch,
    /// The payload bytes of the first waiting frame that have already been made into segments.
    segmented: usize,
    /// The number of frames that the link has taken.
    pub sent: u64,
}

impl TxQueue {
    pub fn new() -> Self {
        Self { ready: Batch::new(READY), waiting: Batch::new(WAITING), segmented: 0, sent: 0 }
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
            len <= ip_start(frame) + usize::from(link.mtu)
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
                (true, Some(segmentation)) => {
                    let Some(segment) = segment(front, segmentation, self.segmented, pool) else {
                        return;
                    };
                    self.segmented += usize::from(segmentation.size.get());
                    if usize::from(segmentation.header_len) + self.segmented >= front.len() {
                        self.segmented = 0;
                        self.waiting.pop();
                    }
                    Some(segment)
                }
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

/// The offset of the IP header in a frame that may have a VLAN tag.
#[inline]
fn ip_start(frame: &[u8]) -> usize {
    if frame.get(12..IP_OFFSET) == Some(&[0x81, 0]) { IP_OFFSET + 4 } else { IP_OFFSET }
}

/// Builds the TCP segment that starts `done` bytes into the payload of a large frame, whose offload
/// request has been checked.
fn segment(frame: &Packet, segmentation: Segmentation, done: usize, pool: &Pool) -> Option<Packet> {
    let Checksum::Partial { start, .. } = frame.offload().checksum else { return None };
    let ((headers, payload), ip, tcp) =
        (frame.split_at(segmentation.header_len.into()), ip_start(frame), usize::from(start));
    let data = payload[done..].chunks(segmentation.size.get().into()).next()?;
    let mut segment = pool.take(headers.len() + data.len())?;
    segment[..headers.len()].copy_from_slice(headers);
    segment[headers.len()..].copy_from_slice(data);
    segment.offload_mut().checksum = frame.offload().checksum;

    let [whole_len, tcp_len, ip_len, number] = [
        frame.len() - tcp,
        segment.len() - tcp,
        segment.len() - ip,
        done / usize::from(segmentation.size.get()),
    ]
    .map(|it| u16::try_from(it).unwrap_or(0));
    if segmentation.ipv6 {
        segment[ip + 4..ip + 6].copy_from_slice(&(ip_len - 40).to_be_bytes());
    } else {
        let mut header = Ipv4Packet::new_unchecked(&mut segment[ip..]);
        header.set_total_len(ip_len);
        header.set_ident(header.ident().wrapping_add(number));
        header.fill_checksum();
    }
    let header: &mut [u8; 20] = segment[tcp..].first_chunk_mut()?;
    let sequence = u32::from_be_bytes([header[4], header[5], header[6], header[7]]);
    header[4..8].copy_from_slice(&sequence.wrapping_add(u32::try_from(done).ok()?).to_be_bytes());
    header[13] &= !(if done + data.len() < payload.len() { FIN_AND_PUSH } else { 0 });
    header[13] &= !(if done > 0 { WINDOW_REDUCED } else { 0 });
    let pseudo =
        checksum::combine(&[u16::from_be_bytes([header[16], header[17]]), !whole_len, tcp_len]);
    header[16..18].copy_from_slice(&pseudo.to_be_bytes());
    Some(segment)
}

//! TCP segmentation in software, for a link that cannot do it.

use crate::{Batch, Checksum, Packet, Pool, checksum};

const FIN_AND_PUSH: u8 = 0x09;
const WINDOW_REDUCED: u8 = 0x80;

/// The offset of the IP header in a frame that may have a VLAN tag.
#[inline]
pub fn ip_offset(frame: &[u8]) -> usize {
    if frame.get(12..14) == Some(&[0x81, 0]) { 18 } else { 14 }
}

/// Cuts the frame at the front of a batch into its segments, one for each call.
#[derive(Debug, Default)]
pub struct Segmenter {
    /// The payload bytes of that frame which are already in segments.
    done: usize,
}

impl Segmenter {
    /// Whether some segments of the front frame were taken, so that the rest must be too.
    pub fn is_busy(&self) -> bool {
        self.done > 0
    }

    /// Copies the next segment into `pool`, with its checksum still partial. The frame leaves `batch`
    /// with its last segment, or at once if its request does not fit it. `None` if no segment was made.
    pub fn next(&mut self, batch: &mut Batch, pool: &Pool) -> Option<Packet> {
        let frame = batch.front()?;
        let parts = frame.offload().segmentation.and_then(|it| {
            let (headers, payload) = frame.split_at_checked(it.header_len.into())?;
            Some((headers, payload.get(self.done..)?.chunks(it.size.get().into()).next()?))
        });
        let (headers, data) = parts.unwrap_or_default();
        let mut segment = pool.take(headers.len() + data.len())?;
        segment[..headers.len()].copy_from_slice(headers);
        segment[headers.len()..].copy_from_slice(data);
        let is_valid = fix_headers(&mut segment, frame, self.done).is_some();
        self.done += data.len();
        if !is_valid || headers.len() + self.done == frame.len() {
            self.done = 0;
            batch.pop();
        }
        is_valid.then_some(segment)
    }
}

/// Makes the headers of `frame` those of the `segment` that starts `done` bytes into its payload.
fn fix_headers(segment: &mut Packet, frame: &Packet, done: usize) -> Option<()> {
    let (Checksum::Partial { start, .. }, Some(request)) =
        (frame.offload().checksum, frame.offload().segmentation)
    else {
        return None;
    };
    segment.offload_mut().checksum = frame.offload().checksum;
    let (is_last, ip_start) = (segment.len() + done == frame.len(), ip_offset(frame));
    let (front, tcp) = segment.split_at_mut_checked(start.into())?;
    let ip = front.get_mut(ip_start..).filter(|it| it.len() >= 20)?;
    let number = |len: usize| u16::try_from(len).ok();
    let (whole_len, tcp_len) = (number(frame.len() - usize::from(start))?, number(tcp.len())?);
    if request.ipv6 {
        let payload_len = number(ip.len().checked_sub(40)? + tcp.len())?;
        ip[4..6].copy_from_slice(&payload_len.to_be_bytes());
    } else {
        let index = number(done / usize::from(request.size.get()))?;
        let id = u16::from_be_bytes([ip[4], ip[5]]).wrapping_add(index);
        let fields = [number(ip.len() + tcp.len())?, id];
        ip[2..6].copy_from_slice(fields.map(u16::to_be_bytes).as_flattened());
        ip[10..12].fill(0);
        let sum = !checksum::data(ip);
        ip[10..12].copy_from_slice(&sum.to_be_bytes());
    }
    let header: &mut [u8; 20] = tcp.first_chunk_mut()?;
    let sequence = u32::from_be_bytes([header[4], header[5], header[6], header[7]]);
    header[4..8].copy_from_slice(&sequence.wrapping_add(u32::try_from(done).ok()?).to_be_bytes());
    header[13] &= !(if is_last { 0 } else { FIN_AND_PUSH });
    header[13] &= !(if done > 0 { WINDOW_REDUCED } else { 0 });
    let pseudo =
        checksum::combine(&[u16::from_be_bytes([header[16], header[17]]), !whole_len, tcp_len]);
    header[16..18].copy_from_slice(&pseudo.to_be_bytes());
    Some(())
}

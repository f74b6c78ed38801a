//! Makes the segments that a connection owes (RFC 9293, 3.7).

use pinnace_time::Instant;

use super::{State, Tcb};
use crate::{
    BufferPool, Header,
    send::{SendLimits, Sender},
    sequence::{Position, narrow},
};

/// A segment to send, or several that share a header.
pub struct OutgoingSegment<'a> {
    /// The header.
    pub header: Header,
    /// The bytes of data.
    pub len: usize,
    /// The most that one segment may have. The link must cut what is longer.
    pub segment_len: usize,
    at: Position,
    sender: &'a Sender,
}

impl OutgoingSegment<'_> {
    /// Copies as much of the data as fits.
    #[inline]
    pub fn copy_to(&self, bytes: &mut [u8]) {
        let len = self.len.min(bytes.len());
        self.sender.copy(self.at, &mut bytes[..len]);
    }

    /// The end of the data, as far as that lives for ever and so needs no copy.
    #[inline]
    pub fn tail(&self) -> &'static [u8] {
        self.sender.tail(self.at..self.at + self.len)
    }
}

impl Tcb {
    /// Whether [`output`](Self::output) should be called before the next input.
    #[inline]
    pub fn needs_immediate_ack(&self) -> bool {
        self.receiver.acks.needs_immediate_ack
    }

    /// The next thing to send, which counts as sent. If the link cuts frames into segments,
    /// `frame_len` is the most data that it takes in one, and otherwise zero.
    #[inline]
    pub fn output(
        &mut self,
        frame_len: usize,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Option<OutgoingSegment<'_>> {
        self.sender.path.expire(now);
        let blocks_len = if self.sender.sack { self.receiver.blocks_len() } else { 0 };
        let (segment, mut bytes) = (self.sender.path.mss() - blocks_len, 0..0);
        let header = if let Some(seq) = self.reset.take() {
            let ack = (self.state == State::Closed).then(|| narrow(self.receiver.expected()));
            Header { seq, ack, rst: true, ..Header::default() }
        } else if self.state == State::Closed {
            return None;
        } else if self.is_handshaking()
            && let Some(syn) = self.syn(pool, now)
        {
            syn
        } else {
            let limits =
                SendLimits { segment, frame: frame_len.max(segment), nagle: self.options.nagle };
            let sent =
                if self.is_handshaking() { None } else { self.sender.transmit(limits, pool, now) };
            let (at, fin);
            (at, fin, bytes) = match sent {
                Some((bytes, fin)) => (bytes.start, fin, bytes),
                // A number that is too old gets an answer from any peer.
                None if core::mem::take(&mut self.timeouts.probe_due) => {
                    (self.sender.snd_una() - 1, false, bytes)
                }
                None if self.state != State::SynSent
                    && self.receiver.wants_ack(segment, pool, now) =>
                {
                    (self.sender.acceptable_seq(), false, bytes)
                }
                None => return None,
            };
            let psh =
                !bytes.is_empty() && bytes.end == self.sender.snd_una() + self.unacknowledged();
            let mut header = Header { seq: narrow(at), fin, psh, ..Header::default() };
            self.fill_header(&mut header, !bytes.is_empty(), pool, now);
            header
        };
        Some(OutgoingSegment {
            header,
            len: bytes.len(),
            segment_len: segment,
            at: bytes.start,
            sender: &self.sender,
        })
    }

    #[inline]
    pub(super) fn fill_header(
        &mut self,
        header: &mut Header,
        has_data: bool,
        pool: &BufferPool,
        now: Instant,
    ) {
        header.timestamp = self.timestamps.map(|it| it.timestamp(now));
        self.receiver.fill_header(header, has_data, self.sender.sack, self.sender.path.mss(), pool);
    }
}

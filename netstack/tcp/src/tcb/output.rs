//! Produces a connection's outgoing segments (RFC 9293, 3.7).

use pinnace_time::Instant;

use super::{State, Tcb};
use crate::{
    BufferPool, Header,
    send::{SendLimits, Sender},
    sequence::{Position, narrow},
};

/// A segment to send, or with segmentation offload several that share a header.
pub struct OutgoingSegment<'a> {
    /// The segment's header.
    pub header: Header,
    /// The length of the data.
    pub len: usize,
    /// The most data that one segment may carry. The link must segment anything longer.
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

    /// The data, as one or two parts of the send buffer. `None` if some of it may be static.
    #[inline]
    pub fn parts(&self) -> Option<[&[u8]; 2]> {
        self.sender.parts(self.at..self.at + self.len)
    }

    /// The end of the data, as far as it is static and so can be sent without a copy.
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

    /// Whether [`output`](Self::output), which has just given a segment with an ACK, is sure to give no more.
    #[inline]
    pub fn has_sent_all(&self) -> bool {
        !self.is_handshaking() && !self.timeouts.probe_due && self.sender.has_sent_all()
    }

    /// Returns the next segment to send, and records it as sent. If the link has segmentation
    /// offload, `frame_len` is the most data that it takes in one frame; otherwise it is zero.
    #[inline]
    pub fn output(
        &mut self,
        frame_len: usize,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Option<OutgoingSegment<'_>> {
        let probe =
            if self.sender.path.may_raise(now) { self.sender.mtu_probe_len(now) } else { None };
        let blocks_len = if self.sender.sack { self.receiver.blocks_len() } else { 0 };
        let (segment, mut bytes) = (probe.unwrap_or(self.sender.path.mss()) - blocks_len, 0..0);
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
            let frame = if probe.is_some() { segment } else { frame_len.max(segment) };
            let limits = SendLimits { segment, frame, nagle: self.options.nagle };
            let sent =
                if self.is_handshaking() { None } else { self.sender.transmit(limits, pool, now) };
            let (at, fin);
            (at, fin, bytes) = match sent {
                Some((bytes, fin)) => (bytes.start, fin, bytes),
                // A keep-alive probe has an old sequence number, which any peer answers with an
                // ACK.
                None if core::mem::take(&mut self.timeouts.probe_due) => {
                    (self.sender.snd_una() - 1, false, bytes)
                }
                None if self.state != State::SynSent
                    && self.receiver.wants_ack(self.sender.path.mss(), pool, now) =>
                {
                    (self.sender.acceptable_seq(), false, bytes)
                }
                None => {
                    let has_timer = || self.sender.deadline() != Instant::NEVER;
                    debug_assert!(self.is_handshaking() || self.has_delivered_all() || has_timer());
                    return None;
                }
            };
            if probe.is_some() && bytes.len() == segment {
                self.sender.path.on_probe_sent(bytes.clone());
            }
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

    /// Fills in the timestamps, acknowledgement number, window and SACK blocks.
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

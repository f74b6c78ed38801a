//! A segment's header and options (RFC 9293, 3.1 and 3.2). smoltcp reads and writes the bytes.

use smoltcp::wire::{TCP_HEADER_LEN, TcpOption, TcpPacket, TcpSeqNumber};

/// The limit on blocks in a SACK option. No more fit beside the timestamps option.
pub const MAX_SACK_BLOCKS: usize = 3;

/// Nearly every header has an ACK, and timestamps as its only option (RFC 7323, appendix A). Those are
/// written as whole words, with this length, this data offset and flag, and this start of the options.
const ORDINARY_LEN: u8 = 32;
const ORDINARY_CONTROL: u32 = 0x8010_0000;
const ORDINARY_OPTIONS: u32 = 0x0101_080a;

/// A TCP header without its ports and checksum. The urgent pointer is ignored, so urgent data stays
/// in the stream (RFC 6093).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the RFC's fields")]
pub struct Header {
    pub seq: u32,
    pub ack: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub rst: bool,
    pub psh: bool,
    pub window: u16,
    pub syn_options: SynOptions,
    pub timestamp: Option<TimestampOption>,
    /// The left and right edge of each SACK block, with the absent blocks last.
    pub sack_blocks: [Option<(u32, u32)>; MAX_SACK_BLOCKS],
}

/// The options that only a SYN has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SynOptions {
    /// The maximum segment size that the SYN's sender accepts.
    pub mss: Option<u16>,
    /// The window scale of the SYN's sender.
    pub scale: Option<u8>,
    /// Whether the SYN's sender permits SACK.
    pub sack: bool,
}

/// The timestamps option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampOption {
    /// TSval: the sender's timestamp clock.
    pub value: u32,
    /// TSecr: a timestamp that the sender has received.
    pub echo: u32,
}

impl Header {
    /// Splits a segment into its source and destination ports, its header and its data.
    #[inline]
    pub fn parse(segment: &[u8]) -> Option<([u16; 2], Self, &[u8])> {
        let packet = TcpPacket::new_checked(segment).ok()?;
        let mut header = Self {
            seq: packet.seq_number().0.cast_unsigned(),
            ack: packet.ack().then(|| packet.ack_number().0.cast_unsigned()),
            syn: packet.syn(),
            fin: packet.fin(),
            rst: packet.rst(),
            psh: packet.psh(),
            window: packet.window_len(),
            ..Self::default()
        };
        let mut options = packet.options();
        loop {
            let option;
            (options, option) = match *options {
                [] | [0, ..] => break,
                // Nearly every segment has this layout (RFC 7323, appendix A).
                [1, 1, 8, 10, a, b, c, d, e, f, g, h, ref rest @ ..] => {
                    let [tsval, tsecr] = [[a, b, c, d], [e, f, g, h]].map(u32::from_be_bytes);
                    (rest, TcpOption::TimeStamp { tsval, tsecr })
                }
                _ => TcpOption::parse(options).ok()?,
            };
            match option {
                TcpOption::MaxSegmentSize(mss) => header.syn_options.mss = Some(mss),
                TcpOption::WindowScale(scale) => header.syn_options.scale = Some(scale),
                TcpOption::SackPermitted => header.syn_options.sack = true,
                TcpOption::SackRange(sack_blocks) => header.sack_blocks = sack_blocks,
                TcpOption::TimeStamp { tsval, tsecr } => {
                    header.timestamp = Some(TimestampOption { value: tsval, echo: tsecr });
                }
                _ => {}
            }
        }
        Some(([packet.src_port(), packet.dst_port()], header, packet.payload()))
    }

    /// The header's length on the wire, with its options.
    #[inline]
    pub fn wire_len(&self) -> u8 {
        if self.ordinary_timestamp().is_some() {
            return ORDINARY_LEN;
        }
        let mut len = TCP_HEADER_LEN;
        self.each_option(|option| len += option.buffer_len().next_multiple_of(4));
        u8::try_from(len).unwrap_or(u8::MAX)
    }

    /// Writes the header, apart from its checksum. `bytes` must be [`wire_len`](Self::wire_len)
    /// long.
    #[inline]
    pub fn emit(&self, ports: [u16; 2], bytes: &mut [u8]) {
        let (Some(timestamp), Some(ack), Some(bytes)) = (
            self.ordinary_timestamp(),
            self.ack,
            bytes.first_chunk_mut::<{ ORDINARY_LEN as usize }>(),
        ) else {
            return self.emit_any(ports, bytes);
        };
        let flags = u32::from(self.psh) << 3 | u32::from(self.rst) << 2 | u32::from(self.fin);
        let ports = u32::from(ports[0]) << 16 | u32::from(ports[1]);
        let control = ORDINARY_CONTROL | flags << 16 | u32::from(self.window);
        let words =
            [ports, self.seq, ack, control, 0, ORDINARY_OPTIONS, timestamp.value, timestamp.echo];
        bytes.copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
    }

    /// The timestamps, if they are the only option.
    #[inline(always)]
    fn ordinary_timestamp(&self) -> Option<TimestampOption> {
        self.timestamp.filter(|_| !self.syn && self.sack_blocks[0].is_none())
    }

    /// [`emit`](Self::emit), for any flags and options.
    #[inline(never)]
    fn emit_any(&self, [source, destination]: [u16; 2], bytes: &mut [u8]) {
        let mut packet = TcpPacket::new_unchecked(bytes);
        packet.set_src_port(source);
        packet.set_dst_port(destination);
        packet.set_seq_number(TcpSeqNumber(self.seq.cast_signed()));
        packet.set_ack_number(TcpSeqNumber(self.ack.unwrap_or(0).cast_signed()));
        packet.clear_flags();
        packet.set_header_len(self.wire_len());
        packet.set_ack(self.ack.is_some());
        packet.set_syn(self.syn);
        packet.set_fin(self.fin);
        packet.set_rst(self.rst);
        packet.set_psh(self.psh);
        packet.set_window_len(self.window);
        packet.set_urgent_at(0);
        let mut rest = packet.options_mut();
        self.each_option(|option| {
            if let TcpOption::TimeStamp { tsval, tsecr } = option {
                let [[a, b, c, d], [e, f, g, h]] = [tsval, tsecr].map(u32::to_be_bytes);
                let room;
                (room, rest) = core::mem::take(&mut rest).split_at_mut(12);
                return room.copy_from_slice(&[1, 1, 8, 10, a, b, c, d, e, f, g, h]);
            }
            for _ in option.buffer_len()..option.buffer_len().next_multiple_of(4) {
                rest = TcpOption::NoOperation.emit(core::mem::take(&mut rest));
            }
            rest = option.emit(core::mem::take(&mut rest));
        });
    }

    #[inline(always)]
    fn each_option(&self, mut visit: impl FnMut(TcpOption<'_>)) {
        if self.syn {
            let SynOptions { mss, scale, sack } = self.syn_options;
            let sack = sack.then_some(TcpOption::SackPermitted);
            [mss.map(TcpOption::MaxSegmentSize), scale.map(TcpOption::WindowScale), sack]
                .into_iter()
                .flatten()
                .for_each(&mut visit);
        }
        if let Some(TimestampOption { value, echo }) = self.timestamp {
            visit(TcpOption::TimeStamp { tsval: value, tsecr: echo });
        }
        if self.sack_blocks[0].is_some() {
            visit(TcpOption::SackRange(self.sack_blocks));
        }
    }

    /// Whether the segment is a plain SYN, which asks for a new connection.
    #[inline]
    pub fn is_connection_request(&self) -> bool {
        self.syn && self.ack.is_none() && !self.rst && !self.fin
    }

    /// The reset that answers this segment, with `len` bytes of data, if it matches no connection
    /// (3.10.7.1). A reset gets no answer.
    pub fn reset_reply(&self, len: usize) -> Option<Self> {
        let len = crate::sequence::narrow(len + usize::from(self.syn) + usize::from(self.fin));
        (!self.rst).then(|| Self {
            seq: self.ack.unwrap_or(0),
            ack: self.ack.is_none().then(|| self.seq.wrapping_add(len)),
            rst: true,
            ..Self::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_header_is_written_as_any_other_is() {
        for bits in 0..8 {
            let [fin, rst, psh] = [1, 2, 4].map(|it| bits & it != 0);
            let timestamp = Some(TimestampOption { value: 0x1122_3344, echo: 0x5566_7788 });
            let (seq, ack, window) = (0x8182_8384, Some(0x9192_9394), 0xa1a2);
            let header = Header { seq, ack, fin, rst, psh, window, timestamp, ..Header::default() };
            let [mut ordinary, mut any] = [[0; 32]; 2];
            header.emit([0xb1b2, 0xc1c2], &mut ordinary);
            header.emit_any([0xb1b2, 0xc1c2], &mut any);
            assert_eq!(ordinary, any);
            assert_eq!(Header::parse(&any), Some(([0xb1b2, 0xc1c2], header, &[][..])));
        }
    }
}

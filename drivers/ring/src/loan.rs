//! Loans: frames whose tail is sent by reference, because both ends have mapped those bytes. This
//! is part of the guest ABI.
//!
//! The record of such a frame has [`LENT`] in the first byte of its tag. Its payload is a header
//! and then the frame's head. The header is the tail's offset as a `u64`, and the lengths of the
//! tail and of the head as a `u32` each. Any bytes after the head are padding.

use core::ops::Range;

use pinnace_dma::{MAX_FRAME, Offload, Packet};

use crate::{Channel, Corrupt, Doorbell, Record, Span, Tag};

const LENT: u8 = 0x80;
const LOAN_HEADER_LEN: usize = 16;
/// A shorter tail is copied, which is faster than the kernel's scatter-gather.
const MIN_LOAN_LEN: usize = 2048;
/// A loan is padded to its length divided by this, so that a full ring is still a short queue.
const PADDING_DIVISOR: usize = 4;

/// A frame in a ring, as its reader has checked it.
#[derive(Debug)]
pub struct Frame<'a> {
    /// The offloads that the frame's virtio-net header asks for.
    pub offload: Offload,
    /// The part of the frame that is in the ring.
    pub head: Span<'a>,
    /// The rest of the frame, as a range of the lendable bytes. It is empty if nothing is lent.
    pub loan: Range<usize>,
}

impl<'a> Frame<'a> {
    /// Checks a record. `None` if its virtio-net header is invalid, or its loan lies outside the
    /// first `lendable` bytes.
    #[inline]
    pub fn read(Record { mut tag, payload }: Record<'a>, lendable: usize) -> Option<Self> {
        let (mut head, mut loan) = (payload, 0..0);
        if tag[0] & LENT != 0 {
            tag[0] &= !LENT;
            let (words, rest) = payload.read_words()?;
            let [low, high, lent, head_len] = words.map(|word| u32::from_le(word) as usize);
            let offset = high << 32 | low;
            head = rest.split_at(head_len)?.0;
            loan = offset..offset.checked_add(lent).filter(|&end| end <= lendable)?;
        }
        let len = Some(head.len() + loan.len()).filter(|&len| len <= MAX_FRAME)?;
        Some(Self { offload: Offload::from_virtio(tag, len)?, head, loan })
    }
}

/// Queues a frame, and lends its tail if that lies in `lendable`. False if there is no room.
#[inline]
pub fn send(
    channel: &mut Channel<impl Doorbell>,
    frame: &Packet,
    lendable: &[u8],
) -> Result<bool, Corrupt> {
    let (tag, tail) = (frame.offload().to_virtio(), frame.tail());
    if tail.is_empty() {
        return channel.send(tag, frame);
    }
    send_with_tail(channel, frame, tag, lendable)
}

#[inline(never)]
fn send_with_tail(
    channel: &mut Channel<impl Doorbell>,
    frame: &Packet,
    mut tag: Tag,
    lendable: &[u8],
) -> Result<bool, Corrupt> {
    let tail = frame.tail();
    let offset = tail.as_ptr().addr().wrapping_sub(lendable.as_ptr().addr());
    let is_lent = tail.len() >= MIN_LOAN_LEN
        && lendable.get(offset..).is_some_and(|rest| tail.len() <= rest.len());
    if !is_lent {
        return channel.send_with(frame.wire_len(), |record| {
            record.write(frame).write(tail);
            Some((tag, record.len()))
        });
    }
    tag[0] |= LENT;
    let header = offset as u128 | (tail.len() as u128) << 64 | (frame.len() as u128) << 96;
    channel.send_with(LOAN_HEADER_LEN + frame.len() + tail.len() / PADDING_DIVISOR, |record| {
        record.write(&header.to_le_bytes()).write(frame);
        Some((tag, record.len()))
    })
}

#[cfg(test)]
mod tests {
    use alloc::{vec, vec::Vec};

    use pinnace_dma::Pool;

    use super::*;
    use crate::{Capacity, Memory, Side};

    struct NoDoorbell;

    impl Doorbell for NoDoorbell {
        fn ring(&self) {}
    }

    const HEADERS: &[u8] = &[1; 66];
    static SITE: [u8; 10_000] = [7; 10_000];

    /// The head and the loan that a reader with `known` bytes finds in what `write` sends.
    fn pass(
        known: usize,
        write: impl FnOnce(&mut Channel<NoDoorbell>) -> Result<bool, Corrupt>,
    ) -> Option<(Vec<u8>, Range<usize>)> {
        let memory = Memory::private(Capacity::new(1 << 16).unwrap());
        let mut guest = Channel::new(memory.clone(), Side::Guest, NoDoorbell);
        assert_eq!(write(&mut guest), Ok(true));
        guest.flush();
        let read = Channel::new(memory, Side::Host, NoDoorbell).receive_with(|record| {
            let Frame { head, loan, .. } = Frame::read(record, known)?;
            Some((head.copy_to(&mut vec![0; MAX_FRAME]).to_vec(), loan))
        });
        read.unwrap()
    }

    #[test]
    fn a_long_tail_is_lent_and_any_other_is_copied() {
        let (pool, lendable) = (Pool::new(1, 0), &SITE[1000..9000]);
        for (tail, loan) in [
            (1000..9000, 0..8000),
            (6952..9000, 5952..8000),
            (6953..9000, 0..0),
            (999..9000, 0..0),
            (1000..9001, 0..0),
        ] {
            let mut frame = pool.take(HEADERS.len()).unwrap();
            frame.copy_from_slice(HEADERS);
            frame.set_tail(&SITE[tail.clone()]);
            let head = [HEADERS, &SITE[..tail.len() - loan.len()]].concat();
            assert_eq!(pass(8000, |guest| send(guest, &frame, lendable)), Some((head, loan)));
        }
    }

    #[test]
    fn a_loan_keeps_the_bounds_that_were_checked_when_the_peer_rewrites_them() {
        let memory = Memory::private(Capacity::new(4096).unwrap());
        let mut guest = Channel::new(memory.clone(), Side::Guest, NoDoorbell);
        let header = 10u128 | 20 << 64;
        guest.send([LENT, 0, 0, 0, 0, 0, 0, 0, 0, 0], &header.to_le_bytes()).unwrap();
        guest.flush();
        let loans = Channel::new(memory, Side::Host, NoDoorbell).receive_with(|record| {
            let Record { tag, payload } = record;
            let checked = Frame::read(record, 100)?;
            payload.write(&[0xff; LOAN_HEADER_LEN]);
            Some((checked.loan, Frame::read(Record { tag, payload }, 100).is_some()))
        });
        assert_eq!(loans, Ok(Some((10..30, false))));
    }

    #[test]
    fn a_loan_that_reaches_too_far_is_refused() {
        let read = |offset: u64, lent: u32, head_len: u32| {
            let parts =
                [&offset.to_le_bytes()[..], &lent.to_le_bytes(), &head_len.to_le_bytes(), b"ab"];
            pass(100_000, |guest| guest.send([LENT, 0, 0, 0, 0, 0, 0, 0, 0, 0], &parts.concat()))
        };
        assert_eq!(read(99_000, 1000, 2), Some((b"ab".into(), 99_000..100_000)));
        for (offset, lent, head_len) in
            [(99_001, 1000, 2), (u64::MAX, 2, 2), (0, 1, 3), (0, 70_000, 2)]
        {
            assert_eq!(read(offset, lent, head_len), None, "{offset} {lent} {head_len}");
        }
    }
}

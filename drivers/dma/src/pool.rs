//! The pool that owns packet buffers while nobody else does.

use crate::{
    memory::{BUFFER_LEN, DmaMemory, Mapping, pin_copy},
    packet::{Batch, Buffer, MAX_FRAME, Packet, SizeClass},
};

/// A bounded supply of packet buffers in two sizes. Clones share it.
///
/// It allocates only when it is made, and a buffer takes no memory until it is first
/// used. Drop it after its packets: one that is dropped before them is never freed.
#[derive(Clone)]
pub struct Pool {
    small: Small,
    large: Large,
}

type Small = SizeClass<BUFFER_LEN>;
type Large = SizeClass<MAX_FRAME>;

impl Pool {
    /// A pool of `small` buffers for ordinary frames and `large` for any frame.
    pub fn new(small: usize, large: usize) -> Self {
        Self { small: Small::on_heap(small), large: Large::on_heap(large) }
    }

    /// A pool whose buffers are taken from DMA memory. `None` if there is too little.
    pub fn in_memory(memory: &mut DmaMemory, small: usize, large: usize) -> Option<Self> {
        Some(Self {
            small: Small::in_memory(memory, small)?,
            large: Large::in_memory(memory, large)?,
        })
    }

    /// The bytes of memory that a pool of `small` and `large` buffers takes.
    pub const fn footprint(small: usize, large: usize) -> usize {
        Small::footprint(small) + Large::footprint(large)
    }

    /// A packet of `len` bytes, which the caller must overwrite: they are left from
    /// an earlier packet. `None` if no buffer that large is free.
    #[inline]
    pub fn take(&self, len: usize) -> Option<Packet> {
        if len <= BUFFER_LEN { self.small.take(len) } else { self.large.take(len) }
    }

    /// Copies a packet, with its offloads and its tail, into a buffer of this pool. `None` if no
    /// buffer that large is free.
    #[inline]
    pub fn copy(&self, packet: &Packet) -> Option<Packet> {
        let mut copy = self.take(packet.len())?;
        copy.copy_from_slice(packet);
        pin_copy(&mut copy);
        *copy.offload_mut() = *packet.offload();
        copy.set_tail(packet.tail());
        Some(copy)
    }

    /// Pops a frame for a device that reaches `memory`, in which this pool is. A frame from elsewhere
    /// is copied. `None` leaves the frame in the batch until a buffer is free.
    #[inline]
    pub fn pop_into(&self, batch: &mut Batch, memory: &Mapping) -> Option<Packet> {
        let frame = batch.front()?;
        if memory.holds(frame) {
            return batch.pop();
        }
        let copy = self.copy_for_device(frame)?;
        batch.pop().map(|_| copy)
    }

    /// Prepended headers can make a packet longer than any frame. Its copy is then empty, and a driver
    /// refuses it.
    #[inline(never)]
    fn copy_for_device(&self, frame: &Packet) -> Option<Packet> {
        let mut copy = self.take(if frame.len() > MAX_FRAME { 0 } else { frame.len() })?;
        if copy.len() == frame.len() {
            copy.copy_from_slice(frame);
        }
        *copy.offload_mut() = *frame.offload();
        Some(copy)
    }

    /// A buffer for a device to receive into.
    #[inline]
    pub(crate) fn take_buffer(&self) -> Option<Buffer> {
        self.small.take_buffer()
    }

    /// Whether a packet of any length can be taken.
    #[inline]
    pub fn has_every_size(&self) -> bool {
        self.small.has_free() && self.large.has_free()
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn a_dropped_packet_returns_to_a_pool_that_was_empty() {
        let pool = Pool::new(1, 1);
        let packet = pool.take(1514).unwrap();
        assert!(pool.take(60).is_none());
        assert!(!pool.has_every_size());
        drop(packet);
        assert!(pool.take(60).is_some());
    }

    #[test]
    fn the_longest_frame_fits_and_a_longer_one_does_not() {
        let pool = Pool::new(1, 1);
        assert!(pool.take(MAX_FRAME + 1).is_none());
        assert_eq!(pool.take(MAX_FRAME).unwrap().len(), MAX_FRAME);
    }

    #[test]
    fn headers_go_in_front_without_moving_the_payload() {
        let pool = Pool::new(1, 0);
        let mut packet = pool.take(4).unwrap();
        packet.copy_from_slice(b"body");
        let payload = packet.as_ptr();
        packet.prepend(5).copy_from_slice(b"head ");
        assert_eq!(&*packet, b"head body");
        packet.strip(5);
        assert_eq!(packet.as_ptr(), payload);
    }

    #[test]
    fn buffers_do_not_overlap_and_stay_in_their_memory() {
        let mut memory = DmaMemory::new(Pool::footprint(3, 2));
        let pool = Pool::in_memory(&mut memory, 3, 2).unwrap();
        assert!(memory.take(1).is_none());
        let lengths = [BUFFER_LEN, BUFFER_LEN, BUFFER_LEN, MAX_FRAME, MAX_FRAME];
        let mut packets: Vec<_> = lengths.map(|len| pool.take(len).unwrap()).into();
        for (packet, byte) in packets.iter_mut().zip(1..) {
            packet.prepend(crate::HEADROOM);
            packet.fill(byte);
        }
        for (packet, byte) in packets.iter().zip(1..) {
            assert!(packet.iter().all(|&it| it == byte));
            assert!(
                memory.mapping().holds(packet)
                    && memory.mapping().holds(&packet[packet.len() - 1..])
            );
        }
    }

    #[test]
    fn copies_of_a_packet_in_dma_memory_do_not_follow_its_changes() {
        let mut memory = DmaMemory::new(Pool::footprint(1, 0));
        let (shared, private) = (Pool::in_memory(&mut memory, 1, 0).unwrap(), Pool::new(1, 0));
        let mut packet = shared.take(4).unwrap();
        packet.copy_from_slice(b"good");
        packet.offload_mut().checksum = crate::Checksum::Verified;
        let (mut short, mut long) = ([0; 2], [0; 8]);
        let heads = [packet.copy_head(&mut short), packet.copy_head(&mut long)];
        let copy = private.copy(&packet).unwrap();
        packet.fill(0);
        assert_eq!((heads, &*copy), ([&b"go"[..], b"good"], &b"good"[..]));
        assert_eq!(copy.offload(), packet.offload());
        assert!(packet.is_in_dma_memory() && !copy.is_in_dma_memory());
    }

    #[test]
    fn a_packet_may_outlive_its_pool() {
        let mut packet = Pool::new(1, 0).take(4).unwrap();
        let other = Pool::new(1, 0);
        packet.copy_from_slice(b"mine");
        other.take(4).unwrap().fill(0);
        assert_eq!(&*packet, b"mine");
    }
}

//! Receive rings, which own their buffers while the NIC may write them.
//!
//! A buffer's bytes can be reached only through the value that `poll` returns, and `poll`
//! returns one only after reading the NIC's "done" bit in that buffer's descriptor. So a driver
//! cannot make a reference into a buffer that it has posted and not got back.
//!
//! Both rings suit any NIC whose descriptor is two words: the buffer's address, and a status
//! that is zero when posted and has the bit `DONE` when written back.

use alloc::{boxed::Box, vec::Vec};
use core::{
    mem,
    sync::atomic::{Ordering, fence},
};

use crate::{
    index::Index,
    memory::{BUFFER_LEN, Buffers, Descriptors, DmaMemory},
    packet::{Buffer, Packet},
    pool::Pool,
};

/// Reads a descriptor's status once. `None` while the NIC owns the descriptor.
#[inline]
fn read_status<const N: usize>(ring: &Descriptors<N>, index: Index<N>, done: u64) -> Option<u64> {
    let status = ring.status(index);
    // The buffer must not be read before the status.
    fence(Ordering::Acquire);
    (status & done != 0).then_some(status)
}

/// A receive ring of `N` buffers from a [`Pool`]. Each filled buffer leaves as a [`Packet`].
pub struct RxRing<const N: usize, const DONE: u64> {
    descriptors: Descriptors<N>,
    posted: Box<[Buffer; N]>,
}

impl<const N: usize, const DONE: u64> RxRing<N, DONE> {
    /// Takes descriptors from `memory`, and posts a buffer in each. `pool` must be in the same
    /// mapping. `None` if either has too little left.
    pub fn new(memory: &mut DmaMemory, pool: &Pool) -> Option<Self> {
        let mut descriptors = memory.take_descriptors()?;
        let post = |index| {
            let buffer = pool.take_buffer()?;
            descriptors.post(index, buffer.as_ptr());
            Some(buffer)
        };
        let posted = Index::all().map(post).collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self { descriptors, posted })
    }

    /// Posts every buffer again, for a NIC that has been reset. Frames that were not taken are lost.
    pub fn repost(&mut self) {
        Index::all().for_each(|index| self.descriptors.post(index, self.posted[index].as_ptr()));
    }

    /// The bus address of the first descriptor.
    pub fn bus_address(&self) -> u64 {
        self.descriptors.bus_address()
    }

    /// Whether the NIC has filled the buffer at `index`.
    #[inline]
    pub fn is_filled(&self, index: Index<N>) -> bool {
        read_status(&self.descriptors, index, DONE).is_some()
    }

    /// The buffer at `index`, if the NIC has filled it.
    #[inline]
    pub fn poll(&mut self, index: Index<N>) -> Option<Filled<'_, N, DONE>> {
        Some(Filled { status: read_status(&self.descriptors, index, DONE)?, ring: self, index })
    }
}

/// A buffer of an [`RxRing`] that the NIC has handed back.
pub struct Filled<'a, const N: usize, const DONE: u64> {
    /// The status word of the buffer's descriptor, as it was read.
    pub status: u64,
    ring: &'a mut RxRing<N, DONE>,
    index: Index<N>,
}

impl<const N: usize, const DONE: u64> Filled<'_, N, DONE> {
    /// Takes the buffer as a packet of `len` bytes, and posts an empty one from `pool` instead.
    /// If `pool` has none, it returns `None` and the frame stays in the ring.
    #[inline]
    pub fn take(self, pool: &Pool, len: usize, checksum_verified: bool) -> Option<Packet> {
        let empty = pool.take_buffer()?;
        self.ring.descriptors.post(self.index, empty.as_ptr());
        let filled = mem::replace(&mut self.ring.posted[self.index], empty);
        Some(filled.into_packet(len, checksum_verified))
    }
}

/// A receive ring in which each descriptor keeps one buffer for good. It is for forwarding
/// a frame from the buffer that it arrived in.
pub struct FixedRxRing<const N: usize, const DONE: u64> {
    descriptors: Descriptors<N>,
    buffers: Buffers<N>,
}

impl<const N: usize, const DONE: u64> FixedRxRing<N, DONE> {
    /// Takes buffers and descriptors from `memory`, and posts every buffer.
    pub fn new(memory: &mut DmaMemory) -> Option<Self> {
        let mut ring =
            Self { buffers: memory.take_buffers()?, descriptors: memory.take_descriptors()? };
        ring.repost();
        Some(ring)
    }

    /// Posts every buffer again, for a NIC that has been reset. Frames that were not taken are lost.
    pub fn repost(&mut self) {
        Index::all()
            .for_each(|index| self.descriptors.write(index, self.buffers.bus_address(index), 0));
    }

    /// The bus address of the first descriptor.
    pub fn bus_address(&self) -> u64 {
        self.descriptors.bus_address()
    }

    /// Whether the NIC has filled the buffer at `index`.
    #[inline]
    pub fn is_filled(&self, index: Index<N>) -> bool {
        read_status(&self.descriptors, index, DONE).is_some()
    }

    /// If the NIC has filled the buffer at `index`, calls `inspect` with the descriptor's status,
    /// the buffer's bus address and its bytes, and then posts the buffer again.
    ///
    /// The NIC refills the buffer only once the driver has moved the ring's tail past it.
    #[inline]
    pub fn poll<T>(
        &mut self,
        index: Index<N>,
        inspect: impl FnOnce(u64, u64, &mut [u8; BUFFER_LEN]) -> T,
    ) -> Option<T> {
        let status = read_status(&self.descriptors, index, DONE)?;
        let address = self.buffers.bus_address(index);
        let outcome = inspect(status, address, self.buffers.get_mut(index));
        self.descriptors.write(index, address, 0);
        Some(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DONE: u64 = 1 << 32;

    #[test]
    fn a_pool_buffer_is_reachable_once_for_each_time_that_the_nic_fills_it() {
        let mut memory = DmaMemory::new(Pool::footprint(5, 0) + 4096);
        let pool = Pool::in_memory(&mut memory, 5, 0).unwrap();
        let mut ring = RxRing::<4, DONE>::new(&mut memory, &pool).unwrap();
        let index = Index::default().next();
        ring.descriptors.set_status(index, !DONE);
        assert!(Index::all().all(|index| ring.poll(index).is_none()));

        ring.descriptors.set_status(index, DONE);
        let packet = ring.poll(index).unwrap().take(&pool, 60, false).unwrap();
        assert!(packet.len() == 60 && ring.poll(index).is_none());
        assert!(ring.posted.iter().all(|buffer| buffer.as_ptr() != packet.as_ptr()));

        ring.descriptors.set_status(index, DONE);
        assert!(ring.poll(index).unwrap().take(&pool, 60, false).is_none(), "the pool is empty");
        assert!(ring.is_filled(index));
    }

    #[test]
    fn a_fixed_buffer_is_reachable_once_for_each_time_that_the_nic_fills_it() {
        let mut ring = FixedRxRing::<4, DONE>::new(&mut DmaMemory::new(3 * 4096)).unwrap();
        let statuses = |ring: &mut FixedRxRing<4, DONE>| {
            Vec::from_iter(Index::all().filter_map(|index| ring.poll(index, |status, _, _| status)))
        };
        assert_eq!(statuses(&mut ring), []);
        ring.descriptors.set_status(Index::default(), DONE | 7);
        assert_eq!(statuses(&mut ring), [DONE | 7]);
        assert_eq!(statuses(&mut ring), []);
    }
}

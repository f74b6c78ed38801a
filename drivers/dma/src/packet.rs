//! Packet buffers, and the pool that owns them while nobody else does.

use alloc::{boxed::Box, rc::Rc, vec, vec::Vec};
use core::{
    cell::RefCell,
    fmt, mem,
    ops::{Deref, DerefMut},
};

use crate::Offload;

/// Bytes in front of a new packet, for headers to be prepended into.
pub const HEADROOM: usize = 64;

/// The longest frame: an Ethernet header, an IPv6 header and the largest payload.
pub const MAX_FRAME: usize = 14 + 40 + 65_535;

const SMALL: usize = 2048;
const LARGE: usize = HEADROOM + MAX_FRAME;

/// The buffers of one size.
struct Shelf {
    free: Vec<Box<[u8]>>,
    /// Buffers are made on first use, so an idle pool takes no memory.
    unmade: usize,
    size: usize,
}

/// A bounded supply of packet buffers in two sizes.
#[derive(Clone)]
pub struct Pool {
    small: Rc<RefCell<Shelf>>,
    large: Rc<RefCell<Shelf>>,
}

impl Pool {
    /// A pool of at most `small` buffers for ordinary frames and `large` for any frame.
    pub fn new(small: usize, large: usize) -> Self {
        let shelf = |unmade, size| {
            let free = Vec::with_capacity(unmade);
            Rc::new(RefCell::new(Shelf { free, unmade, size }))
        };
        Self { small: shelf(small, SMALL), large: shelf(large, LARGE) }
    }

    /// The bytes that such a pool takes when all its buffers have been made.
    pub const fn footprint(small: usize, large: usize) -> usize {
        small * SMALL + large * LARGE
    }

    /// A packet of `len` bytes, which the caller must overwrite: they are left from
    /// an earlier packet. `None` if no buffer that large is free.
    #[inline]
    pub fn take(&self, len: usize) -> Option<Packet> {
        let home = match len {
            _ if len <= SMALL - HEADROOM => &self.small,
            ..=MAX_FRAME => &self.large,
            _ => return None,
        };
        let mut shelf = home.borrow_mut();
        let buffer = match shelf.free.pop() {
            Some(buffer) => buffer,
            None => {
                shelf.unmade = shelf.unmade.checked_sub(1)?;
                vec![0; shelf.size].into_boxed_slice()
            }
        };
        Some(Packet {
            buffer,
            start: HEADROOM,
            end: HEADROOM + len,
            offload: Offload::default(),
            home: Rc::clone(home),
        })
    }

    /// Whether a packet of any length can be taken.
    #[inline]
    pub fn has_every_size(&self) -> bool {
        [&self.small, &self.large].into_iter().all(|shelf| {
            let shelf = shelf.borrow();
            shelf.unmade > 0 || !shelf.free.is_empty()
        })
    }
}

/// A frame in a buffer of its own, which returns to its pool when dropped.
pub struct Packet {
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    /// Checksum and segmentation work that travels with the frame.
    pub offload: Offload,
    home: Rc<RefCell<Shelf>>,
}

impl Packet {
    /// Grows the packet at the front, and returns the new bytes.
    ///
    /// # Panics
    /// If less than `len` of the [`HEADROOM`] is left.
    #[inline]
    pub fn prepend(&mut self, len: usize) -> &mut [u8] {
        self.start -= len;
        &mut self.buffer[self.start..][..len]
    }

    /// Turns up to `len` bytes at the front into headroom.
    #[inline]
    pub fn strip(&mut self, len: usize) {
        self.start += len.min(self.end - self.start);
    }

    /// Shortens the packet to at most `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.end = self.start + len.min(self.end - self.start);
    }
}

impl Deref for Packet {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }
}

impl DerefMut for Packet {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..self.end]
    }
}

impl Drop for Packet {
    #[inline]
    fn drop(&mut self) {
        self.home.borrow_mut().free.push(mem::take(&mut self.buffer));
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Packet({} bytes, {:?})", self.len(), self.offload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_packet_returns_to_a_pool_that_ran_dry() {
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
        let mut packet = Pool::new(1, 0).take(4).unwrap();
        packet.copy_from_slice(b"body");
        let payload = packet.as_ptr();
        packet.prepend(5).copy_from_slice(b"head ");
        assert_eq!(&*packet, b"head body");
        packet.strip(5);
        assert_eq!(packet.as_ptr(), payload);
    }
}

//! Where things are in a channel's memory. This is part of the guest ABI.
//!
//! One page of control words comes first, then the ring that the host writes, then
//! the ring that the guest writes. Each [`Word`] is a little-endian `u32` on a cache
//! line of its own, the host's four before the guest's four.
//!
//! Positions count bytes and wrap at 2^32. A record starts at a multiple of 16: a
//! `u32` length, a 10-byte tag, 2 unused bytes, then the payload. A record never
//! wraps; the length [`SKIP`] says that the next one is at the start of the ring.

/// A record's metadata. For a frame it is the virtio-net header.
pub type Tag = [u8; pinnace_dma::VIRTIO_HEADER_LEN];

pub(crate) const CONTROL_LEN: usize = 4096;
pub(crate) const HEADER_LEN: u32 = 16;
pub(crate) const SKIP: u32 = u32::MAX;

/// Which end of a channel one holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The end that made the channel.
    Host = 0,
    /// The end that was given the channel.
    Guest = 1,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        match self {
            Self::Host => Self::Guest,
            Self::Guest => Self::Host,
        }
    }
}

/// The control words that each side has.
#[derive(Clone, Copy)]
pub(crate) enum Word {
    /// How far this side has written its own ring.
    Written = 0,
    /// How far this side has read the other's ring.
    Read = 1,
    /// Nonzero while this side sleeps until there is a record. The side that wakes it clears this.
    WantsRecord = 2,
    /// Nonzero while this side sleeps until there is room. The side that wakes it clears this.
    WantsRoom = 3,
}

impl Word {
    pub(crate) fn offset(self, side: Side) -> usize {
        (side as usize * 4 + self as usize) * 64
    }
}

/// The size of each ring of a channel: a power of two from 4 KiB to 256 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity(u32);

impl Capacity {
    /// A capacity of `bytes`. `None` if that is not a power of two in the allowed range.
    pub const fn new(bytes: u32) -> Option<Self> {
        if bytes.is_power_of_two() && bytes >= 1 << 12 && bytes <= 1 << 28 {
            Some(Self(bytes))
        } else {
            None
        }
    }

    /// The size of one ring.
    pub const fn bytes(self) -> u32 {
        self.0
    }

    /// The size of the whole channel.
    pub const fn memory_len(self) -> usize {
        CONTROL_LEN + 2 * self.0 as usize
    }

    /// The longest payload. An empty ring has room for one at any position.
    pub const fn max_record(self) -> usize {
        (self.0 / 2 - HEADER_LEN) as usize
    }

    pub(crate) fn slot(self, position: u32) -> Slot {
        Slot(position & (self.0 - HEADER_LEN))
    }
}

/// An offset in a ring at which a record header fits, whatever position it was made from.
#[derive(Clone, Copy)]
pub(crate) struct Slot(u32);

impl Slot {
    pub(crate) fn offset(self) -> u32 {
        self.0
    }
}

/// The bytes of ring that a record takes. `len` is at most [`Capacity::max_record`].
pub(crate) fn footprint(len: u32) -> u32 {
    (len + 2 * HEADER_LEN - 1) & !(HEADER_LEN - 1)
}

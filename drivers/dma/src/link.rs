//! The one interface between a driver and whatever uses it.

use alloc::collections::VecDeque;

use crate::{Mac, Packet, Pool};

/// Something that carries Ethernet frames. No method blocks.
pub trait Link {
    /// The link's address and abilities. They do not change.
    fn info(&self) -> LinkInfo;

    /// Appends waiting frames to `batch`, until it is full or `pool` is empty.
    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError>;

    /// Sends frames from the front of `batch`, and leaves those it has no room for.
    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError>;

    /// Asks to be woken for a frame, and for room if some were left unsent. False if
    /// that has already happened, or if the link can only be polled.
    fn may_sleep(&mut self) -> bool {
        false
    }

    /// Withdraws that wish, so that a busy link causes no wake-ups.
    fn awake(&mut self) {}
}

/// A link's address and abilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkInfo {
    /// The address that the link answers to.
    pub mac: Mac,
    /// The largest IP packet that the wire carries.
    pub mtu: u16,
    /// Whether it completes a [`Checksum::Partial`](crate::Checksum::Partial).
    pub checksum_offload: bool,
    /// Whether it cuts large TCP frames into segments. Needs `checksum_offload`.
    pub segmentation_offload: bool,
}

/// A fault after which a link cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LinkError {
    /// The other side wrote something impossible into shared memory.
    #[error("the other end of the link wrote an impossible index, length or header")]
    Corrupt,
}

/// A bounded queue of frames, which allocates only when it is made.
#[derive(Debug)]
pub struct Batch {
    frames: VecDeque<Packet>,
    limit: usize,
}

impl Batch {
    /// An empty batch with room for `limit` frames.
    pub fn new(limit: usize) -> Self {
        Self { frames: VecDeque::with_capacity(limit), limit }
    }

    /// How many more frames fit.
    pub fn room(&self) -> usize {
        self.limit - self.frames.len()
    }

    /// Whether it holds no frame.
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Appends a frame. A full batch drops it and returns false.
    #[inline]
    pub fn push(&mut self, frame: Packet) -> bool {
        let fits = self.room() > 0;
        if fits {
            self.frames.push_back(frame);
        }
        fits
    }

    /// The oldest frame.
    pub fn front(&self) -> Option<&Packet> {
        self.frames.front()
    }

    /// Removes the oldest frame.
    #[inline]
    pub fn pop(&mut self) -> Option<Packet> {
        self.frames.pop_front()
    }
}

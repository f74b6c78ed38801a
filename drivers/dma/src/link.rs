//! The one interface between a driver and whatever uses it.

use core::fmt;

use crate::{Batch, Mac, Pool};

/// Something that carries Ethernet frames. No method blocks.
pub trait Link {
    /// The link's address and abilities. They do not change.
    fn info(&self) -> LinkInfo;

    /// Appends waiting frames to `batch`, until it is full or `pool` is empty. A device
    /// that writes straight into buffers uses a pool of its own instead.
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

    /// A pool whose packets it sends without a copy, if not every pool's are alike to it.
    fn send_pool(&self) -> Option<Pool> {
        None
    }

    /// Whether it sends a packet's [tail](crate::Packet::tail).
    fn gathers(&self) -> bool {
        false
    }

    /// Says which multicast groups are wanted. A link may deliver others too.
    fn join_multicast(&mut self, _groups: &[Mac]) {}

    /// Does a device's slow work, which may take milliseconds. Call it a few times a
    /// second, unless it returns `None`: then there is never any.
    fn poll_link(&mut self) -> Result<Option<LinkState>, LinkError> {
        Ok(None)
    }

    /// Waits, for a bounded time, until dropping it would lose no frame that it has taken.
    fn finish(&mut self) -> Result<(), LinkError> {
        Ok(())
    }

    /// Passes on each of its own counters, by name.
    fn counters(&self, _report: &mut dyn FnMut(&'static str, u64)) {}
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
    /// The interface or the socket has gone.
    #[error("the link was closed, or its interface deleted")]
    Closed,
    /// The device reads as all ones.
    #[error("the network card has vanished from its bus; check its slot and its power")]
    Vanished,
    /// The device did not do this by its deadline.
    #[error("the network card did not {0} in time; power it off and on, or replace it")]
    TimedOut(&'static str),
}

/// Whether a device is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// It is.
    Up {
        /// Its speed, per second.
        megabits: u32,
    },
    /// It is not, and this is the remedy.
    Down(&'static str),
}

impl LinkState {
    /// Whether it carries frames.
    pub fn is_up(self) -> bool {
        matches!(self, Self::Up { .. })
    }
}

impl fmt::Display for LinkState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Up { megabits } => write!(out, "up at {megabits} Mbit/s"),
            Self::Down(remedy) => write!(out, "down; {remedy}"),
        }
    }
}

//! The one interface between a driver and whatever uses it.

use core::fmt;

use crate::{Batch, Mac, Pool};

/// Something that carries Ethernet frames. No method blocks.
pub trait Link {
    /// The link's address, MTU and offloads. They do not change.
    fn info(&self) -> LinkInfo;

    /// Appends waiting frames to `batch`, until it is full or `pool` is empty. A device
    /// that writes straight into buffers uses a pool of its own instead.
    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError>;

    /// Sends frames from the front of `batch`, and leaves those that the link has no room for.
    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError>;

    /// Sends a frame whose `data` is not in its `head`, for a link that copies every frame anyway
    /// and so saves the caller a copy. The next [`transmit`](Self::transmit) completes it. Returns
    /// false if the link has no room or no such fast path.
    fn transmit_parts(&mut self, _head: &crate::Packet, _data: [&[u8]; 2]) -> bool {
        false
    }

    /// Asks for a wake-up when a frame arrives, and when there is room if frames were left unsent.
    /// False if that has already happened, or if the link can only be polled.
    fn may_sleep(&mut self) -> bool {
        false
    }

    /// Cancels the request of [`may_sleep`](Self::may_sleep), so that a busy link causes no
    /// wake-ups.
    fn awake(&mut self) {}

    /// The pool whose packets the link sends without a copy. `None` if every pool serves equally.
    fn send_pool(&self) -> Option<Pool> {
        None
    }

    /// Whether the link does scatter-gather, and so sends a packet's [tail](crate::Packet::tail).
    fn gathers(&self) -> bool {
        false
    }

    /// Sets the multicast groups to receive. A link may deliver others too.
    fn join_multicast(&mut self, _groups: &[Mac]) {}

    /// Returns the link's state, and does a device's periodic work, which may take milliseconds.
    /// Call it a few times a second, unless it returns `None`: then the link has no such state or
    /// work.
    fn poll_link(&mut self) -> Result<Option<LinkState>, LinkError> {
        Ok(None)
    }

    /// Waits, for a bounded time, until every frame that the link has taken is sent.
    fn finish(&mut self) -> Result<(), LinkError> {
        Ok(())
    }

    /// Calls `report` with the name and value of each of the link's counters.
    fn counters(&self, _report: &mut dyn FnMut(&'static str, u64)) {}
}

/// A link's address, MTU and offloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkInfo {
    /// The link's MAC address.
    pub mac: Mac,
    /// The largest IP packet that the wire carries.
    pub mtu: u16,
    /// Whether the link completes a [`Checksum::Partial`](crate::Checksum::Partial).
    pub checksum_offload: bool,
    /// Whether the link splits large TCP frames into segments. Needs `checksum_offload`.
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
    /// The device's registers read as all ones.
    #[error("the NIC has vanished from its bus; check its slot and its power")]
    Vanished,
    /// The device missed a deadline. This names the step.
    #[error("the NIC did not {0} in time; power it off and on, or replace it")]
    TimedOut(&'static str),
}

/// Whether a device's link is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// The link is up.
    Up {
        /// The speed in Mbit/s, or zero for a virtual link that has none.
        megabits: u32,
    },
    /// The link is down. This holds advice for the operator.
    Down(&'static str),
}

impl LinkState {
    /// Whether the link carries frames.
    pub fn is_up(self) -> bool {
        matches!(self, Self::Up { .. })
    }
}

impl fmt::Display for LinkState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Up { megabits: 0 } => out.write_str("up"),
            Self::Up { megabits } => write!(out, "up at {megabits} Mbit/s"),
            Self::Down(remedy) => write!(out, "down; {remedy}"),
        }
    }
}

//! The sender's state for unacknowledged data. A connection borrows it from the pool and returns
//! it when everything is acknowledged, so an idle connection stays small.

pub mod queue;
pub mod scoreboard;

use self::{queue::SendQueue, scoreboard::Scoreboard};
use crate::pool::{Pool, Reusable};

/// The memory that all connections of one stack share, under one budget. It holds their send
/// buffers, receive buffers and scoreboards, and keeps returned ones for reuse.
pub type BufferPool = Pool<InFlight>;

/// The unacknowledged bytes of one connection, and what is known about their delivery.
pub struct InFlight {
    pub(crate) queue: SendQueue,
    pub(crate) scoreboard: Scoreboard,
}

impl InFlight {
    /// Empties the queue and the scoreboard, and returns the send buffer to the pool.
    #[inline]
    pub(crate) fn clear(&mut self, pool: &mut BufferPool) {
        self.queue.clear(pool);
        self.scoreboard.clear();
    }
}

impl Reusable for InFlight {
    fn new() -> Self {
        Self { queue: SendQueue::new(), scoreboard: Scoreboard::new() }
    }

    #[inline]
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.queue.footprint() + self.scoreboard.footprint()
    }
}

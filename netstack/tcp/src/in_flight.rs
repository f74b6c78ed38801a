//! The sender's state for unacknowledged data. A connection borrows it from the pool and returns
//! it when everything is acknowledged, so an idle connection stays small.

mod hystart;
pub mod queue;
pub mod scoreboard;

use pinnace_time::Instant;

use self::{hystart::HyStart, queue::SendQueue, scoreboard::Scoreboard};
use crate::pool::{Pool, Reusable};

/// The memory that all connections of one stack share, under one budget. It holds their send
/// buffers, receive buffers and scoreboards, and keeps returned ones for reuse.
pub type BufferPool = Pool<InFlight>;

/// The unacknowledged bytes of one connection, and what is known about their delivery.
pub struct InFlight {
    pub(crate) queue: SendQueue,
    pub(crate) scoreboard: Scoreboard,
    pub(crate) hystart: HyStart,
    /// Pacing holds data back until then.
    pub(crate) next_send: Instant,
    /// The pacing timer: `next_send` while data waits for it, and otherwise never.
    pub(crate) resume_at: Instant,
}

impl InFlight {
    /// Empties the queue and the scoreboard, and returns the send buffer to the pool.
    #[inline]
    pub(crate) fn clear(&mut self, pool: &mut BufferPool) {
        self.queue.clear(pool);
        self.scoreboard.clear();
        (self.hystart, self.next_send, self.resume_at) =
            (HyStart::default(), Instant::default(), Instant::NEVER);
    }
}

impl Reusable for InFlight {
    fn new() -> Self {
        Self {
            queue: SendQueue::new(),
            scoreboard: Scoreboard::new(),
            hystart: HyStart::default(),
            next_send: Instant::default(),
            resume_at: Instant::NEVER,
        }
    }

    #[inline]
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.queue.footprint() + self.scoreboard.footprint()
    }
}

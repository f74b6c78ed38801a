//! The state of the [memory budget](crate::memory), and the part of it that TCP is given.

use std::{cell::Cell, time::Duration};

use pinnace_stack::{Reserves, Stack, Tcp};
use pinnace_time::Instant;

use crate::platform;

/// What a new client takes until its request has been read: its connection, its task and a buffer.
pub const CLIENT_FOOTPRINT: usize = 4 << 10;
/// While memory is short, at most [`SHED_BATCH`] connections are reset in this time.
const SHED_INTERVAL: Duration = Duration::from_millis(2);
const SHED_BATCH: usize = 64;

/// An amount of free memory, in sixty-fourths of the budget.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    /// Below this, memory is short. Idle connections, half-sent heads and clients that are below
    /// the minimum rate are cut to make room.
    Plenty = 16,
    /// Below this, no route that is busy gets another request, and none waits for one.
    Requests = 12,
    /// Below this, buffers are only of the smallest size, and a long head is refused.
    LargeBuffers = 9,
    /// Below this, new TLS clients are ignored, and try again. They take more and for longer than
    /// others, and must not keep out a health check on another port.
    TlsConnections = 8,
    /// Below this, TLS handshakes are refused.
    Handshakes = 7,
    /// Below this, a connection that must wait for the rest of its head or handshake is refused.
    HalfSent = 6,
    /// Below this, all new clients are ignored, and try again.
    Connections = 5,
    /// Below this, no request begins.
    Essential = 4,
    /// Below this, TCP takes buffers only to send.
    Receive = 2,
}

/// The state of the budget.
#[derive(Default)]
pub struct Budget {
    /// The most of the heap that may be in use. It is zero for a guest that has no budget.
    pub limit: Cell<usize>,
    /// The part of that which was free when there was last no connection. The levels are fractions
    /// of it, so that a service which keeps much data of its own is not always short.
    pub size: Cell<usize>,
    /// The sum of all reservations.
    pub reserved: Cell<usize>,
    /// The windows that the host has for the connections that it makes.
    pub promised_to_host: Cell<usize>,
    /// When connections were last shed, if ever.
    pub last_shed: Cell<Option<Instant>>,
    /// Whether the allocator has had to use its reserve, and cannot make it up yet. What is free is then
    /// in pieces too small to use, so memory counts as short whatever the sum is.
    is_fragmented: Cell<bool>,
}

impl Budget {
    #[inline]
    pub fn level(&self, level: Level) -> usize {
        self.size.get() / 64 * level as usize
    }

    /// The memory that is not allocated. TCP's spare buffers count, since they give way to any use.
    #[inline]
    fn unallocated(&self, tcp: &Tcp<'_>) -> usize {
        let counted = (self.limit.get() + tcp.cached()).saturating_sub(platform::heap_in_use());
        if self.is_fragmented.get() {
            counted.min(self.promised(tcp) + self.level(Level::Handshakes))
        } else {
            counted
        }
    }

    /// What is reserved, beyond the small buffers that are in use already.
    #[inline]
    fn promised(&self, tcp: &Tcp<'_>) -> usize {
        self.reserved.get().saturating_sub(tcp.buffered_small()) + self.promised_to_host.get()
    }

    /// The memory that is neither allocated nor promised.
    #[inline]
    pub fn free(&self, tcp: &Tcp<'_>) -> usize {
        self.unallocated(tcp).saturating_sub(self.promised(tcp))
    }

    /// The free memory that counts towards `level`. Above [`Level::LargeBuffers`] that includes
    /// TCP's larger buffers, which shrink as memory gets short, so push-back comes before refusal.
    #[inline]
    pub fn free_towards(&self, level: Level, tcp: &Tcp<'_>) -> usize {
        let free = self.free(tcp);
        let can_shrink = level > Level::LargeBuffers && free >= self.level(Level::LargeBuffers);
        free + if can_shrink { tcp.buffered() - tcp.buffered_small() } else { 0 }
    }

    /// The bytes that are in use or promised, and the limit on them, for the metrics.
    pub fn usage(&self, tcp: &Tcp<'_>, heap_len: usize) -> (usize, usize) {
        let limit = if self.limit.get() == 0 { heap_len } else { self.limit.get() };
        (platform::heap_in_use().saturating_sub(tcp.cached()) + self.promised(tcp), limit)
    }

    /// Gives TCP whatever the service does not use, and sheds connections if memory is short.
    #[inline]
    pub fn update(&self, stack: &mut Stack, now: Instant) {
        if self.limit.get() == 0 {
            return;
        }
        let mut tcp = stack.tcp();
        self.is_fragmented.set(!platform::refill_heap_reserve());
        let free = self.free(&tcp);
        if tcp.connections() == 0 {
            self.size.set(free);
        }
        let room = free.saturating_sub(self.level(Level::Connections)) / CLIENT_FOOTPRINT;
        let budget = tcp.buffered() + self.unallocated(&tcp);
        // A large buffer whose reader has stalled cannot shrink, so they never share more than half.
        let beyond_half = budget.saturating_sub(tcp.buffered_small() + self.size.get() / 2);
        let small = beyond_half.max(self.level(Level::LargeBuffers) + self.promised(&tcp));
        tcp.set_memory(budget, Reserves { small, send: self.level(Level::Receive) }, room);
        // Spare buffers count as free, but the service can allocate only what is back in the heap.
        tcp.keep_unused(self.level(Level::Plenty));
        let lacking =
            self.level(Level::Plenty).saturating_sub(self.free_towards(Level::Plenty, &tcp));
        if lacking > 0 && self.last_shed.get().is_none_or(|at| at + SHED_INTERVAL <= now) {
            self.last_shed.set(Some(now));
            stack.shed(lacking.div_ceil(CLIENT_FOOTPRINT).min(SHED_BATCH));
        }
    }
}

//! One memory budget for a service's connections, requests and buffers.
//!
//! Nothing is set aside for any of them. The budget is the heap, and what counts against it is what
//! the allocator has handed out, so a service's own data counts too. Each kind of work may begin
//! only while the free memory is above its [`Level`]. Work that brings in more load stops first,
//! and work that finishes what has begun stops last.
//!
//! A transfer needs TCP's smallest buffers to make progress, but takes them only now and then. It
//! holds a [`Reservation`] for them, which counts as used. So transfers that all become busy at once
//! neither jam each other nor take what a health check needs.

use std::time::Duration;

pub use pinnace_stack::MinRate;
use pinnace_stack::Stack;

pub use crate::budget::Level;
use crate::{
    budget::CLIENT_FOOTPRINT,
    net::{TcpListener, TooLittleMemory},
    system::system,
};

/// TCP's smallest receive buffer, and its smallest send buffer with the state of the data in flight.
const RECEIVE_FOOTPRINT: usize = 2 << 10;
const SEND_FOOTPRINT: usize = 2700;

/// Memory that is kept free for a transfer's smallest TCP buffers, until this is dropped.
pub struct Reservation(usize);

impl Reservation {
    /// Reserves for a transfer that only sends, or for one that also receives.
    #[inline]
    pub fn new(also_receives: bool) -> Self {
        let len = if also_receives { SEND_FOOTPRINT + RECEIVE_FOOTPRINT } else { SEND_FOOTPRINT };
        system().memory.reserved.update(|sum| sum + len);
        Self(len)
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        system().memory.reserved.update(|sum| sum - self.0);
    }
}

/// Makes TCP share the heap with the service, instead of having a fixed part of it. At most `count`
/// connections may be open, if that is given. An idle one has a task of `bytes_each`.
pub fn share(count: Option<usize>, bytes_each: usize) -> Result<(), TooLittleMemory> {
    let system = system();
    let (heap_len, budget) = (system.platform.heap_len, &system.memory);
    if count.is_some() {
        crate::net::limit_connections(count, bytes_each)?;
    }
    // The margin is for fragmentation, for tables that double, for one batch of frames, and for the
    // allocator's reserve.
    let margin = heap_len / 16 + (512 << 10);
    budget.limit.set(heap_len.saturating_sub(margin).max(1));
    let stack = &mut *system.stack.borrow_mut();
    let most = heap_len / (Stack::CONNECTION_FOOTPRINT + bytes_each);
    stack.tcp().set_limits(count.unwrap_or(most), heap_len);
    budget.size.set(budget.free(&stack.tcp()));
    budget.update(stack, system.now.get());
    Ok(())
}

/// Whether `len` more bytes would leave the free memory at `level` or above. Without a call of
/// [`share`] there is no budget, and this is true.
#[inline]
pub fn has_room(len: usize, level: Level) -> bool {
    let system = system();
    let budget = &system.memory;
    budget.free_towards(level, &system.stack.borrow_mut().tcp()) >= budget.level(level) + len
        || budget.limit.get() == 0
}

/// Whether the free memory has been below [`Level::Plenty`] within the last `span`.
pub fn was_short_within(span: Duration) -> bool {
    let system = system();
    system.memory.last_shed.get().is_some_and(|at| system.now.get() <= at + span)
}

/// Makes `listener` ignore new clients while the free memory is below `level`.
pub fn accept_down_to(listener: &TcpListener, level: Level) {
    let (system, budget) = (system(), &system().memory);
    let margin = budget.level(level).saturating_sub(budget.level(Level::Connections));
    system.stack.borrow_mut().tcp().set_margin(listener.0, margin / CLIENT_FOOTPRINT);
}

/// The size of the heap, in bytes.
pub fn heap_len() -> usize {
    system().platform.heap_len
}

//! Sockets on the guest's own TCP/IP stack. Each works on IPv4 and IPv6 at once.

mod tcp;
mod udp;

pub use pinnace_stack::Error;
use pinnace_stack::Stack;
pub use tcp::{TcpListener, TcpStream};
pub use udp::UdpSocket;

use crate::platform::system;

/// The connections asked for do not fit in the guest's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{connections} connections need {needed_mib} MiB of memory; \
     give the guest that much, as with --mem {needed_mib}, or allow fewer connections"
)]
pub struct TooLittleMemory {
    connections: usize,
    needed_mib: usize,
}

/// Sets how many TCP connections may be open, so that they can never exhaust the heap.
///
/// Each needs the stack's buffers and `bytes_each` for the service. `None` allows as
/// many as fit. Until this is called, connections may take half of the heap.
pub fn limit_connections(
    count: Option<usize>,
    bytes_each: usize,
) -> Result<usize, TooLittleMemory> {
    const RESERVE: usize = Stack::FOOTPRINT + (1 << 20);
    let (system, each) = (system(), Stack::CONNECTION_FOOTPRINT.saturating_add(bytes_each));
    let fit = system.platform.heap_len.saturating_sub(RESERVE) / each;
    let connections = count.unwrap_or(fit.max(1));
    if connections > fit {
        // The program and its stack come out of the same memory.
        let needed = connections.saturating_mul(each).saturating_add(RESERVE + (2 << 20));
        return Err(TooLittleMemory { connections, needed_mib: needed.div_ceil(1 << 20) });
    }
    system.stack.borrow_mut().tcp().set_limit(connections);
    Ok(connections)
}

#[inline]
fn stack() -> core::cell::RefMut<'static, Stack> {
    system().stack.borrow_mut()
}

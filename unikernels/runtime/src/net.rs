//! Sockets on the guest's own TCP/IP stack. Each works on IPv4 and IPv6 at once.
//!
//! A connection to an address that `pinnace run --grant` names is made by the host instead.

mod flow_control;
mod host;
mod tcp;
mod udp;

#[doc(hidden)]
pub use pinnace_stack::CloseMode;
use pinnace_stack::Stack;
pub use pinnace_stack::{Error, KeepAlive};
pub use tcp::{TcpListener, TcpStream};
pub use udp::UdpSocket;

use crate::system::system;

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

/// Divides the heap, so that TCP connections can never exhaust it. Returns the bytes that are
/// left for the service, which are as many as the stack's buffers get.
///
/// `count` connections may be open, or with `None` as many as fit in half of the heap. Each has a
/// task of `bytes_each`. Until this is called, connections and buffers may take a quarter each.
pub fn limit_connections(
    count: Option<usize>,
    bytes_each: usize,
) -> Result<usize, TooLittleMemory> {
    const RESERVE: usize = Stack::FOOTPRINT + (1 << 20);
    const MIN_REMAINDER: usize = 512 << 10;
    /// A task's entries and its timer's, in tables that have just doubled in size.
    const TASK: usize = 224;
    let (system, each) =
        (system(), (Stack::CONNECTION_FOOTPRINT + TASK).saturating_add(bytes_each));
    let available = system.platform.heap_len.saturating_sub(RESERVE);
    let connections = count.unwrap_or((available / 2 / each).max(1));
    let taken = connections.saturating_mul(each);
    let Some(rest) = available.checked_sub(taken).filter(|&rest| rest >= MIN_REMAINDER) else {
        // The program and its stack come out of the same memory.
        let needed = taken.saturating_add(RESERVE + MIN_REMAINDER + (2 << 20));
        return Err(TooLittleMemory { connections, needed_mib: needed.div_ceil(1 << 20) });
    };
    system.stack.borrow_mut().tcp().set_limits(connections, rest / 2);
    Ok(rest / 2)
}

/// The name servers that the guest's network has: those of `dns=`, or else of its lease and its routers.
#[doc(hidden)]
pub fn name_servers() -> Vec<std::net::IpAddr> {
    stack().name_servers()
}

#[inline]
fn stack() -> std::cell::RefMut<'static, Stack> {
    system().stack.borrow_mut()
}

/// Copies as many bytes as fit, and returns how many.
#[inline]
fn copy(to: &mut [u8], from: &[u8]) -> usize {
    let len = to.len().min(from.len());
    to[..len].copy_from_slice(&from[..len]);
    len
}

/// Whether connections come from the relay of published ports, and that can name their clients.
#[doc(hidden)]
pub fn has_relay() -> bool {
    crate::arguments("relay").any(|it| it == "proxy")
}

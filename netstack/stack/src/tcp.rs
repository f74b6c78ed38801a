//! TCP, in three layers: [`Tcp`] is what programs call, `table` finds connections and
//! decides when each starts and ends, and `pinnace-tcp` is one connection's protocol.

mod admission;
mod connection;

mod sockets;
mod table;
mod wire;

pub use connection::FOOTPRINT;

pub use sockets::{ConnectionId, ListenerId, Tcp};
pub use table::Table;

/// The upper half of the ports, from any on and round.
pub fn ephemeral_ports(start: u64) -> impl Iterator<Item = u16> {
    const FIRST: u16 = 1 << 15;
    let [low, high, ..] = start.to_le_bytes();
    let start = u16::from_le_bytes([low, high]) | FIRST;
    (start..=u16::MAX).chain(FIRST..start)
}

//! TCP, in three layers: [`Tcp`] is what programs call, `table` finds connections and
//! decides when each starts and ends, and `machine` is one connection's protocol.

mod connection;
mod machine;
mod sockets;
mod table;

use rand_chacha::{ChaCha20Rng, rand_core::Rng};

pub use machine::FOOTPRINT;
pub use sockets::{ConnectionId, ListenerId, Tcp};
pub use table::Table;

/// The dynamic ports (RFC 6335), from a random one on and round.
pub fn ephemeral_ports(random: &mut ChaCha20Rng) -> impl Iterator<Item = u16> + use<> {
    const FIRST: u16 = 49_152;
    let [low, high, ..] = random.next_u32().to_le_bytes();
    let start = u16::from_le_bytes([low, high]) | FIRST;
    (start..=u16::MAX).chain(FIRST..start)
}

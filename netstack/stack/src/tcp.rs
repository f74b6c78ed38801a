//! TCP, in three layers: [`Tcp`] is what applications call, `table` finds connections and decides
//! when each starts and ends, and `pinnace-tcp` runs the protocol for one connection.

mod admission;
mod connection;
mod output;
mod sockets;
mod table;

pub use connection::FOOTPRINT;
pub use sockets::{ConnectionId, ListenerId, Tcp};
pub use table::ConnectionTable;

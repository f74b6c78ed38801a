//! DHCP (RFC 2131). [`Message`] reads a message of either side, [`Lease`] is what a server's options
//! amount to, and [`Client`] gets a lease and keeps it.

mod client;
mod lease;
mod message;

pub use self::{
    client::{Action, Client, Outgoing},
    lease::Lease,
    message::{Kind, Message},
};

/// The UDP port of servers.
pub const SERVER_PORT: u16 = 67;
/// The UDP port of clients.
pub const CLIENT_PORT: u16 = 68;

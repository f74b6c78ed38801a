//! The HTTP/2 wire format (RFC 9113), for a server and for a proxy's client side.
//!
//! | Module | Job |
//! |---|---|
//! | `frame`, `reader`, `hpack`, `head` | encode frames and headers, and parse and check a peer's |
//! | `endpoint`, `flood` | settings, pings, the connection's windows, and the limits on floods |
//! | `session`, `stream_state`, `inbound` | what a server knows of one connection and its streams |
//! | `connection`, `stream`, `tasks`, `server` | run a handler for each stream, and move the bytes |
//! | [`client`] | one request at a time to an upstream |
//!
//! Memory follows use, as it does in HTTP/1. Between requests a connection keeps only its
//! [`Session`]. A response is framed only as far as the socket has room for it, so a download that
//! waits holds no buffer. A request's body waits in its stream, whose window opens as the handler reads.

pub mod client;
mod connection;
mod endpoint;
mod flood;
mod frame;
mod head;
mod hpack;
mod inbound;
mod reader;
mod server;
mod session;
mod socket;
mod stream;
mod stream_state;
mod tasks;

pub use self::{
    frame::ErrorCode,
    server::{Outcome, Server},
    session::Session,
    socket::{Need, Socket, Wait},
};

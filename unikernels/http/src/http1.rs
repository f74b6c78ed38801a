//! The HTTP/1.0 and HTTP/1.1 wire format (RFC 9112), for a server and for a proxy's client side.

mod chunked;
pub mod client;
mod decoder;
mod head;
pub(crate) mod server;
mod stream;

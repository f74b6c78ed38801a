//! TCP. `connection` and `acceptor` poll the stack; `stream` and `listener` block on them.

mod acceptor;
mod connection;
mod listener;
mod stream;

#[cfg(feature = "tokio")]
pub use self::{acceptor::Acceptor, connection::Connection};
pub use self::{
    listener::{Incoming, TcpListener},
    stream::TcpStream,
};

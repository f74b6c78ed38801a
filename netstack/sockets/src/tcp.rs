//! TCP. `connection` and `acceptor` poll the stack; `stream` and `listener` block on them.

mod acceptor;
mod connection;
mod listener;
mod stream;

use std::{io, num::NonZeroU8};

#[cfg(feature = "tokio")]
pub use self::{acceptor::Acceptor, connection::Connection};
pub use self::{
    listener::{Incoming, TcpListener},
    stream::TcpStream,
};

pub const DEFAULT_TTL: NonZeroU8 = NonZeroU8::new(64).unwrap();

pub fn hop_limit(ttl: u32) -> io::Result<NonZeroU8> {
    u8::try_from(ttl).ok().and_then(NonZeroU8::new).ok_or(rustix::io::Errno::INVAL.into())
}

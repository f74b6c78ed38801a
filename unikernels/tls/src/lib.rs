//! A TLS 1.3 and 1.2 server that does no I/O.
//!
//! rustls does the handshake, on a provider that joins it to the RustCrypto crates. It then
//! hands over the keys, as it would to a kernel, and a [`Session`] frames the records. That
//! way data is decrypted in place, a request allocates nothing, and an idle connection
//! holds no [`Buffers`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod acceptor;
mod buffers;
mod identity;
mod key;
mod protection;
mod provider;
mod session;
mod tickets;

use core::time::Duration;

pub use acceptor::{Acceptor, Handshake};
pub use buffers::Buffers;
pub use identity::{Identity, name_matches};
pub use key::{Key, KeyError};
// For the fuzzer's client.
#[doc(hidden)]
pub use provider::new as provider;
pub use session::Session;

/// What a server needs of its platform.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    /// Fills bytes from a cryptographic generator.
    pub random: fn(&mut [u8]),
    /// The time since 1970 began.
    pub unix_time: fn() -> Duration,
}

/// Why a connection cannot go on. An alert may wait in its [`Buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// rustls refused the handshake, or the client gave it up.
    #[error("the handshake failed")]
    Handshake,
    /// The client speaks plain HTTP, by its first byte.
    #[error("the client does not speak TLS")]
    Plaintext,
    /// A record or a handshake message is over its limit.
    #[error("a record is too long")]
    Overflow,
    /// A record was changed on its way.
    #[error("a record is not authentic")]
    Forged,
    /// A record has no place here, as a renegotiation has none.
    #[error("a record is out of place")]
    Unexpected,
    /// The client sent a fatal alert.
    #[error("the client sent alert {0}")]
    Alert(u8),
    /// The key has protected all that it safely can, and TLS 1.2 cannot change it.
    #[error("the key is used up")]
    Exhausted,
}

//! The error of a handshake or a session.

/// Why a connection cannot go on. An alert may be waiting to be sent in its
/// [`Buffers`](crate::Buffers).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// rustls refused the handshake, or the client aborted it.
    #[error("the handshake failed")]
    Handshake,
    /// The client's first byte is that of a plain HTTP request.
    #[error("the client does not speak TLS")]
    Plaintext,
    /// A record or a handshake message is over its limit.
    #[error("a record is too long")]
    Overflow,
    /// A record failed authentication.
    #[error("a record is not authentic")]
    BadRecordMac,
    /// A record is not allowed at this point. A renegotiation never is.
    #[error("a record is unexpected")]
    Unexpected,
    /// The client sent a fatal alert.
    #[error("the client sent alert {0}")]
    Alert(u8),
    /// The key has encrypted as many records as is safe, and TLS 1.2 cannot update it.
    #[error("the key is used up")]
    KeyExhausted,
}

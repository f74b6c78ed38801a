//! What the HTTP/2 server needs of a connection beyond a [`Transport`].

use core::task::{Context, Poll};

use pinnace_time::Instant;

use crate::{error::Error, transport::Transport};

/// A client's connection, which many streams share. None of these calls has a timeout.
pub trait Socket: Transport {
    /// Reads some bytes, and returns how many. Zero is the end of the stream.
    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>>;

    /// Makes room for up to `wanted` bytes, and returns how many can be written without waiting.
    /// That is at least 256, or all that is wanted.
    fn poll_reserve(
        &mut self,
        context: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<Result<usize, Error>>;

    /// Writes some bytes, and returns how many.
    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8])
    -> Poll<Result<usize, Error>>;

    /// Sends any buffered bytes.
    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>>;

    /// Whether bytes that were written are still on their way.
    fn is_sending(&self) -> bool;

    /// Whether the socket holds input that it cannot deliver yet, such as part of a TLS record.
    fn has_partial_input(&self) -> bool;

    /// The time on a monotonic clock.
    fn now(&self) -> Instant;

    /// Whether there is memory for `need`.
    fn has_memory_for(&mut self, need: Need) -> bool;

    /// Has the task woken by the deadline of `wait`. Ready if the connection must give way to others.
    fn poll_wait(&mut self, context: &mut Context<'_>, wait: Wait) -> Poll<Error>;
}

/// Something that a connection can do without while memory is short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// A stream beside those that the connection has.
    FurtherStream,
    /// This many more bytes for request bodies that their handlers have not read.
    BodyBuffers(usize),
}

/// What a connection waits for.
#[derive(Clone, Copy)]
pub struct Wait {
    /// The next deadline, which is in the future.
    pub until: Instant,
    /// Whether no stream is open.
    pub is_idle: bool,
    /// Whether a transfer is held up by the client, for lack of its data or of a window.
    pub is_for_client: bool,
    /// How many bytes of bodies have moved in either direction since the last wait.
    pub moved: usize,
}

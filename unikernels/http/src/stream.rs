//! The interface between HTTP's semantics and a protocol version's encoding.

use alloc::vec::Vec;
use core::{
    convert::Infallible,
    net::SocketAddr,
    task::{Context, Poll},
};

use crate::{
    error::Error,
    headers::{HeaderList, Headers},
    limits::Limits,
    status::Status,
};

/// Carries one request's body in and its response out, in some version's wire format.
///
/// The caller has applied the rules that all versions share: headers are valid and within their
/// limit, a body has its declared length, and a response that must have no body gets none. It makes
/// the calls for a response in this order:
///
/// 1. [`begin_head`](Self::begin_head), and for each header [`begin_header`](Self::begin_header)
///    and [`end_header`](Self::end_header). It may start over, since nothing has been sent.
/// 2. [`end_head`](Self::end_head) and [`send_head`](Self::send_head), or else
///    [`upgrade`](Self::upgrade).
/// 3. [`send_data`](Self::send_data) and [`flush`](Self::flush), any number of times.
/// 4. [`end_body`](Self::end_body) if the body's length was unknown, and a last `flush`.
///
/// Any of the futures may be dropped. After one that sends, the response is not continued.
pub trait RequestStream {
    /// The client's address, if it has one.
    fn peer(&self) -> Option<SocketAddr>;

    /// Whether the request came over TLS.
    fn is_secure(&self) -> bool;

    /// Ready once the client can no longer want the response.
    fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()>;

    /// Ready once the connection has been reset. A client that has only shut its sending side is not gone.
    fn poll_reset(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    /// Gives this request a body limit, a body timeout and a send timeout of its own, before its body is read.
    fn set_limits(&mut self, _: &Limits) {}

    /// Sends the head that has been begun as an interim response, if the client can take one.
    async fn send_interim(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Tells a client that expects `100 Continue` to send its body. Repeating this does nothing.
    async fn send_continue(&mut self) -> Result<(), Error>;

    /// Reads some of the request's body, after `send_continue` if that is due. Zero is the body's
    /// end. Dropping the future loses no data.
    async fn read_body(&mut self, buffer: &mut [u8]) -> Result<usize, Error>;

    /// The request's trailers, once its body has been read to the end.
    fn take_trailers(&mut self) -> HeaderList;

    /// Notes that the request is being refused, so the rest of it will not be read.
    fn abandon_request(&mut self);

    /// Starts a response's head with the `Server` and `Date` headers, discarding any unsent head.
    fn begin_head(&mut self, status: Status);

    /// Starts a header, and returns the buffer to append its value to. That buffer holds the head
    /// so far and nothing else, so its length is what the limit on a head applies to.
    fn begin_header(&mut self, name: &[u8]) -> &mut Vec<u8>;

    /// Ends the header whose value has been appended.
    fn end_header(&mut self);

    /// Completes the head with what it says of the body. `has_body` is false if no data will follow
    /// whatever the length says, as in a response to `HEAD`.
    fn end_head(&mut self, length: BodyLength, has_body: bool);

    /// Sends the completed head.
    async fn send_head(&mut self) -> Result<(), Error>;

    /// Waits until the client can take more, and returns how many bytes of data one
    /// [`send_data`](Self::send_data) can then send without waiting, after any unsent head. That is
    /// at most `wanted`. It is zero if the head takes all the room, or if a flow-control window is
    /// closed, which is not waited for because the end of a body needs none.
    async fn reserve(&mut self, wanted: usize) -> Result<usize, Error>;

    /// Sends all of `data` as the next part of the body. It may be empty.
    async fn send_data(&mut self, data: Data<'_>) -> Result<(), Error>;

    /// Ends a body of unknown length, with these trailers if the protocol can carry them.
    async fn end_body(&mut self, trailers: Headers<'_>) -> Result<(), Error>;

    /// Sends whatever has been buffered.
    async fn flush(&mut self) -> Result<(), Error>;

    /// Completes and sends the head of a 101. Returns the bytes of the new protocol which the client
    /// has sent already.
    async fn upgrade(&mut self) -> Result<&[u8], Error>;
}

/// What a response's head says about the length of its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyLength {
    /// Nothing, because the status allows no body.
    NotAllowed,
    /// The body has this many bytes.
    Known(u64),
    /// The length is unknown until the body ends.
    Unknown,
}

/// Bytes to send.
#[derive(Clone, Copy)]
pub enum Data<'a> {
    /// Bytes that must be copied.
    Borrowed(&'a [u8]),
    /// Bytes that can be referred to until they are delivered.
    Static(&'static [u8]),
}

impl<'a> Data<'a> {
    /// The bytes, of either kind.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let (Self::Borrowed(bytes) | Self::Static(bytes)) = self;
        bytes
    }

    /// The first `len` bytes, or all if there are fewer, and the rest.
    #[inline]
    pub fn split_at(self, len: usize) -> (Self, Self) {
        let len = len.min(self.bytes().len());
        match self {
            Self::Borrowed(bytes) => (Self::Borrowed(&bytes[..len]), Self::Borrowed(&bytes[len..])),
            Self::Static(bytes) => (Self::Static(&bytes[..len]), Self::Static(&bytes[len..])),
        }
    }
}

/// The stream type of a [`Transport`](crate::Transport) that has no stream. It has no values.
#[rustfmt::skip]
impl RequestStream for Infallible {
    fn peer(&self) -> Option<SocketAddr> { match *self {} }
    fn is_secure(&self) -> bool { match *self {} }
    fn poll_gone(&mut self, _: &mut Context<'_>) -> Poll<()> { match *self {} }
    async fn send_continue(&mut self) -> Result<(), Error> { match *self {} }
    async fn read_body(&mut self, _: &mut [u8]) -> Result<usize, Error> { match *self {} }
    fn take_trailers(&mut self) -> HeaderList { match *self {} }
    fn abandon_request(&mut self) { match *self {} }
    fn begin_head(&mut self, _: Status) { match *self {} }
    fn begin_header(&mut self, _: &[u8]) -> &mut Vec<u8> { match *self {} }
    fn end_header(&mut self) { match *self {} }
    fn end_head(&mut self, _: BodyLength, _: bool) { match *self {} }
    async fn send_head(&mut self) -> Result<(), Error> { match *self {} }
    async fn send_data(&mut self, _: Data<'_>) -> Result<(), Error> { match *self {} }
    async fn reserve(&mut self, _: usize) -> Result<usize, Error> { match *self {} }
    async fn end_body(&mut self, _: Headers<'_>) -> Result<(), Error> { match *self {} }
    async fn flush(&mut self) -> Result<(), Error> { match *self {} }
    async fn upgrade(&mut self) -> Result<&[u8], Error> { match *self {} }
}

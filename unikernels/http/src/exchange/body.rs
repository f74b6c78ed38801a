//! A response's body that is sent in parts.

use super::{Exchange, MAX_RESPONSE_HEAD, Sent};
use crate::{
    error::Error,
    headers::{Headers, is_settable},
    stream::{Data, RequestStream},
    transport::Transport,
};

/// The body of a response whose head has been sent.
#[must_use = "a body must be finished"]
pub struct Body<'a, T> {
    exchange: Exchange<'a, T>,
    remaining: Remaining,
}

/// What a body can still take.
#[derive(Clone, Copy)]
enum Remaining {
    /// The response has no body, so writes are discarded.
    Omitted,
    Exactly(u64),
    Any,
    /// A write failed or was cancelled, so how much of it was sent is unknown.
    Interrupted,
}

impl<'a, T: Transport> Body<'a, T> {
    pub(super) fn new(exchange: Exchange<'a, T>, len: Option<u64>, has_body: bool) -> Self {
        let remaining = len.map_or(Remaining::Any, Remaining::Exactly);
        Self { exchange, remaining: if has_body { remaining } else { Remaining::Omitted } }
    }

    /// Reads some of the request's body, as [`Exchange::read`] does.
    pub fn read(&mut self, buffer: &mut [u8]) -> impl Future<Output = Result<usize, Error>> {
        self.exchange.read(buffer)
    }

    /// Sends the next part of the body. This waits while the client is behind.
    ///
    /// If the future is dropped with some of `bytes` unsent, the body cannot be continued: later
    /// calls fail with [`Error::WrongLength`].
    pub fn write(&mut self, bytes: &[u8]) -> impl Future<Output = Result<(), Error>> {
        self.write_data(Data::Borrowed(bytes))
    }

    /// Sends a static part of the body, as [`write`](Self::write) does but without copying it.
    pub fn write_static(
        &mut self,
        bytes: &'static [u8],
    ) -> impl Future<Output = Result<(), Error>> {
        self.write_data(Data::Static(bytes))
    }

    /// Ends the body.
    pub fn finish(self) -> impl Future<Output = Result<Sent, Error>> {
        self.finish_with_trailers(Headers::NONE)
    }

    /// Ends the body with trailers, which are sent only if its length was not declared.
    #[doc(hidden)]
    pub async fn finish_with_trailers(mut self, trailers: Headers<'_>) -> Result<Sent, Error> {
        let mut len = 0;
        for (name, value) in trailers.iter() {
            len += name.len() + value.len();
            if len > MAX_RESPONSE_HEAD
                || !str::from_utf8(name).is_ok_and(|it| is_settable(it, value))
            {
                return Err(Error::BadField);
            }
        }
        match self.remaining {
            Remaining::Exactly(1..) | Remaining::Interrupted => return Err(Error::WrongLength),
            Remaining::Any => self.exchange.stream().end_body(trailers).await?,
            Remaining::Exactly(0) | Remaining::Omitted => {}
        }
        self.exchange.stream().flush().await.map(|()| Sent(()))
    }

    /// Waits until the client can take more, and returns how many of `wanted` bytes the next
    /// [`write`](Self::write) sends without waiting. A caller can so leave the rest at its source.
    #[doc(hidden)]
    pub fn reserve(&mut self, wanted: usize) -> impl Future<Output = Result<usize, Error>> {
        self.exchange.stream().reserve(wanted)
    }

    /// The exchange, for code that reads the request both before and after the response begins.
    #[doc(hidden)]
    pub fn exchange(&mut self) -> &mut Exchange<'a, T> {
        &mut self.exchange
    }

    async fn write_data(&mut self, data: Data<'_>) -> Result<(), Error> {
        let len = data.bytes().len() as u64;
        let afterwards = match self.remaining {
            Remaining::Omitted => return Ok(()),
            Remaining::Interrupted => return Err(Error::WrongLength),
            Remaining::Exactly(owed) => {
                Remaining::Exactly(owed.checked_sub(len).ok_or(Error::WrongLength)?)
            }
            Remaining::Any => Remaining::Any,
        };
        self.remaining = Remaining::Interrupted;
        self.exchange.stream().send_data(data).await?;
        self.remaining = afterwards;
        self.exchange.state.bytes_sent += len;
        self.exchange.stream().flush().await
    }
}

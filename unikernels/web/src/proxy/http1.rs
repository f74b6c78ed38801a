//! One request's use of an upstream connection.

use alloc::vec::Vec;
use core::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use pinnace_http::{
    Error, Exchange, Request, Transport,
    forward::{self, ForwardedRequest},
    http1::client::{self, Framing, chunk_size_line},
};
use pinnace_runtime::{
    net::{self, CloseMode},
    time::{self, Sleep},
};

use super::{failure::Failure, stream::UpstreamStream};
use crate::scratch::Scratch;

/// The most bytes of a request's body that are forwarded at once.
const MAX_CHUNK: u16 = 16_000;
/// The room in front of those bytes for a chunk's size line.
const SIZE_LINE_LEN: usize = 6;
/// What a chunk takes besides its data: its size line, and the line end after it.
const CHUNK_OVERHEAD: usize = SIZE_LINE_LEN + 2;

/// How long a request waits for its upstream, and whether it goes on waiting once its client has shut its
/// sending side.
#[derive(Clone, Copy)]
pub struct WaitLimits {
    pub timeout: Duration,
    pub ignores_half_close: bool,
}

impl WaitLimits {
    pub fn is_client_gone(
        self,
        context: &mut Context<'_>,
        client: &mut Exchange<'_, impl Transport>,
    ) -> bool {
        if self.ignores_half_close { client.poll_reset(context) } else { client.poll_gone(context) }
            .is_ready()
    }
}

/// Writes as much of `bytes` as the stream takes, and removes that from them.
pub fn write_available(
    stream: &mut UpstreamStream,
    context: &mut Context<'_>,
    bytes: &mut Vec<u8>,
) -> Result<(), net::Error> {
    while !bytes.is_empty()
        && let Poll::Ready(len) = stream.poll_write(context, bytes)?
    {
        bytes.drain(..len);
    }
    Ok(())
}

/// A request in flight on an upstream connection.
///
/// Dropping it resets the connection if the response's body is under way, or the upstream is behind
/// with the request's. Otherwise the upstream gets what was written and a FIN, and a reset if it then
/// answers.
pub struct UpstreamCall<'a> {
    pub stream: UpstreamStream,
    pub scratch: &'a Scratch,
    pub request: &'a Request<'a>,
    /// The end of a chunked body, with its trailers, as far as it is yet to be written.
    last_chunk: Vec<u8>,
    /// The framing of the request's body, or `Empty` once all of that has been read from the client.
    framing: Framing,
    /// The upstream took no more of the request. It may still have answered.
    write_failed: bool,
    /// Whether dropping the call resets the connection.
    resets: bool,
    wait_limits: WaitLimits,
    timer: Sleep,
}

impl<'a> UpstreamCall<'a> {
    pub fn new(
        stream: UpstreamStream,
        request: &'a Request<'a>,
        wait_limits: WaitLimits,
        scratch: &'a Scratch,
    ) -> Self {
        let (write_failed, resets) = (false, false);
        let (framing, last_chunk, timer) =
            (Framing::of(request), Vec::new(), time::sleep(wait_limits.timeout));
        Self {
            stream,
            scratch,
            request,
            last_chunk,
            framing,
            write_failed,
            resets,
            wait_limits,
            timer,
        }
    }

    /// Sends the request's head. In the rare case that it does not fit at once, it is built again
    /// for each part, so that it takes no memory in between.
    pub async fn send_head(&mut self, request: &ForwardedRequest<'_>) -> Result<(), Failure> {
        let mut sent = 0;
        poll_fn(|context| {
            let mut head = self.scratch.head();
            client::write_request_head(request, &mut head);
            while sent < head.len() && !self.write_failed {
                match self.stream.poll_write(context, &head[sent..]) {
                    Poll::Ready(Ok(len)) => sent += len,
                    Poll::Pending if self.stream.poll_unread(context).is_pending() => {
                        return self.poll_timeout(context);
                    }
                    _ => self.write_failed = true,
                }
            }
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Waits for more of the response, and meanwhile sends the upstream the request's body. Returns
    /// how many bytes can be read from the [`stream`](Self::stream). A call that `is_conversation` has
    /// a client with no short timeout of its own, and so times out when both sides are silent.
    pub async fn receive(
        &mut self,
        client: &mut Exchange<'_, impl Transport>,
        is_conversation: bool,
    ) -> Result<usize, Failure> {
        self.timer.reset(time::now() + self.wait_limits.timeout);
        poll_fn(|context| {
            // A slow client has a timeout of its own, and is not the upstream's fault.
            let waits_for_client = self.send_body(context, client)?.is_pending();
            match self.stream.poll_unread(context)? {
                Poll::Ready(0) => Poll::Ready(Err(Failure::Closed)),
                Poll::Ready(len) => Poll::Ready(Ok(len)),
                Poll::Pending if waits_for_client && !is_conversation => Poll::Pending,
                Poll::Pending if self.wait_limits.is_client_gone(context, client) => {
                    Poll::Ready(Err(Error::Disconnected.into()))
                }
                Poll::Pending => self.poll_timeout(context),
            }
        })
        .await
    }

    fn poll_timeout<T>(&mut self, context: &mut Context<'_>) -> Poll<Result<T, Failure>> {
        Pin::new(&mut self.timer).poll(context).map(|()| Err(Failure::TimedOut))
    }

    /// Sends as much of the body as the upstream takes. `Pending` means waiting for the client.
    fn send_body(
        &mut self,
        context: &mut Context<'_>,
        client: &mut Exchange<'_, impl Transport>,
    ) -> Poll<Result<(), Error>> {
        while self.framing != Framing::Empty && !self.write_failed {
            let most = usize::from(MAX_CHUNK) + CHUNK_OVERHEAD;
            let Poll::Ready(room) = self.stream.poll_reserve(context, most) else {
                self.set_resets(true);
                break;
            };
            let Ok(room) = room else {
                self.write_failed = true;
                break;
            };
            let mut buffer = self.scratch.buffer();
            let space = &mut buffer[SIZE_LINE_LEN..][..room.min(most) - CHUNK_OVERHEAD];
            let len = ready!(pin!(client.read(space)).poll(context))?;
            let mut part = SIZE_LINE_LEN..SIZE_LINE_LEN + len;
            if self.framing == Framing::Chunked && len == 0 {
                let trailers = client.take_trailers();
                let trailers = forward::request_trailers(self.request, trailers.as_headers());
                client::write_last_chunk(trailers.as_headers().iter(), &mut self.last_chunk);
            } else if self.framing == Framing::Chunked {
                let (line, padding) = chunk_size_line(u16::try_from(len).unwrap_or(MAX_CHUNK));
                buffer[..SIZE_LINE_LEN].copy_from_slice(&line);
                buffer[part.end..][..2].copy_from_slice(b"\r\n");
                part = padding..part.end + 2;
            }
            self.write_failed = self.stream.write_reserved(&buffer[part]).is_err();
            if len == 0 {
                self.framing = Framing::Empty;
            }
            self.timer.reset(time::now() + self.wait_limits.timeout);
        }
        self.write_failed |=
            write_available(&mut self.stream, context, &mut self.last_chunk).is_err();
        Poll::Ready(Ok(()))
    }

    /// Sets whether dropping the call resets the connection.
    pub fn set_resets(&mut self, resets: bool) {
        if core::mem::replace(&mut self.resets, resets) != resets {
            self.stream.tcp.set_close_mode(if resets {
                CloseMode::Reset
            } else {
                CloseMode::ResetOnInput
            });
        }
    }

    /// Ends the call after a whole response. Returns the connection if the whole request was sent.
    pub fn finish(mut self) -> Option<UpstreamStream> {
        self.set_resets(false);
        (self.framing == Framing::Empty && self.last_chunk.is_empty() && !self.write_failed)
            .then_some(self.stream)
    }

    /// Forwards what the client sent `early`, before the 101, and returns the connection.
    pub async fn into_tunnel(mut self, early: &[u8]) -> Result<UpstreamStream, Failure> {
        time::timeout(self.wait_limits.timeout, self.stream.write_all(early))
            .await
            .ok_or(Failure::TimedOut)??;
        Ok(self.stream)
    }
}

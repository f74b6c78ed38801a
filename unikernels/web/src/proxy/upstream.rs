//! One request's use of an upstream connection.

use core::{
    future::poll_fn,
    net::SocketAddr,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use pinnace_http::{
    Error, Exchange, Transport,
    http1::client::{BadResponse, Framing, chunk_size_line},
};
use pinnace_runtime::{
    net::{self, TcpStream},
    time::{self, Sleep},
};

use super::ProxyBuffers;

/// The most bytes of a request's body that are forwarded at once.
const MAX_CHUNK: u16 = 16_000;
/// The room in front of those bytes for a chunk's size line.
const SIZE_LINE_LEN: usize = 6;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a request could not be forwarded.
pub enum Failure {
    /// Reading from the client or writing to it failed.
    Client(Error),
    /// The upstream closed the connection.
    Closed,
    /// The upstream cannot be reached, was reset, or broke the protocol.
    Broken,
    /// The upstream was silent for too long.
    TimedOut,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Client(error)
    }
}

impl From<BadResponse> for Failure {
    fn from(_: BadResponse) -> Self {
        Self::Broken
    }
}

impl From<net::Error> for Failure {
    fn from(error: net::Error) -> Self {
        if error == net::Error::TimedOut { Self::TimedOut } else { Self::Broken }
    }
}

pub async fn connect(address: Option<SocketAddr>, timeout: Duration) -> Result<TcpStream, Failure> {
    let connecting = TcpStream::connect(address.ok_or(Failure::Broken)?);
    Ok(time::timeout(timeout.min(CONNECT_TIMEOUT), connecting).await.ok_or(Failure::TimedOut)??)
}

/// A request in flight on an upstream connection.
pub struct UpstreamCall {
    stream: TcpStream,
    /// The framing of the request's body, or `Empty` once all of that has been read from the client.
    framing: Framing,
    /// The upstream took no more of the request. It may still have answered.
    write_failed: bool,
    timeout: Duration,
    timer: Sleep,
}

impl UpstreamCall {
    pub fn new(stream: TcpStream, framing: Framing, timeout: Duration) -> Self {
        Self { stream, framing, write_failed: false, timeout, timer: time::sleep(timeout) }
    }

    /// Waits for more of the response, and meanwhile sends the upstream the rest of the request.
    pub async fn receive(
        &mut self,
        buffers: &mut ProxyBuffers,
        client: &mut Exchange<'_, impl Transport>,
    ) -> Result<(), Failure> {
        buffers.from_upstream.copy_within(buffers.unread.clone(), 0);
        buffers.unread = 0..buffers.unread.len();
        self.timer.reset(time::now() + self.timeout);
        poll_fn(|context| {
            // A slow client has a timeout of its own, and is not the upstream's fault.
            let waits_for_client = self.send(context, buffers, client)?.is_pending();
            match self
                .stream
                .poll_read(context, &mut buffers.from_upstream[buffers.unread.end..])?
            {
                Poll::Ready(0) => Poll::Ready(Err(Failure::Closed)),
                Poll::Ready(len) => {
                    buffers.unread.end += len;
                    Poll::Ready(Ok(()))
                }
                Poll::Pending if waits_for_client => Poll::Pending,
                Poll::Pending
                    if self.framing == Framing::Empty && client.poll_gone(context).is_ready() =>
                {
                    Poll::Ready(Err(Error::Disconnected.into()))
                }
                Poll::Pending => {
                    Pin::new(&mut self.timer).poll(context).map(|()| Err(Failure::TimedOut))
                }
            }
        })
        .await
    }

    /// Sends as much of the request as the upstream takes. `Pending` means waiting for the client.
    fn send(
        &mut self,
        context: &mut Context<'_>,
        buffers: &mut ProxyBuffers,
        client: &mut Exchange<'_, impl Transport>,
    ) -> Poll<Result<(), Error>> {
        let ProxyBuffers { to_upstream, sent, .. } = buffers;
        while !self.write_failed {
            if *sent < to_upstream.len() {
                match self.stream.poll_write(context, &to_upstream[*sent..]) {
                    Poll::Ready(Ok(len)) => *sent += len,
                    Poll::Ready(Err(_)) => self.write_failed = true,
                    Poll::Pending => break,
                }
            } else if self.framing == Framing::Empty {
                break;
            } else {
                to_upstream.resize(SIZE_LINE_LEN + usize::from(MAX_CHUNK), 0);
                *sent = to_upstream.len();
                let len =
                    ready!(pin!(client.read(&mut to_upstream[SIZE_LINE_LEN..])).poll(context))?;
                to_upstream.truncate(SIZE_LINE_LEN + len);
                *sent = SIZE_LINE_LEN;
                if self.framing == Framing::Chunked {
                    let line;
                    (line, *sent) = chunk_size_line(u16::try_from(len).unwrap_or(MAX_CHUNK));
                    to_upstream[..SIZE_LINE_LEN].copy_from_slice(&line);
                    to_upstream.extend_from_slice(b"\r\n");
                }
                self.framing = if len == 0 { Framing::Empty } else { self.framing };
            }
            self.timer.reset(time::now() + self.timeout);
        }
        Poll::Ready(Ok(()))
    }

    /// The connection, if the whole request was sent and nothing followed the response.
    pub fn into_reusable(self, buffers: &ProxyBuffers) -> Option<TcpStream> {
        let has_sent_all =
            self.framing == Framing::Empty && buffers.sent == buffers.to_upstream.len();
        (has_sent_all && buffers.unread.is_empty()).then_some(self.stream)
    }

    /// Forwards what the client sent `early`, before the 101, and returns the connection.
    pub async fn into_websocket(mut self, early: &[u8]) -> Result<TcpStream, Failure> {
        time::timeout(self.timeout, self.stream.write_all(early))
            .await
            .ok_or(Failure::TimedOut)??;
        Ok(self.stream)
    }
}

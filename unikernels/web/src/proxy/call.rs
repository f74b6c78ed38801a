//! One request's use of an upstream's connection.

use core::{
    future::poll_fn,
    net::SocketAddr,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use pinnace_http::{
    Body, Error, Exchange, Transport,
    upstream::{BadReply, Upload, chunk_size},
};
use pinnace_runtime::{
    net::{self, TcpStream},
    time::{self, Sleep},
};

use super::Pipes;

/// The most bytes of a request's body that are passed on at once.
const PIECE: u16 = 16_000;
/// The room for a chunk's size before them.
const MARGIN: usize = 6;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Failure {
    Client(Error),
    /// The upstream ended its stream.
    Closed,
    /// It cannot be reached, was reset, or broke the protocol.
    Broken,
    Silent,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Client(error)
    }
}

impl From<BadReply> for Failure {
    fn from(_: BadReply) -> Self {
        Self::Broken
    }
}

impl From<net::Error> for Failure {
    fn from(error: net::Error) -> Self {
        if error == net::Error::TimedOut { Self::Silent } else { Self::Broken }
    }
}

pub async fn connect(address: Option<SocketAddr>, timeout: Duration) -> Result<TcpStream, Failure> {
    let connecting = TcpStream::connect(address.ok_or(Failure::Broken)?);
    Ok(time::timeout(timeout.min(CONNECT_TIMEOUT), connecting).await.ok_or(Failure::Silent)??)
}

/// Where a request's body comes from, before its response has begun and after.
pub trait Source {
    fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()>;
    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>>;
}

impl<T: Transport> Source for Exchange<'_, T> {
    fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        Exchange::poll_gone(self, context)
    }

    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        pin!(self.read(buffer)).poll(context)
    }
}

impl<T: Transport> Source for Body<'_, T> {
    fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        Body::poll_gone(self, context)
    }

    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        pin!(self.read(buffer)).poll(context)
    }
}

pub struct Call {
    stream: TcpStream,
    /// What is left to get from the client.
    upload: Upload,
    /// The upstream took no more of the request. It may still have answered.
    is_cut: bool,
    timeout: Duration,
    timer: Sleep,
}

impl Call {
    pub fn new(stream: TcpStream, upload: Upload, timeout: Duration) -> Self {
        Self { stream, upload, is_cut: false, timeout, timer: time::sleep(timeout) }
    }

    /// Waits for more from the upstream, and meanwhile sends it the request.
    pub async fn fill(
        &mut self,
        pipes: &mut Pipes,
        client: &mut dyn Source,
    ) -> Result<(), Failure> {
        pipes.inward.copy_within(pipes.unread.clone(), 0);
        pipes.unread = 0..pipes.unread.len();
        self.timer.reset(time::now() + self.timeout);
        poll_fn(|context| {
            // A slow client has a timeout of its own, and is not the upstream's fault.
            let waits_for_client = self.send(context, pipes, client)?.is_pending();
            match self.stream.poll_read(context, &mut pipes.inward[pipes.unread.end..])? {
                Poll::Ready(0) => Poll::Ready(Err(Failure::Closed)),
                Poll::Ready(len) => {
                    pipes.unread.end += len;
                    Poll::Ready(Ok(()))
                }
                Poll::Pending if waits_for_client => Poll::Pending,
                Poll::Pending
                    if self.upload == Upload::Nothing && client.poll_gone(context).is_ready() =>
                {
                    Poll::Ready(Err(Error::Disconnected.into()))
                }
                Poll::Pending => {
                    Pin::new(&mut self.timer).poll(context).map(|()| Err(Failure::Silent))
                }
            }
        })
        .await
    }

    /// Sends all that it can. This is pending only for the client.
    fn send(
        &mut self,
        context: &mut Context<'_>,
        pipes: &mut Pipes,
        client: &mut dyn Source,
    ) -> Poll<Result<(), Error>> {
        let Pipes { outward, sent, .. } = pipes;
        while !self.is_cut {
            if *sent < outward.len() {
                match self.stream.poll_write(context, &outward[*sent..]) {
                    Poll::Ready(Ok(len)) => *sent += len,
                    Poll::Ready(Err(_)) => self.is_cut = true,
                    Poll::Pending => break,
                }
            } else if self.upload == Upload::Nothing {
                break;
            } else {
                outward.resize(MARGIN + usize::from(PIECE), 0);
                *sent = outward.len();
                let len = ready!(client.poll_read(context, &mut outward[MARGIN..]))?;
                outward.truncate(MARGIN + len);
                *sent = MARGIN;
                if self.upload == Upload::Chunked {
                    let line;
                    (line, *sent) = chunk_size(u16::try_from(len).unwrap_or(PIECE));
                    outward[..MARGIN].copy_from_slice(&line);
                    outward.extend_from_slice(b"\r\n");
                }
                self.upload = if len == 0 { Upload::Nothing } else { self.upload };
            }
            self.timer.reset(time::now() + self.timeout);
        }
        Poll::Ready(Ok(()))
    }

    /// The connection, if it is in step for another request.
    pub fn finish(self, pipes: &Pipes) -> Option<TcpStream> {
        let has_sent_all = self.upload == Upload::Nothing && pipes.sent == pipes.outward.len();
        (has_sent_all && pipes.unread.is_empty()).then_some(self.stream)
    }

    /// The connection, once it has what the client sent early.
    pub async fn into_tunnel(mut self, early: &[u8]) -> Result<TcpStream, Failure> {
        time::timeout(self.timeout, self.stream.write_all(early))
            .await
            .ok_or(Failure::Silent)??;
        Ok(self.stream)
    }
}

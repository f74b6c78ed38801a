//! A request whose head has been read, and which has not been answered yet.

use alloc::vec::Vec;
use core::{
    net::SocketAddr,
    ops::Range,
    task::{Context, Poll},
};

use crate::{Error, Response, Server, Status, Transport, body::Decoder, response};

/// How far an exchange has come. The server looks at it after the handler.
pub struct Progress {
    /// The bytes of the input buffer that have not been used.
    pub unread: Range<usize>,
    pub body: Decoder,
    /// While the client holds its body back until it is told to go on: how much of that is written.
    pub continued: Option<usize>,
    pub http_10: bool,
    pub head_only: bool,
    pub keep_alive: bool,
    /// The timeout for more of the body is running.
    pub is_reading: bool,
    /// That of the response, once it has begun.
    pub status: Option<Status>,
    /// Of the response's body.
    pub bytes_sent: u64,
    /// How much of the output buffer holds fields that any response gets.
    pub preset: usize,
}

/// The rest of a request: its body can be read, and it must be answered once.
pub struct Exchange<'a, T> {
    pub(crate) server: &'a Server,
    pub(crate) transport: &'a mut T,
    pub(crate) progress: &'a mut Progress,
    pub(crate) input: &'a mut [u8],
    pub(crate) output: &'a mut Vec<u8>,
}

impl<'a, T: Transport> Exchange<'a, T> {
    /// Reads some of the request's body. Zero is its end. What is not read is discarded.
    ///
    /// Dropping the future loses nothing, so it can race with others.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let bytes = self.next_bytes(buffer.len()).await?;
        buffer[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len())
    }

    /// Ready once the client has closed, and has no other request waiting.
    #[doc(hidden)]
    pub fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.progress.unread.is_empty() {
            self.transport.poll_gone(context)
        } else {
            Poll::Pending
        }
    }

    /// The client's address, if it has one.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.transport.peer()
    }

    /// Whether the request came over TLS.
    pub fn is_secure(&self) -> bool {
        self.transport.is_secure()
    }

    /// Gives the response this field in place of any later one of its name, whoever makes it.
    /// One that is not [settable](crate::is_settable) is left out.
    #[doc(hidden)]
    pub fn preset(&mut self, name: &str, value: &str) {
        self.output.truncate(self.progress.preset);
        if crate::is_settable(name, value.as_bytes()) && !response::has_field(self.output, name) {
            response::append(self.output, [name, ": ", value, "\r\n"].map(str::as_bytes));
            self.progress.preset = self.output.len();
        }
    }

    /// Begins a 101, which [`Response::hand_over`] ends.
    #[doc(hidden)]
    pub fn switch_protocols(self) -> Response<'a, T> {
        Response::new(self, Status::SWITCHING_PROTOCOLS)
    }

    /// Begins the answer. Nothing is sent until its body is chosen.
    #[inline]
    pub fn respond(self, status: Status) -> Response<'a, T> {
        Response::new(self, status)
    }

    /// Skips what the handler left of the body. Nobody wants it, so it gets one timeout
    /// in all, and the connection counts as idle. False if the end was not reached.
    pub(crate) async fn discard_body(&mut self) -> Result<bool, Error> {
        let Progress { unread, body, .. } = self.progress;
        if !body.is_done() {
            self.transport.set_timeout(self.server.limits.body_timeout);
            self.transport.set_idle(true);
        }
        while !body.is_done() {
            if Range::is_empty(unread) && self.transport.readable().await? {
                *unread = 0..self.transport.read(self.input).await?;
            }
            if Range::is_empty(unread) {
                return Ok(false);
            }
            let (framing, len) = body.decode(&self.input[unread.clone()], usize::MAX)?;
            unread.start += framing + len;
        }
        Ok(true)
    }

    async fn next_bytes(&mut self, most: usize) -> Result<&[u8], Error> {
        self.release_body().await?;
        if !core::mem::replace(&mut self.progress.is_reading, true) {
            self.transport.set_timeout(self.server.limits.body_timeout);
        }
        let len = self.decode(most).await;
        self.progress.is_reading = false;
        // A body that went wrong leaves no way to find the next request.
        self.progress.keep_alive &= len.is_ok();
        let end = self.progress.unread.start;
        Ok(&self.input[end - len?..end])
    }

    async fn decode(&mut self, most: usize) -> Result<usize, Error> {
        let Progress { unread, body, .. } = self.progress;
        let mut len = 0;
        while len == 0 && most > 0 && !body.is_done() {
            if Range::is_empty(unread) {
                *unread = match self.transport.read(self.input).await {
                    Ok(0) => return Err(Status::BAD_REQUEST.into()),
                    Err(Error::TimedOut) => return Err(Status::REQUEST_TIMEOUT.into()),
                    read => 0..read?,
                };
            }
            let framing;
            (framing, len) = body.decode(&self.input[unread.clone()], most)?;
            unread.start += framing + len;
        }
        Ok(len)
    }

    /// Tells a client that waits for it to send its body.
    pub(crate) async fn release_body(&mut self) -> Result<(), Error> {
        const GO_ON: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
        while let (Some(done), None) = (self.progress.continued, self.progress.status) {
            if !core::mem::replace(&mut self.progress.is_reading, true) {
                self.transport.set_timeout(self.server.limits.body_timeout);
            }
            if done < GO_ON.len() {
                self.progress.continued = Some(done + self.transport.write(&GO_ON[done..]).await?);
            } else {
                self.transport.flush().await?;
                self.progress.continued = None;
            }
        }
        Ok(())
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        write_all(self.server, self.transport, Bytes::Borrowed(bytes)).await
    }

    #[inline]
    pub(crate) fn flush(&mut self) -> impl Future<Output = Result<(), Error>> {
        self.progress.is_reading = false;
        self.transport.flush()
    }
}

/// Bytes to write, and whether they live for ever.
#[derive(Clone, Copy)]
pub enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Static(&'static [u8]),
}

impl Bytes<'_> {
    #[inline]
    pub fn len(self) -> usize {
        let (Self::Borrowed(bytes) | Self::Static(bytes)) = self;
        bytes.len()
    }
}

pub async fn write_all(
    server: &Server,
    transport: &mut impl Transport,
    bytes: Bytes<'_>,
) -> Result<(), Error> {
    let mut done = 0;
    while done < bytes.len() {
        transport.set_timeout(server.limits.send_timeout);
        done += match bytes {
            Bytes::Borrowed(bytes) => transport.write(&bytes[done..]).await?,
            Bytes::Static(bytes) => transport.write_static(&bytes[done..]).await?,
        };
    }
    Ok(())
}

//! One request on an HTTP/1 connection: decodes its body, and encodes its response
//! (RFC 9112, sections 4 to 7).

use alloc::vec::Vec;
use core::{
    fmt::Write,
    mem,
    net::SocketAddr,
    ops::Range,
    task::{Context, Poll},
    time::Duration,
};

use super::{
    chunked::{parse_trailers, write_last_chunk},
    decoder::BodyDecoder,
};
use crate::{
    error::Error,
    headers::{HeaderList, Headers},
    limits::Limits,
    server_headers::ServerHeaders,
    status::Status,
    stream::{BodyLength, Data, RequestStream},
    text::{VecWriter, append},
    transport::Transport,
};

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
/// The most that the framing headers add to a head, or a size line and a line end to a chunk.
const MAX_FRAMING_LEN: usize = 96;
/// The most memory that the output buffer keeps while a body is streamed.
const KEPT_OUTPUT_LEN: usize = 2 << 10;

pub struct Http1Stream<'a, T> {
    pub transport: &'a mut T,
    pub body_timeout: Duration,
    pub send_timeout: Duration,
    pub server_headers: &'a ServerHeaders,
    /// The part of the input buffer after the request's head.
    pub input: &'a mut [u8],
    /// The bytes of `input` that have been received and not consumed.
    pub unread: Range<usize>,
    /// The response's head, and later each chunk's size line.
    pub output: &'a mut Vec<u8>,
    pub body: BodyDecoder,
    /// The lines of the request's trailers.
    pub trailers: &'a mut Vec<u8>,
    /// While the client waits for `100 Continue`: how many bytes of that have been written.
    pub continue_written: Option<usize>,
    pub is_http_10: bool,
    /// Whether the connection can carry another request.
    pub keep_alive: bool,
    /// The body timeout is running. A read that is dropped and retried must not restart it.
    pub is_reading: bool,
    /// The response's body is chunked.
    pub is_chunked: bool,
}

impl<T: Transport> Http1Stream<'_, T> {
    /// Skips what the handler left of the request's body. Nobody wants it, so it gets one timeout
    /// in all, and the connection counts as idle. False if the end was not reached.
    pub async fn discard_body(&mut self) -> Result<bool, Error> {
        self.transport.set_timeout(self.body_timeout);
        self.transport.set_idle(true);
        while !self.body.is_done() {
            if self.unread.is_empty() && self.transport.readable().await? {
                self.unread = 0..self.transport.read(self.input).await?;
            }
            if self.unread.is_empty() {
                return Ok(false);
            }
            self.consume(usize::MAX)?;
        }
        Ok(true)
    }

    /// Receives until some of the body is in `buffer`, and returns how many bytes. Only framing and
    /// the bytes next to it pass through the input buffer, which can therefore be small.
    async fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let mut len = 0;
        while len == 0 && !buffer.is_empty() && !self.body.is_done() {
            if self.unread.is_empty() {
                let direct = self.body.data_len().min(buffer.len());
                let space = if direct > 0 { &mut buffer[..direct] } else { &mut *self.input };
                let received = match self.transport.read(space).await {
                    Ok(0) => return Err(Status::BAD_REQUEST.into()),
                    Err(Error::TimedOut) => return Err(Status::REQUEST_TIMEOUT.into()),
                    read => read?,
                };
                if direct > 0 {
                    return Ok(self.body.decode(&buffer[..received], received, self.trailers)?.1);
                }
                self.unread = 0..received;
            }
            len = self.consume(buffer.len())?;
        }
        buffer[..len].copy_from_slice(&self.input[self.unread.start - len..self.unread.start]);
        Ok(len)
    }

    /// Consumes any framing and then up to `max_len` bytes of body, and returns the latter's number.
    /// Those bytes end where `unread` then starts.
    fn consume(&mut self, max_len: usize) -> Result<usize, Status> {
        let (framing, len) =
            self.body.decode(&self.input[self.unread.clone()], max_len, self.trailers)?;
        self.unread.start += framing + len;
        Ok(len)
    }

    fn start_body_timeout(&mut self) {
        if !mem::replace(&mut self.is_reading, true) {
            self.transport.set_timeout(self.body_timeout);
        }
    }
}

impl<T: Transport> RequestStream for Http1Stream<'_, T> {
    fn peer(&self) -> Option<SocketAddr> {
        self.transport.peer()
    }

    fn is_secure(&self) -> bool {
        self.transport.is_secure()
    }

    /// A client that has pipelined another request still wants this response.
    fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.unread.is_empty() {
            self.transport.poll_gone(context)
        } else {
            self.transport.poll_connection_reset(context)
        }
    }

    fn poll_reset(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.transport.poll_connection_reset(context)
    }

    fn set_limits(&mut self, limits: &Limits) {
        (self.body_timeout, self.send_timeout) = (limits.body_timeout, limits.send_timeout);
        self.body.set_max_len(limits.max_body);
        self.transport.set_delivery_timeout(limits.send_timeout);
    }

    async fn send_interim(&mut self) -> Result<(), Error> {
        if self.is_http_10 || self.continue_written.is_some_and(|len| len > 0) {
            return Ok(());
        }
        self.output.extend_from_slice(b"\r\n");
        self.send_head().await?;
        self.flush().await
    }

    async fn send_continue(&mut self) -> Result<(), Error> {
        while let Some(written) = self.continue_written {
            self.start_body_timeout();
            if written < CONTINUE.len() {
                let len = self.transport.write(&CONTINUE[written..]).await?;
                self.continue_written = Some(written + len);
            } else {
                self.transport.flush().await?;
                self.continue_written = None;
            }
        }
        Ok(())
    }

    async fn read_body(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        self.send_continue().await?;
        self.start_body_timeout();
        let received = self.receive(buffer).await;
        self.is_reading = false;
        // After a broken body there is no way to find the next request.
        self.keep_alive &= received.is_ok();
        received
    }

    fn take_trailers(&mut self) -> HeaderList {
        parse_trailers(mem::take(self.trailers))
    }

    fn abandon_request(&mut self) {
        self.keep_alive = false;
    }

    #[inline]
    fn begin_head(&mut self, status: Status) {
        let server_headers = self.server_headers.at(self.transport.unix_time());
        let output = &mut *self.output;
        output.clear();
        match status {
            Status::OK => output.extend_from_slice(b"HTTP/1.1 200 OK"),
            _ => write_status_line(output, status),
        }
        output.extend_from_slice(&server_headers);
    }

    #[inline(always)]
    fn begin_header(&mut self, name: &[u8]) -> &mut Vec<u8> {
        self.output.extend_from_slice(name);
        self.output.extend_from_slice(b": ");
        self.output
    }

    #[inline(always)]
    fn end_header(&mut self) {
        self.output.extend_from_slice(b"\r\n");
    }

    #[inline]
    fn end_head(&mut self, length: BodyLength, _has_body: bool) {
        let output = &mut *self.output;
        match length {
            BodyLength::NotAllowed => {}
            BodyLength::Known(len) => append(
                output,
                [b"Content-Length: ", itoa::Buffer::new().format(len).as_bytes(), b"\r\n"],
            ),
            // HTTP/1.0 has no chunks, so closing the connection ends the body.
            BodyLength::Unknown if self.is_http_10 => self.keep_alive = false,
            BodyLength::Unknown => {
                output.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
                self.is_chunked = true;
            }
        }
        if let Some(written) = self.continue_written.take() {
            // A client that never got its `100 Continue` may send its body or not.
            self.keep_alive = false;
            // A cancelled read has sent a part of it, so the rest must come before this head.
            if written > 0 {
                output.splice(..0, CONTINUE[written..].iter().copied());
            }
        }
        self.keep_alive &= !self.transport.is_draining();
        match (self.keep_alive, self.is_http_10) {
            (true, false) => output.extend_from_slice(b"\r\n"),
            (true, true) => output.extend_from_slice(b"Connection: keep-alive\r\n\r\n"),
            (false, _) => output.extend_from_slice(b"Connection: close\r\n\r\n"),
        }
    }

    #[inline]
    async fn send_head(&mut self) -> Result<(), Error> {
        write_all(self.transport, self.send_timeout, self.output).await?;
        self.output.clear();
        if self.is_chunked {
            self.output.shrink_to(KEPT_OUTPUT_LEN);
        }
        Ok(())
    }

    async fn reserve(&mut self, wanted: usize) -> Result<usize, Error> {
        if self.output.is_empty() {
            self.output.shrink_to(KEPT_OUTPUT_LEN);
        }
        self.is_reading = false;
        self.transport.set_timeout(self.send_timeout);
        let overhead = self.output.len() + MAX_FRAMING_LEN;
        let room = self.transport.reserve_send_buffer(wanted + overhead).await?;
        Ok(room.saturating_sub(overhead).min(wanted))
    }

    #[inline]
    async fn send_data(&mut self, data: Data<'_>) -> Result<(), Error> {
        // An empty chunk would end the body.
        let is_chunk = self.is_chunked && !data.bytes().is_empty();
        if is_chunk {
            // With no limit, this cannot fail.
            let mut line = VecWriter { buffer: self.output, max_len: usize::MAX };
            let _ = write!(line, "{:x}\r\n", data.bytes().len());
            write_all(self.transport, self.send_timeout, self.output).await?;
            self.output.clear();
        }
        let mut written = 0;
        while written < data.bytes().len() {
            self.transport.set_timeout(self.send_timeout);
            written += match data {
                Data::Borrowed(bytes) => self.transport.write(&bytes[written..]).await?,
                Data::Static(bytes) => self.transport.write_static(&bytes[written..]).await?,
            };
        }
        if is_chunk {
            write_all(self.transport, self.send_timeout, b"\r\n").await?;
        }
        Ok(())
    }

    fn end_body(&mut self, trailers: Headers<'_>) -> impl Future<Output = Result<(), Error>> {
        if self.is_chunked {
            write_last_chunk(trailers.iter(), self.output);
        }
        write_all(self.transport, self.send_timeout, self.output)
    }

    #[inline]
    fn flush(&mut self) -> impl Future<Output = Result<(), Error>> {
        // The writes before this have replaced the body timeout with their own.
        self.is_reading = false;
        self.transport.flush()
    }

    async fn upgrade(&mut self) -> Result<&[u8], Error> {
        self.keep_alive = false;
        for bytes in [&self.output[..], b"Connection: upgrade\r\n\r\n"] {
            write_all(self.transport, self.send_timeout, bytes).await?;
        }
        self.transport.flush().await?;
        Ok(&self.input[self.unread.clone()])
    }
}

/// Writes a status line without its line end.
fn write_status_line(output: &mut Vec<u8>, status: Status) {
    let mut digits = itoa::Buffer::new();
    append(
        output,
        ["HTTP/1.1 ", digits.format(status.code()), " ", status.reason()].map(str::as_bytes),
    );
}

/// Writes all of `bytes`. The send timeout restarts whenever the client accepts some.
async fn write_all(
    transport: &mut impl Transport,
    timeout: Duration,
    mut bytes: &[u8],
) -> Result<(), Error> {
    while !bytes.is_empty() {
        transport.set_timeout(timeout);
        bytes = &bytes[transport.write(bytes).await?..];
    }
    Ok(())
}

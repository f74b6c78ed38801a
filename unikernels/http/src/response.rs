//! Writes a response, and frames its body (RFC 9112, sections 4 to 7).

use alloc::vec::Vec;
use core::fmt::{self, Display, Write};

use crate::{
    Error, Exchange, Status, Transport,
    exchange::{Bytes, write_all},
};

/// The longest response head.
pub const MAX_HEAD: usize = 16 << 10;

/// Proof that a request was answered in full.
#[derive(Debug)]
pub struct Sent(());

/// A response that is being put together.
#[must_use = "nothing is sent until a body is chosen"]
pub struct Response<'a, T> {
    exchange: Exchange<'a, T>,
    status: Status,
    spoiled: bool,
}

impl<'a, T: Transport> Response<'a, T> {
    #[inline]
    pub(crate) fn new(exchange: Exchange<'a, T>, status: Status) -> Self {
        let date = exchange.server.date(exchange.transport.unix_time());
        exchange.output.clear();
        let mut digits = itoa::Buffer::new();
        let (code, reason) = (digits.format(status.code()).as_bytes(), status.reason().as_bytes());
        append(
            exchange.output,
            [b"HTTP/1.1 ", code, b" ", reason, b"\r\nServer: pinnace\r\nDate: ", &date, b"\r\n"],
        );
        Self { exchange, status, spoiled: false }
    }

    /// Adds a field. A malformed one, or one about framing, makes sending fail with
    /// [`Error::BadField`], so a client's text can never add fields of its own.
    #[inline]
    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.field(name, |output| output.extend_from_slice(value.as_ref()))
    }

    /// Adds a field whose value is formatted in place.
    pub fn header_display(self, name: &str, value: impl Display) -> Self {
        let mut written = Ok(());
        let mut response = self.field(name, |output| written = write!(Text(output), "{value}"));
        response.spoiled |= written.is_err();
        response
    }

    #[inline]
    fn field(mut self, name: &str, value: impl FnOnce(&mut Vec<u8>)) -> Self {
        let output = &mut *self.exchange.output;
        append(output, [name.as_bytes(), b": "]);
        let start = output.len();
        value(output);
        // Folding, with no early exit, lets the compiler check many bytes at once.
        let control = output[start..]
            .iter()
            .fold(false, |any, &byte| any | (byte.is_ascii_control() & (byte != b'\t')));
        output.extend_from_slice(b"\r\n");
        let ours = ["content-length", "transfer-encoding", "connection", "date"];
        self.spoiled |= control
            || name.is_empty()
            || !name.bytes().all(|byte| TOKEN[usize::from(byte)])
            || ours.iter().any(|ours| name.eq_ignore_ascii_case(ours))
            || output.len() > MAX_HEAD;
        self
    }

    /// Sends the response with this body.
    pub fn send(self, body: &[u8]) -> impl Future<Output = Result<Sent, Error>> {
        self.send_bytes(Bytes::Borrowed(body))
    }

    /// The same for a body that lives for ever, as an image's files do. It is not copied.
    pub fn send_static(self, body: &'static [u8]) -> impl Future<Output = Result<Sent, Error>> {
        self.send_bytes(Bytes::Static(body))
    }

    async fn send_bytes(mut self, body: Bytes<'_>) -> Result<Sent, Error> {
        let framing = self.end_head(Some(body.len() as u64))?;
        let Exchange { server, transport, output, .. } = self.exchange;
        write_all(server, transport, Bytes::Borrowed(output)).await?;
        if framing != Framing::Omitted {
            write_all(server, transport, body).await?;
        }
        Ok(Sent(()))
    }

    /// Sends the response with its status as a line of plain text.
    pub async fn send_reason(self) -> Result<Sent, Error> {
        let (mut digits, status) = (itoa::Buffer::new(), self.status);
        let parts = [digits.format(status.code()), " ", status.reason(), "\n"];
        let len = parts.iter().map(|part| part.len() as u64).sum();
        let mut body = self.header("Content-Type", "text/plain").start(Some(len)).await?;
        for part in parts {
            body.write(part.as_bytes()).await?;
        }
        body.finish().await
    }

    /// Sends the head, for a body that follows in pieces: `len` bytes, or any number.
    pub async fn stream(mut self, len: Option<u64>) -> Result<Body<'a, T>, Error> {
        // The handler may yet read the request's body, and after the head it is too late to ask.
        self.exchange.release_body().await?;
        self.start(len).await
    }

    async fn start(mut self, len: Option<u64>) -> Result<Body<'a, T>, Error> {
        let framing = self.end_head(len)?;
        write_all(
            self.exchange.server,
            self.exchange.transport,
            Bytes::Borrowed(self.exchange.output),
        )
        .await?;
        Ok(Body { exchange: self.exchange, framing })
    }

    #[inline]
    fn end_head(&mut self, len: Option<u64>) -> Result<Framing, Error> {
        if self.spoiled {
            return Err(Error::BadField);
        }
        let Exchange { transport, progress, output, .. } = &mut self.exchange;
        let framing = match len {
            _ if !self.status.allows_body() => Framing::Omitted,
            Some(len) => {
                append(
                    output,
                    [b"Content-Length: ", itoa::Buffer::new().format(len).as_bytes(), b"\r\n"],
                );
                Framing::Sized(len)
            }
            None if progress.http_10 => Framing::UntilClose,
            None => {
                output.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
                Framing::Chunked
            }
        };
        // A client that was never told to go on may send its body or not.
        progress.keep_alive &= !(progress.awaits_continue
            || transport.is_draining()
            || framing == Framing::UntilClose);
        progress.responded = true;
        output.extend_from_slice(match (progress.keep_alive, progress.http_10) {
            (true, false) => b"\r\n",
            (true, true) => b"Connection: keep-alive\r\n\r\n",
            (false, _) => b"Connection: close\r\n\r\n",
        });
        Ok(if progress.head_only { Framing::Omitted } else { framing })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    Omitted,
    /// This many bytes are still owed.
    Sized(u64),
    Chunked,
    UntilClose,
}

/// The body of a response whose head has been sent.
#[must_use = "a body must be finished"]
pub struct Body<'a, T> {
    exchange: Exchange<'a, T>,
    framing: Framing,
}

impl<T: Transport> Body<'_, T> {
    /// Reads some of the request's body, as [`Exchange::read`] does.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        self.exchange.read(buffer).await
    }

    /// Sends the next piece. This waits while the client is behind.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.write_bytes(Bytes::Borrowed(bytes)).await
    }

    /// The same for a piece that lives for ever. It is not copied.
    pub async fn write_static(&mut self, bytes: &'static [u8]) -> Result<(), Error> {
        self.write_bytes(Bytes::Static(bytes)).await
    }

    async fn write_bytes(&mut self, bytes: Bytes<'_>) -> Result<(), Error> {
        let Exchange { server, transport, output, .. } = &mut self.exchange;
        match &mut self.framing {
            Framing::Omitted => return Ok(()),
            Framing::Chunked if bytes.len() == 0 => return Ok(()),
            Framing::Sized(owed) => {
                *owed = owed.checked_sub(bytes.len() as u64).ok_or(Error::WrongLength)?
            }
            Framing::Chunked => {
                output.clear();
                write!(Text(output), "{:x}\r\n", bytes.len()).map_err(|_| Error::WrongLength)?;
                write_all(server, *transport, Bytes::Borrowed(output)).await?;
            }
            Framing::UntilClose => {}
        }
        write_all(server, *transport, bytes).await?;
        self.exchange.write(if self.framing == Framing::Chunked { b"\r\n" } else { b"" }).await
    }

    /// Ends the body.
    pub async fn finish(mut self) -> Result<Sent, Error> {
        match self.framing {
            Framing::Sized(1..) => return Err(Error::WrongLength),
            Framing::Chunked => self.exchange.write(b"0\r\n\r\n").await?,
            _ => {}
        }
        Ok(Sent(()))
    }
}

/// Which bytes may be in a field's name (RFC 9110, 5.6.2).
const TOKEN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b'!');
    while byte <= b'~' {
        table[byte as usize] = !matches!(byte, b'"' | b'(' | b')' | b',' | b'/' | b':'..=b'@' | b'['..=b']' | b'{' | b'}');
        byte += 1;
    }
    table
};

#[inline]
fn append<const N: usize>(output: &mut Vec<u8>, parts: [&[u8]; N]) {
    for part in parts {
        output.extend_from_slice(part);
    }
}

struct Text<'a>(&'a mut Vec<u8>);

impl Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_HEAD {
            return Err(fmt::Error);
        }
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

//! Writes a response, and frames its body (RFC 9112, sections 4 to 7).

use alloc::vec::Vec;
use core::{
    fmt::{self, Display, Write},
    task::{Context, Poll},
};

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
        let common = exchange.server.common_fields(exchange.transport.unix_time());
        exchange.output.truncate(exchange.progress.preset);
        match status.line() {
            Some(line) => exchange.output.extend_from_slice(line.as_bytes()),
            None => _ = write!(Text(exchange.output, usize::MAX), "HTTP/1.1 {status}"),
        }
        exchange.output.extend_from_slice(&common);
        if exchange.progress.preset > 0 {
            exchange.output.extend_from_within(..exchange.progress.preset);
        }
        Self { exchange, status, spoiled: false }
    }

    /// Adds a field. A malformed one, or one about framing, makes sending fail with
    /// [`Error::BadField`], so a client's text can never add fields of its own.
    #[inline(always)]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        if self.begin_field(name) {
            let value = value.as_ref();
            self.exchange.output.extend_from_slice(value);
            self.end_field(is_settable(name, value));
        }
        self
    }

    /// Adds a field whose value is formatted in place.
    pub fn header_display(mut self, name: &str, value: impl Display) -> Self {
        if self.begin_field(name) {
            let (start, limit) = (self.exchange.output.len(), self.limit());
            let fits = write!(Text(self.exchange.output, limit), "{value}").is_ok();
            self.end_field(fits && is_settable(name, &self.exchange.output[start..]));
        }
        self
    }

    /// False if a preset field stands in its place.
    #[inline(always)]
    fn begin_field(&mut self, name: &str) -> bool {
        let (output, preset) = (&mut *self.exchange.output, self.exchange.progress.preset);
        let is_wanted = preset == 0 || !has_field(&output[..preset], name);
        if is_wanted {
            output.extend_from_slice(name.as_bytes());
            output.extend_from_slice(b": ");
        }
        is_wanted
    }

    #[inline(always)]
    fn end_field(&mut self, is_good: bool) {
        self.spoiled |= !is_good || self.exchange.output.len() > self.limit();
        self.exchange.output.extend_from_slice(b"\r\n");
    }

    /// Where the head must end. It starts in the buffer after the preset fields' originals.
    #[inline(always)]
    fn limit(&self) -> usize {
        self.exchange.progress.preset + MAX_HEAD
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
        let Exchange { server, transport, output, progress, .. } = self.exchange;
        write_all(server, transport, Bytes::Borrowed(&output[progress.preset..])).await?;
        if framing != Framing::Omitted {
            write_all(server, transport, body).await?;
            progress.bytes_sent = body.len() as u64;
        }
        transport.flush().await.map(|()| Sent(()))
    }

    /// Sends the response with its status as a line of plain text.
    pub async fn send_reason(self) -> Result<Sent, Error> {
        let (mut line, mut len) = ([0; 40], 0);
        for part in
            [itoa::Buffer::new().format(self.status.code()), " ", self.status.reason(), "\n"]
        {
            line[len..len + part.len()].copy_from_slice(part.as_bytes());
            len += part.len();
        }
        self.header("Content-Type", "text/plain").send(&line[..len]).await
    }

    /// Sends the head of a 101, and the first bytes of the new protocol. Returns those that the
    /// client has sent of it. The server is then done with the connection.
    #[doc(hidden)]
    pub async fn hand_over(self, first: &[u8]) -> Result<(Sent, &'a [u8]), Error> {
        let Self {
            exchange: Exchange { server, transport, progress, input, output },
            status,
            spoiled: false,
        } = self
        else {
            return Err(Error::BadField);
        };
        (progress.status, progress.keep_alive) = (Some(status), false);
        for bytes in [&output[progress.preset..], b"Connection: upgrade\r\n\r\n", first] {
            write_all(server, transport, Bytes::Borrowed(bytes)).await?;
        }
        transport.flush().await.map(|()| (Sent(()), &input[progress.unread.clone()]))
    }

    /// Sends the head, for a body that follows in pieces: `len` bytes, or any number.
    pub async fn stream(mut self, len: Option<u64>) -> Result<Body<'a, T>, Error> {
        // The handler may yet read the request's body, and after the head it is too late to ask.
        self.exchange.release_body().await?;
        let framing = self.end_head(len)?;
        let Exchange { server, transport, output, progress, .. } = &mut self.exchange;
        write_all(server, *transport, Bytes::Borrowed(&output[progress.preset..])).await?;
        self.exchange.flush().await?;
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
        progress.keep_alive &= !(progress.continued.is_some()
            || transport.is_draining()
            || framing == Framing::UntilClose);
        progress.status = Some(self.status);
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

    /// As [`Exchange::poll_gone`].
    #[doc(hidden)]
    pub fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.exchange.poll_gone(context)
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
                write!(Text(output, MAX_HEAD), "{:x}\r\n", bytes.len())
                    .map_err(|_| Error::WrongLength)?;
                write_all(server, *transport, Bytes::Borrowed(output)).await?;
            }
            Framing::UntilClose => {}
        }
        write_all(server, *transport, bytes).await?;
        self.exchange.progress.bytes_sent += bytes.len() as u64;
        self.exchange.write(if self.framing == Framing::Chunked { b"\r\n" } else { b"" }).await?;
        self.exchange.flush().await
    }

    /// Ends the body.
    pub async fn finish(mut self) -> Result<Sent, Error> {
        match self.framing {
            Framing::Sized(1..) => return Err(Error::WrongLength),
            Framing::Chunked => self.exchange.write(b"0\r\n\r\n").await?,
            _ => {}
        }
        self.exchange.flush().await.map(|()| Sent(()))
    }
}

/// Whether a field is well formed, and not one that the server sets.
#[inline(always)]
pub fn is_settable(name: &str, value: &[u8]) -> bool {
    // Where a name is a constant, so is all that is asked of it.
    let ours = ["content-length", "transfer-encoding", "connection", "date"];
    !has_control(value)
        && !name.is_empty()
        && name.bytes().fold(true, |all, byte| all & TOKEN[usize::from(byte)])
        && !ours.iter().any(|ours| name.eq_ignore_ascii_case(ours))
}

/// Apart from a tab. Most values are plain ASCII, which shows eight bytes at a time.
#[inline(always)]
fn has_control(value: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    // A byte's top bit ends up set if the byte is below a space or above a tilde.
    let oddities = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        word | word.wrapping_sub(ONES * 0x20) | word.wrapping_add(ONES)
    };
    let is_plain = value.last_chunk().is_some_and(|last| {
        let words = value.as_chunks().0.iter();
        words.fold(oddities(last), |all, word| all | oddities(word)) & (ONES * 0x80) == 0
    });
    !is_plain && value.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t')
}

pub fn has_field(lines: &[u8], name: &str) -> bool {
    let mut starts =
        lines.split(|&byte| byte == b'\n').filter_map(|line| line.split_at_checked(name.len()));
    starts
        .any(|(start, rest)| rest.starts_with(b":") && start.eq_ignore_ascii_case(name.as_bytes()))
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

#[inline(always)]
pub fn append<const N: usize>(output: &mut Vec<u8>, parts: [&[u8]; N]) {
    for part in parts {
        output.extend_from_slice(part);
    }
}

/// A buffer, and how long it may become.
pub struct Text<'a>(pub &'a mut Vec<u8>, pub usize);

impl Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > self.1 {
            return Err(fmt::Error);
        }
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

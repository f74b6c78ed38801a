//! A response's status and headers, and the choice of its body.

use core::fmt::{Display, Write};

use super::{Body, Exchange, Sent};
use crate::{
    error::Error,
    headers::{Headers, is_settable},
    status::Status,
    stream::{BodyLength, Data, RequestStream},
    text::VecWriter,
    transport::Transport,
};

/// The longest response head.
pub const MAX_RESPONSE_HEAD: usize = 16 << 10;
/// The length of the parts in which a whole body is sent over TLS.
const SECURE_PART_LEN: usize = 128 << 10;

/// A response that is being put together.
#[must_use = "nothing is sent until a body is chosen"]
pub struct Response<'a, T> {
    exchange: Exchange<'a, T>,
    status: Status,
    has_bad_header: bool,
}

impl<'a, T: Transport> Response<'a, T> {
    #[inline]
    pub(super) fn new(exchange: Exchange<'a, T>, status: Status) -> Self {
        let stream = exchange.adapter.as_request_stream();
        stream.begin_head(status);
        let presets = &mut exchange.state.presets;
        if !presets.headers.is_empty() {
            if status.code() >= 400 {
                presets.forbid_caching();
            }
            add_headers(stream, presets.headers.as_headers());
        }
        Self { exchange, status, has_bad_header: false }
    }

    /// Adds a header. A malformed one, or one about framing, makes sending fail with
    /// [`Error::BadField`], so text from a client can never inject headers.
    #[inline(always)]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        if !self.is_preset(name) {
            let (stream, value) = (self.exchange.stream(), value.as_ref());
            let head = stream.begin_header(name.as_bytes());
            head.extend_from_slice(value);
            self.has_bad_header |= !is_settable(name, value) || head.len() > MAX_RESPONSE_HEAD;
            stream.end_header();
        }
        self
    }

    /// Adds a valid header, even if one of its name has been preset.
    #[doc(hidden)]
    pub fn append_header(mut self, name: &'static str, value: &'static str) -> Self {
        let stream = self.exchange.stream();
        let head = stream.begin_header(name.as_bytes());
        head.extend_from_slice(value.as_bytes());
        self.has_bad_header |= head.len() > MAX_RESPONSE_HEAD;
        stream.end_header();
        self
    }

    /// Adds a header whose value is formatted in place, with no allocation.
    pub fn header_display(mut self, name: &str, value: impl Display) -> Self {
        if !self.is_preset(name) {
            let stream = self.exchange.stream();
            let head = stream.begin_header(name.as_bytes());
            let start = head.len();
            let written = write!(VecWriter { buffer: head, max_len: MAX_RESPONSE_HEAD }, "{value}");
            self.has_bad_header |= written.is_err()
                || !is_settable(name, &head[start..])
                || head.len() > MAX_RESPONSE_HEAD;
            stream.end_header();
        }
        self
    }

    /// Sends the response with this body.
    pub fn send(self, body: &[u8]) -> impl Future<Output = Result<Sent, Error>> {
        self.send_whole(Data::Borrowed(body))
    }

    /// Sends the response with a static body, such as a file of the image, which is not copied.
    pub fn send_static(self, body: &'static [u8]) -> impl Future<Output = Result<Sent, Error>> {
        self.send_whole(Data::Static(body))
    }

    /// Sends the response with its status as a line of plain text, or with the page that
    /// `error_pages` has for it.
    pub async fn send_reason(self) -> Result<Sent, Error> {
        let page = self.exchange.state.presets.error_page(self.status);
        let (mut line, mut len) = ([0; 40], 0);
        for part in
            [itoa::Buffer::new().format(self.status.code()), " ", self.status.reason(), "\n"]
        {
            line[len..len + part.len()].copy_from_slice(part.as_bytes());
            len += part.len();
        }
        let (media_type, body) = match page {
            Some(page) => (page.media_type, Data::Static(page.body)),
            None => (&b"text/plain"[..], Data::Borrowed(&line[..len])),
        };
        self.header("Content-Type", media_type).send_whole(body).await
    }

    /// Sends the head, for a body that follows in parts: `len` bytes in all, or any number.
    pub async fn stream(mut self, len: Option<u64>) -> Result<Body<'a, T>, Error> {
        // The handler may yet read the request's body, and after the head it is too late to ask.
        self.exchange.stream().send_continue().await?;
        let has_body = self.end_head(len.map_or(BodyLength::Unknown, BodyLength::Known))?;
        self.exchange.stream().send_head().await?;
        self.exchange.stream().flush().await?;
        Ok(Body::new(self.exchange, len, has_body))
    }

    /// Waits until the client can take more, and returns whether [`send`](Self::send) then sends
    /// the head and a body of `len` bytes without waiting.
    #[doc(hidden)]
    pub async fn has_room_for(&mut self, len: usize) -> Result<bool, Error> {
        Ok(self.exchange.stream().reserve(len).await? == len)
    }

    /// Sends the head of a 101. Returns the bytes of the new protocol that the client has sent
    /// already. The server is then done with the connection.
    #[doc(hidden)]
    pub async fn upgrade(self) -> Result<(Sent, &'a [u8]), Error> {
        if self.has_bad_header {
            return Err(Error::BadField);
        }
        let Exchange { adapter, state } = self.exchange;
        state.status = Some(self.status);
        Ok((Sent(()), adapter.as_request_stream().upgrade().await?))
    }

    async fn send_whole(mut self, mut body: Data<'_>) -> Result<Sent, Error> {
        let has_body = self.end_head(BodyLength::Known(body.bytes().len() as u64))?;
        self.exchange.stream().send_head().await?;
        // TLS takes a body only as the client does. It is sent in parts, so that a download which is
        // cut short is logged with what was sent of it.
        let part_len = if self.exchange.adapter.is_secure() { SECURE_PART_LEN } else { usize::MAX };
        while has_body && !body.bytes().is_empty() {
            let part;
            (part, body) = body.split_at(part_len);
            self.exchange.stream().send_data(part).await?;
            self.exchange.state.bytes_sent += part.bytes().len() as u64;
        }
        self.exchange.stream().flush().await.map(|()| Sent(()))
    }

    /// Completes the head, and returns whether a body follows it.
    #[inline]
    fn end_head(&mut self, length: BodyLength) -> Result<bool, Error> {
        if self.has_bad_header {
            return Err(Error::BadField);
        }
        let (length, has_body) = match self.status.allows_body() {
            true => (length, !self.exchange.state.is_head_request),
            false => (BodyLength::NotAllowed, false),
        };
        self.exchange.state.status = Some(self.status);
        self.exchange.stream().end_head(length, has_body);
        Ok(has_body)
    }

    /// Whether a preset header overrides headers of this name.
    #[inline(always)]
    fn is_preset(&self, name: &str) -> bool {
        let presets = &self.exchange.state.presets.headers;
        !presets.is_empty() && presets.contains(name)
    }
}

pub fn add_headers(stream: &mut impl RequestStream, headers: Headers<'_>) {
    for (name, value) in headers.iter() {
        stream.begin_header(name).extend_from_slice(value);
        stream.end_header();
    }
}

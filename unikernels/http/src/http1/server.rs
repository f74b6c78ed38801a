//! The loop of an HTTP/1 connection: read a request's head, dispatch it, and repeat.

use alloc::{boxed::Box, vec, vec::Vec};
use core::ops::Range;

use pinnace_dma::FreeList;

use super::{
    decoder::BodyDecoder,
    head::{self, RequestHead},
    stream::Http1Stream,
};
use crate::{
    dispatch::{self, Adapter, ResponseState},
    error::Error,
    exchange::MAX_RESPONSE_HEAD,
    handler::Handler,
    headers::HeaderSpan,
    limits::{Limits, MAX_HEAD, MAX_HEADERS, MAX_REQUEST_LINE},
    server_headers::ServerHeaders,
    status::Status,
    text::escape_invalid,
    transport::Transport,
};

/// The size of a new input buffer. It grows only for a longer head.
const MIN_INPUT_LEN: usize = 1 << 10;
/// A request's head stays in the input buffer, and at least this much follows it for the framing
/// of its body.
const BODY_SPACE: usize = 256;
const MAX_INPUT_LEN: usize = MAX_HEAD + BODY_SPACE;
/// The most unused [`Buffers`] that a server keeps by default.
const MAX_SPARE_BUFFERS: usize = 4096;

/// An HTTP/1.1 server. It holds what all connections share: the limits and the spare buffers.
pub struct Server {
    limits: Limits,
    buffers: FreeList<Box<Buffers>>,
    server_headers: ServerHeaders,
}

impl Server {
    /// The most memory that the server takes for each [`answer`](Self::answer) that is under way.
    pub const ANSWER_FOOTPRINT: usize =
        MAX_INPUT_LEN + MAX_RESPONSE_HEAD + MAX_HEADERS * size_of::<HeaderSpan>();

    /// A server with these limits.
    pub fn new(limits: Limits) -> Self {
        Self::with_max_spare(limits, MAX_SPARE_BUFFERS)
    }

    /// A server that keeps the buffers of at most `max_spare` finished requests for reuse.
    #[doc(hidden)]
    pub fn with_max_spare(limits: Limits, max_spare: usize) -> Self {
        let buffers = FreeList::new(max_spare);
        Self { limits, buffers, server_headers: ServerHeaders::new() }
    }

    /// Prepares a new connection. Call [`answer`](Self::answer) each time that it is
    /// [`readable`](Transport::readable).
    pub fn greet(&self, transport: &mut impl Transport) {
        transport.set_timeout(self.limits.header_timeout);
        transport.set_idle(true);
    }

    /// Answers the requests that have begun to arrive, and returns whether the connection stays
    /// open. After false, close it. After an error, reset it, since a response may be incomplete.
    ///
    /// Dropping the future cancels the handler, and the server keeps its buffers. Reset the
    /// connection then too.
    pub async fn answer(
        &self,
        transport: &mut impl Transport,
        handler: &impl Handler,
    ) -> Result<bool, Error> {
        let mut lease = self.buffers.lease(Buffers::new);
        let buffers = &mut **lease;
        buffers.unread = 0..0;
        let mut outcome = Ok(true);
        while outcome == Ok(true) {
            outcome = self.answer_one(transport, handler, buffers).await;
            transport.set_idle(true);
            buffers.skip_blank_lines();
            if buffers.unread.is_empty() {
                break;
            }
        }
        transport.set_timeout(self.limits.keep_alive_timeout);
        outcome
    }

    /// Answers one request. False if it is the connection's last.
    async fn answer_one(
        &self,
        transport: &mut impl Transport,
        handler: &impl Handler,
        buffers: &mut Buffers,
    ) -> Result<bool, Error> {
        let head = self.read_head(transport, buffers).await;
        if let Err(Error::Refused(Status::HTTP_VERSION_NOT_SUPPORTED)) = head
            && buffers.input[buffers.unread.clone()].starts_with(b"PRI * HTTP/2")
            && transport.switch_to_http2(&buffers.input[buffers.unread.clone()])
        {
            buffers.unread = 0..0;
            return Ok(true);
        }
        transport.set_idle(false);
        let Buffers { input, unread, headers, trailers, output, response } = buffers;
        let head = match head {
            Ok(Some(head)) => head,
            Ok(None) => return Ok(false),
            Err(Error::Refused(status)) => {
                let is_head_request = input[unread.clone()].starts_with(b"HEAD ");
                let stream = &mut Adapter(self.bodiless_stream(transport, output, trailers));
                dispatch::refuse(handler, status, is_head_request, stream, response).await?;
                return Ok(false);
            }
            Err(error) => return Err(error),
        };
        trailers.clear();
        let body_start = unread.start + head.len;
        let (front, input) = input.split_at_mut(body_start);
        let request = head.request(&front[unread.start..], headers);
        let mut adapter = Adapter(Http1Stream {
            input,
            unread: 0..unread.end - body_start,
            body: BodyDecoder::new(head.body_len, self.limits.max_body),
            continue_written: head.expects_continue.then_some(0),
            is_http_10: head.is_http_10,
            keep_alive: head.keep_alive,
            ..self.bodiless_stream(transport, output, trailers)
        });
        dispatch::dispatch(handler, &request, self.limits.max_body, &mut adapter, response).await?;
        let stream = &mut adapter.0;
        let is_reusable =
            stream.keep_alive && (stream.body.is_done() || stream.discard_body().await == Ok(true));
        *unread = body_start + stream.unread.start..body_start + stream.unread.end;
        Ok(is_reusable)
    }

    /// The stream of an HTTP/1.1 request that has no body and is its connection's last.
    #[inline(always)]
    fn bodiless_stream<'a, T>(
        &'a self,
        transport: &'a mut T,
        output: &'a mut Vec<u8>,
        trailers: &'a mut Vec<u8>,
    ) -> Http1Stream<'a, T> {
        Http1Stream {
            transport,
            body_timeout: self.limits.body_timeout,
            send_timeout: self.limits.send_timeout,
            server_headers: &self.server_headers,
            input: &mut [],
            unread: 0..0,
            output,
            body: BodyDecoder::EMPTY,
            trailers,
            continue_written: None,
            is_http_10: false,
            keep_alive: false,
            is_reading: false,
            is_chunked: false,
        }
    }

    /// Reads until the unread input starts with a whole head, and parses that. Returns `None` if
    /// the client went away without starting a request.
    async fn read_head(
        &self,
        transport: &mut impl Transport,
        buffers: &mut Buffers,
    ) -> Result<Option<RequestHead>, Error> {
        transport.set_timeout(self.limits.header_timeout);
        let mut worth_parsing = true;
        loop {
            buffers.skip_blank_lines();
            let Buffers { input, unread, headers, .. } = buffers;
            // Blank lines alone start no request, and so must not hold up a drain.
            if unread.start > 0 && Range::is_empty(unread) && transport.readable().await != Ok(true)
            {
                return Ok(None);
            }
            let head = if worth_parsing && !Range::is_empty(unread) {
                match head::parse(&input[unread.start..], unread.len(), headers) {
                    Err(Status::BAD_REQUEST) if escape_target(input, unread) => continue,
                    parsed => parsed?,
                }
            } else {
                None
            };
            // Make room for the rest of the head, or for the body after it.
            let needed = head.as_ref().map_or(unread.len() + 1, |head| head.len) + BODY_SPACE;
            if unread.start > 0 && (head.is_none() || unread.start + needed > input.len()) {
                input.copy_within(unread.clone(), 0);
                *unread = 0..unread.len();
            }
            if needed > input.len() {
                grow(input, transport)?;
            }
            if head.is_some() {
                return Ok(head);
            }
            let old_end = unread.end;
            unread.end += match transport.read(&mut input[old_end..]).await {
                Ok(0) | Err(Error::TimedOut) if old_end == 0 => return Ok(None),
                Ok(0) => return Err(Status::BAD_REQUEST.into()),
                Err(Error::TimedOut) => return Err(Status::REQUEST_TIMEOUT.into()),
                read => read?,
            };
            // A head that trickles in is parsed once for each line, not for each byte.
            worth_parsing = old_end == 0
                || input[old_end..unread.end].contains(&b'\n')
                || [MAX_REQUEST_LINE, MAX_HEAD]
                    .iter()
                    .any(|limit| (old_end + 1..=unread.end).contains(limit));
        }
    }
}

/// Percent-encodes the bytes of a request line that are not UTF-8. Returns whether it had any.
#[cold]
fn escape_target(input: &mut Vec<u8>, unread: &mut Range<usize>) -> bool {
    let mut words = input[unread.clone()].splitn(3, |byte| b" \n".contains(byte));
    let (Some(method), Some(target), Some(_)) = (words.next(), words.next(), words.next()) else {
        return false;
    };
    let Some(escaped) = escape_invalid(target) else { return false };
    let (start, len) = (unread.start + method.len() + 1, target.len());
    unread.end += escaped.len() - len;
    *input = [&input[..start], &escaped, &input[start + len..]].concat();
    true
}

/// Doubles an input buffer, or refuses the request if memory is short.
#[cold]
fn grow(input: &mut Vec<u8>, transport: &mut impl Transport) -> Result<(), Status> {
    let len = (2 * input.len()).min(MAX_INPUT_LEN).max(input.len());
    if !transport.may_grow_buffer(len) || input.try_reserve_exact(len - input.len()).is_err() {
        return Err(Status::SERVICE_UNAVAILABLE);
    }
    input.resize(len, 0);
    Ok(())
}

/// The memory of a connection that is in the middle of a request. Each part starts small, since
/// the request may last for hours.
struct Buffers {
    input: Vec<u8>,
    /// The bytes of `input` that have been received and not consumed.
    unread: Range<usize>,
    /// Where the request's headers are, counted from the start of its head.
    headers: Vec<HeaderSpan>,
    trailers: Vec<u8>,
    output: Vec<u8>,
    response: ResponseState,
}

impl Buffers {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self {
            input: vec![0; MIN_INPUT_LEN],
            unread: 0..0,
            headers: Vec::new(),
            trailers: Vec::new(),
            output: Vec::with_capacity(256),
            response: ResponseState::default(),
        })
    }

    /// Some clients end a body with an extra line end (RFC 9112, 2.2).
    fn skip_blank_lines(&mut self) {
        let bytes = self.input[self.unread.clone()].iter();
        self.unread.start += bytes.take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    }
}

//! A proxy's side of an HTTP/2 connection to an upstream.
//!
//! A connection carries one request at a time. The upstream gets windows that never close, and its
//! frames are read only as far as the client has room, so TCP carries the back pressure as it does
//! for HTTP/1. One slow client then cannot hold up another, and no response is buffered.

use alloc::{boxed::Box, vec::Vec};
use core::mem;

use pinnace_time::Instant;

use super::{
    endpoint::{Endpoint, Window},
    frame::{
        self, ErrorCode, Frame, HeaderBlock, MAX_31_BITS, MAX_PAYLOAD, PREFACE, flag, kind, setting,
    },
    head::Head,
    hpack::{self, index},
    reader::FrameReader,
};
use crate::{
    forward::{BadResponse, ForwardedRequest},
    headers::{HeaderList, Headers},
    status::Status,
};

/// The length of the header that comes before each part of a request's body.
pub const DATA_HEADER_LEN: usize = frame::HEADER_LEN;
/// The window that the upstream gets for each stream.
const STREAM_WINDOW: u32 = 1 << 30;
/// The most output that may wait for an upstream that does not read.
const MAX_OUTPUT: usize = 64 << 10;

/// The state of one connection.
pub struct Client {
    reader: FrameReader,
    state: State,
}

struct State {
    endpoint: Endpoint,
    /// The ID of the current or the last request, or zero.
    stream: u32,
    send_window: Window,
    /// How much of the stream's receive window the upstream has used.
    received: u32,
    response: Stage,
    is_head_request: bool,
    is_going_away: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Head,
    /// This many bytes remain, if the length was declared.
    Body(Option<u64>),
    Ended,
}

/// A part of the upstream's response.
pub enum Event {
    /// A 103, which the final head is still to follow.
    EarlyHints(Box<ResponseHead>),
    /// The head of the final response.
    Head(Box<ResponseHead>),
    /// This many of the last bytes that were consumed are body.
    Data(usize),
    /// The trailers.
    Trailers(HeaderList),
}

/// Why a request has failed. The connection cannot be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The upstream has said that it did not process the request.
    Unprocessed,
    /// The upstream reset the stream, or broke the protocol or a limit.
    Bad(BadResponse),
}

/// The head of an upstream's response.
pub struct ResponseHead {
    /// The status.
    pub status: Status,
    head: Head,
}

impl ResponseHead {
    /// The length that the client is told. There is none if trailers are announced, or are implied
    /// as in gRPC, since they are sent only after a body of unknown length.
    pub fn body_len(&self) -> Option<u64> {
        let headers = &self.head.headers;
        let is_grpc = headers
            .as_headers()
            .values("content-type")
            .any(|it| it.starts_with(b"application/grpc"));
        self.head.content_length.filter(|_| !is_grpc && !headers.contains("trailer"))
    }

    /// The head's length in bytes.
    pub fn size(&self) -> usize {
        self.head.len()
    }

    /// Each header's name and value, as they came.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> + Clone {
        // Each name has been checked to be a token.
        let headers = self.head.headers.as_headers().iter();
        headers.map(|(name, value)| (str::from_utf8(name).unwrap_or_default(), value))
    }
}

impl Default for Client {
    fn default() -> Self {
        let settings = [(setting::ENABLE_PUSH, 0), (setting::INITIAL_WINDOW_SIZE, STREAM_WINDOW)];
        let endpoint = Endpoint::new(PREFACE, &settings);
        let state = State {
            send_window: endpoint.initial_window,
            endpoint,
            stream: 0,
            received: 0,
            response: Stage::Ended,
            is_head_request: false,
            is_going_away: false,
        };
        Self { reader: FrameReader::default(), state }
    }
}

impl Client {
    /// The frames that are yet to be written. Remove from its front what has been.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.state.endpoint.output
    }

    /// Whether the whole response has been received.
    pub fn has_ended(&self) -> bool {
        self.state.response == Stage::Ended
    }

    /// Whether the connection can carry another request, once the last has been sent in full.
    pub fn is_reusable(&self) -> bool {
        self.has_ended() && !self.state.is_going_away && self.state.stream < MAX_31_BITS
    }

    /// Queues a request's head. `block` is working memory.
    pub fn begin_request(&mut self, forwarded: &ForwardedRequest<'_>, block: &mut Vec<u8>) {
        let ForwardedRequest { request, path: [base, rest], .. } = *forwarded;
        let query = request.query().map_or(["", ""], |query| ["?", query]);
        hpack::put_with_index(block, index::METHOD, request.method().as_bytes());
        hpack::put_with_index(block, index::SCHEME, b"http");
        hpack::put_with_index(block, index::AUTHORITY, forwarded.host().as_bytes());
        hpack::put_with_index(
            block,
            index::PATH,
            [[base, rest], query].as_flattened().concat().as_bytes(),
        );
        let mut add = |name: &[u8], value: &[u8]| hpack::put(block, name, value);
        forwarded.end_to_end_headers().for_each(|(name, value)| add(name, value));
        if let Some(len) = request.body_len().filter(|_| request.header("content-length").is_some())
        {
            add(b"content-length", itoa::Buffer::new().format(len).as_bytes());
        }
        // gRPC asks for this, to find out whether a proxy on the way would drop its trailers.
        if request.items("te").any(|it| it.eq_ignore_ascii_case(b"trailers")) {
            add(b"te", b"trailers");
        }
        forwarded.add_proxy_headers(add);
        let state = &mut self.state;
        state.stream = (state.stream + 1) | 1;
        (state.send_window, state.received) = (state.endpoint.initial_window, 0);
        (state.response, state.is_head_request) = (Stage::Head, request.method() == "HEAD");
        state.endpoint.put_headers(state.stream, block, request.body_len() == Some(0));
    }

    /// How many bytes of the request's body the next frame may have.
    pub fn window(&self) -> usize {
        let State { endpoint, send_window, .. } = &self.state;
        send_window.available().min(endpoint.send_window.available()).min(MAX_PAYLOAD)
    }

    /// The header of a frame with `len` bytes of the request's body, which the caller writes after
    /// all the [`output`](Self::output).
    pub fn data_header(&mut self, len: usize) -> [u8; DATA_HEADER_LEN] {
        self.state.endpoint.count_sent(len, &mut self.state.send_window);
        frame::header(kind::DATA, 0, self.state.stream, len)
    }

    /// Queues the end of a request that has a body.
    pub fn end_request(&mut self, trailers: Headers<'_>) {
        let (State { endpoint, stream, .. }, mut block) = (&mut self.state, Vec::new());
        trailers.iter().for_each(|(name, value)| hpack::put(&mut block, name, value));
        if block.is_empty() {
            frame::put(&mut endpoint.output, kind::DATA, flag::END_STREAM, *stream, &[]);
        } else {
            endpoint.put_headers(*stream, &block, true);
        }
    }

    /// Consumes `input` up to the next part of the response, or to its end.
    pub fn receive(&mut self, input: &mut &[u8], now: Instant) -> Result<Option<Event>, Failure> {
        let mut event = None;
        while event.is_none() && !input.is_empty() {
            let read = self
                .reader
                .read(input, &mut |frame| self.state.handle(frame, now).map(|it| event = it));
            match read {
                Ok(()) if self.state.endpoint.output.len() <= MAX_OUTPUT => {}
                Err(ErrorCode::REFUSED_STREAM) => return Err(Failure::Unprocessed),
                Err(ErrorCode::CANCEL) => return Err(Failure::Bad(BadResponse::Reset)),
                _ => return Err(Failure::Bad(BadResponse::Http2)),
            }
        }
        Ok(event)
    }
}

impl State {
    fn handle(&mut self, frame: Frame<'_>, now: Instant) -> Result<Option<Event>, ErrorCode> {
        match frame {
            Frame::Headers(frame) if frame.stream == self.stream => {
                return self.handle_headers(&frame);
            }
            Frame::Data(part) if part.stream == self.stream => {
                let Stage::Body(remaining) = self.response else {
                    return Err(ErrorCode::PROTOCOL_ERROR);
                };
                let remaining = remaining.map(|left| {
                    left.checked_sub(part.bytes.len() as u64).ok_or(ErrorCode::PROTOCOL_ERROR)
                });
                self.advance(remaining.transpose()?, part.ends_stream)?;
                self.endpoint.count_received(part.window_used);
                self.received += part.window_used;
                if self.received >= STREAM_WINDOW / 2 {
                    frame::put_window_update(
                        &mut self.endpoint.output,
                        self.stream,
                        mem::take(&mut self.received),
                    );
                }
                return Ok(Some(Event::Data(part.bytes.len())));
            }
            Frame::Headers(_) | Frame::Data(_) => return Err(ErrorCode::PROTOCOL_ERROR),
            Frame::Reset { stream, code } if stream == self.stream => match self.response {
                Stage::Head if code == ErrorCode::REFUSED_STREAM => return Err(code),
                Stage::Head | Stage::Body(_) => return Err(ErrorCode::CANCEL),
                Stage::Ended => {}
            },
            Frame::Settings { initial_window } => {
                self.send_window.add(self.endpoint.apply_settings(initial_window, now)?)?;
            }
            Frame::Ping(payload) => self.endpoint.answer_ping(payload, now)?,
            Frame::GoAway { last_stream }
                if last_stream < self.stream && self.response == Stage::Head =>
            {
                return Err(ErrorCode::REFUSED_STREAM);
            }
            Frame::GoAway { .. } => self.is_going_away = true,
            Frame::WindowUpdate { stream: 0, increment } => {
                self.endpoint.send_window.add(increment)?
            }
            Frame::WindowUpdate { stream, increment } if stream == self.stream => {
                self.send_window.add(increment)?;
            }
            Frame::Reset { .. } | Frame::WindowUpdate { .. } | Frame::PingAck(_) => {}
        }
        Ok(None)
    }

    fn handle_headers(&mut self, frame: &HeaderBlock<'_>) -> Result<Option<Event>, ErrorCode> {
        let (mut head, malformed) = (Head::default(), |_| ErrorCode::PROTOCOL_ERROR);
        head.decode(frame.block, &mut self.endpoint.decoder, &mut Vec::new())?;
        match self.response {
            Stage::Head => {}
            Stage::Body(remaining) => {
                self.advance(remaining, true)?;
                return Ok(Some(Event::Trailers(head.into_trailers(frame).map_err(malformed)?)));
            }
            Stage::Ended => return Err(ErrorCode::STREAM_CLOSED),
        }
        let code = head.check_response().map_err(malformed)?;
        // Any other interim response is for this hop alone.
        if matches!(code, 100 | 102..200) && !frame.ends_stream {
            let hints =
                || Event::EarlyHints(Box::new(ResponseHead { status: Status::EARLY_HINTS, head }));
            return Ok((code == 103).then(hints));
        }
        let status = Status::of_upstream(code).ok_or(ErrorCode::PROTOCOL_ERROR)?;
        let has_body = status.allows_body() && !self.is_head_request;
        self.advance(head.content_length.filter(|_| has_body), frame.ends_stream)?;
        Ok(Some(Event::Head(Box::new(ResponseHead { status, head }))))
    }

    /// Notes how much of the body remains, which must be nothing if the stream ends.
    fn advance(&mut self, remaining: Option<u64>, ends_stream: bool) -> Result<(), ErrorCode> {
        self.response = match (remaining, ends_stream) {
            (Some(1..), true) => return Err(ErrorCode::PROTOCOL_ERROR),
            (_, true) => Stage::Ended,
            (_, false) => Stage::Body(remaining),
        };
        Ok(())
    }
}

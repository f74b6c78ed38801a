//! A server's state of one connection, and what each frame and each timeout does to it
//! (RFC 9113, sections 5 and 6). Nothing here reads or writes a socket.

use alloc::{boxed::Box, collections::VecDeque, vec::Vec};
use core::time::Duration;

use pinnace_time::Instant;

use super::{
    endpoint::Endpoint,
    flood::Limited,
    frame::{self, DataPart, ErrorCode, Frame, HeaderBlock, MAX_31_BITS, PREFACE, kind, setting},
    head::{Head, Refusal},
    inbound::Inbound,
    reader::FrameReader,
    stream_state::{Progress, StreamState, Timer},
};
use crate::{
    limits::{Limits, MAX_HEAD},
    status::Status,
};

/// The most streams that a client may have open.
const MAX_STREAMS: u32 = 128;
/// How long the rest of a request is discarded after its response, before the client is told to stop.
const LINGER: Duration = Duration::from_secs(1);
/// How much more of it may be sent in that time.
const LINGER_WINDOW: u32 = 16 << 20;
/// How long the final GOAWAY waits for the answer to the ping that follows the first.
const GO_AWAY_TIMEOUT: Duration = Duration::from_secs(2);
const GO_AWAY_PING: [u8; 8] = *b"draining";

/// What a connection keeps for as long as it is open.
pub struct Session {
    pub(super) endpoint: Endpoint,
    pub(super) reader: FrameReader,
    /// What has not arrived of the client's preface.
    pub(super) preface: &'static [u8],
    /// Input that the HTTP/1 server had read before it saw the preface.
    pub(super) early_input: Vec<u8>,
    /// Sorted by ID.
    pub(super) streams: Vec<StreamState>,
    /// The streams that wait for the socket or for the connection's window, in their turns.
    pub(super) writers: VecDeque<u32>,
    /// Whether a stream has been reset, so that its handler must be cancelled.
    pub(super) has_reset_stream: bool,
    /// How many bytes of bodies have moved since this was last taken.
    pub(super) moved: usize,
    /// Whether a part of some response may still be on its way. Answers to pings do not count.
    pub(super) is_delivering: bool,
    /// The highest ID that the client has used.
    last_stream: u32,
    /// The highest ID that we have reset. Frames up to it may have been on their way.
    last_reset: u32,
    /// Runs while writers wait for the connection's window.
    window_timer: Timer,
    /// Runs while a frame or a header block is half received.
    pub(super) head_timer: Timer,
    /// Runs while there is no stream.
    idle_timer: Timer,
    shutdown: Shutdown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shutdown {
    NotBegun,
    /// The client has been told to open no more streams, and those on their way are taken until
    /// it answers a ping, or until this time.
    Announced(Instant),
    /// The client has been told that this is the last stream to be answered.
    Final(u32),
}

impl Session {
    /// The state of a new connection, from which `received` has been read already.
    pub fn new(received: &[u8]) -> Box<Self> {
        let settings = [
            (setting::MAX_CONCURRENT_STREAMS, MAX_STREAMS),
            // Clients count 32 bytes for each header, and each cookie as a header.
            (setting::MAX_HEADER_LIST_SIZE, u32::try_from(2 * MAX_HEAD).unwrap_or(u32::MAX)),
        ];
        Box::new(Self {
            endpoint: Endpoint::new(&[], &settings),
            reader: FrameReader::default(),
            preface: PREFACE,
            early_input: received.to_vec(),
            streams: Vec::new(),
            writers: VecDeque::new(),
            has_reset_stream: false,
            moved: 0,
            is_delivering: false,
            last_stream: 0,
            last_reset: 0,
            window_timer: Timer::Stopped,
            head_timer: Timer::Stopped,
            idle_timer: Timer::Stopped,
            shutdown: Shutdown::NotBegun,
        })
    }

    /// Whether the client has been sent a GOAWAY.
    pub fn is_going_away(&self) -> bool {
        self.shutdown != Shutdown::NotBegun
    }

    /// When an idle session must be served again, even if nothing arrives.
    pub fn deadline(&self) -> Instant {
        let go_away = match self.shutdown {
            _ if !self.early_input.is_empty() => return Instant::default(),
            Shutdown::Announced(at) => at,
            _ => Instant::NEVER,
        };
        let streams = self.streams.iter().flat_map(|it| [it.read_timer, it.write_timer]);
        let timers = streams.chain([self.window_timer, self.head_timer, self.idle_timer]);
        timers.map(Timer::deadline).fold(go_away, Instant::min)
    }

    /// Whether the connection has nothing more to do.
    pub(super) fn is_finished(&self) -> bool {
        self.streams.is_empty() && matches!(self.shutdown, Shutdown::Final(_))
    }

    /// The index of an open stream in `streams`.
    #[inline]
    pub(super) fn find(&self, id: u32) -> Option<usize> {
        self.streams.binary_search_by_key(&id, |stream| stream.id).ok()
    }

    /// Whether a header block with this ID begins a request.
    pub(super) fn is_new(&self, id: u32) -> bool {
        id > self.last_stream && id % 2 == 1
    }

    /// Opens a new stream, and returns true. Refuses it instead if `inbound` is `None`, or if the
    /// client may not open it.
    pub(super) fn open(
        &mut self,
        id: u32,
        inbound: Option<Inbound>,
        now: Instant,
    ) -> Result<bool, ErrorCode> {
        self.last_stream = id;
        let is_full = self.streams.len() >= MAX_STREAMS as usize
            && self.streams.iter().filter(|it| !it.is_closed()).count() >= MAX_STREAMS as usize;
        let Some(inbound) =
            inbound.filter(|_| !is_full && !matches!(self.shutdown, Shutdown::Final(_)))
        else {
            return self.reset_for_error(id, ErrorCode::REFUSED_STREAM, now).map(|()| false);
        };
        // Most connections that wait for long have one stream.
        self.streams.reserve_exact(usize::from(self.streams.is_empty()));
        self.streams.push(StreamState::new(id, inbound, self.endpoint.initial_window));
        self.idle_timer = Timer::Stopped;
        Ok(true)
    }

    /// Resets a new stream whose request is malformed.
    pub(super) fn reject(&mut self, id: u32, now: Instant) -> Result<(), ErrorCode> {
        self.last_stream = id;
        self.reset_for_error(id, ErrorCode::PROTOCOL_ERROR, now)
    }

    /// Handles any frame but the header block of a new stream. An error ends the connection.
    pub(super) fn handle(&mut self, frame: Frame<'_>, now: Instant) -> Result<(), ErrorCode> {
        match frame {
            Frame::Data(part) => self.handle_data(&part, now),
            Frame::Headers(trailers) => self.handle_trailers(&trailers, now),
            Frame::Reset { stream, .. } => {
                let Some(index) = self.find_used(stream)? else { return Ok(()) };
                let stream = &mut self.streams[index];
                if stream.response == Progress::Ended && !stream.is_answered {
                    // The handler has only to return.
                    stream.inbound.has_ended = true;
                    stream.inbound.discard(Status::BAD_REQUEST);
                    stream.wake();
                    return Ok(());
                }
                let was_under_way = !self.remove(index).is_answered;
                if was_under_way { self.endpoint.flood.count(Limited::Reset, now) } else { Ok(()) }
            }
            Frame::Settings { initial_window } => {
                let change = self.endpoint.apply_settings(initial_window, now)?;
                self.streams.iter_mut().try_for_each(|stream| {
                    stream.wake();
                    stream.send_window.add(change)
                })
            }
            Frame::Ping(payload) => self.endpoint.answer_ping(payload, now),
            Frame::PingAck(payload) => {
                if payload == GO_AWAY_PING && self.is_going_away() {
                    self.go_away(ErrorCode::NO_ERROR);
                }
                Ok(())
            }
            // The client finishes its streams, and then closes the connection itself.
            Frame::GoAway { .. } => Ok(()),
            Frame::WindowUpdate { stream: 0, increment } => {
                self.window_timer = Timer::Stopped;
                self.endpoint.send_window.add(increment)
            }
            Frame::WindowUpdate { stream: id, increment } => {
                let Some(index) = self.find_used(id)? else { return Ok(()) };
                let stream = &mut self.streams[index];
                if stream.write_timer != Timer::Stopped {
                    stream.wake();
                }
                stream
                    .send_window
                    .add(increment)
                    .or_else(|code| self.reset_for_error(id, code, now))
            }
        }
    }

    fn handle_data(&mut self, part: &DataPart<'_>, now: Instant) -> Result<(), ErrorCode> {
        self.endpoint.count_received(part.window_used);
        let Some(index) = self.find_used(part.stream)? else {
            if part.stream <= self.last_reset {
                return Ok(());
            }
            return self.reset_for_error(part.stream, ErrorCode::STREAM_CLOSED, now);
        };
        let stream = &mut self.streams[index];
        if let Err(code) = stream.inbound.receive(part) {
            return self.reset_for_error(part.stream, code, now);
        } else if !stream.is_answered && (part.ends_stream || !part.bytes.is_empty()) {
            stream.read_timer = Timer::Stopped;
            self.moved += part.bytes.len();
        }
        self.after_input(index);
        Ok(())
    }

    fn handle_trailers(&mut self, frame: &HeaderBlock<'_>, now: Instant) -> Result<(), ErrorCode> {
        let mut head = Head::default();
        head.decode(frame.block, &mut self.endpoint.decoder, &mut Vec::new())?;
        let Some(index) = self.find_used(frame.stream)? else {
            return match frame.stream {
                id if id <= self.last_reset => Ok(()),
                id if id == self.last_stream => Err(ErrorCode::STREAM_CLOSED),
                _ => Err(ErrorCode::PROTOCOL_ERROR),
            };
        };
        let stream = &mut self.streams[index];
        let ended = stream.inbound.end().and_then(|()| match head.into_trailers(frame) {
            Ok(trailers) => {
                stream.inbound.trailers = Some(Box::new(trailers));
                Ok(())
            }
            Err(Refusal::Status(status)) => {
                stream.inbound.discard(status);
                Ok(())
            }
            Err(Refusal::Malformed) => Err(ErrorCode::PROTOCOL_ERROR),
        });
        if let Err(code) = ended {
            return self.reset_for_error(frame.stream, code, now);
        }
        stream.read_timer = Timer::Stopped;
        self.after_input(index);
        Ok(())
    }

    /// Wakes the handler of a stream that has had input. One that has been answered is ended once
    /// its request has.
    fn after_input(&mut self, index: usize) {
        let stream = &mut self.streams[index];
        if !stream.is_answered {
            stream.wake();
        } else if stream.inbound.has_ended {
            self.streams.remove(index);
        }
    }

    /// The index of a stream, or `None` if it has been closed. A frame for a stream that was never
    /// opened ends the connection.
    fn find_used(&self, id: u32) -> Result<Option<usize>, ErrorCode> {
        let is_used = id <= self.last_stream && id % 2 == 1;
        if is_used { Ok(self.find(id)) } else { Err(ErrorCode::PROTOCOL_ERROR) }
    }

    /// Ends a stream whose handler has returned. If its response is incomplete, the client gets `code`.
    #[inline]
    pub(super) fn finish(&mut self, id: u32, code: ErrorCode, now: Instant) {
        let Some(index) = self.find(id) else { return };
        let stream = &mut self.streams[index];
        stream.is_answered = true;
        if stream.response != Progress::Ended {
            return self.reset(id, code);
        } else if !stream.inbound.has_ended {
            // Some clients take an early reset for a failure, so the request gets room and time to end.
            stream.inbound.discard(Status::BAD_REQUEST);
            stream.inbound.widen_window(LINGER_WINDOW);
            frame::put_window_update(&mut self.endpoint.output, id, LINGER_WINDOW);
            stream.read_timer = Timer::Until(now + LINGER);
        }
        self.after_input(index);
    }

    fn reset_for_error(&mut self, id: u32, code: ErrorCode, now: Instant) -> Result<(), ErrorCode> {
        self.reset(id, code);
        self.endpoint.flood.count(Limited::Reset, now)
    }

    fn reset(&mut self, id: u32, code: ErrorCode) {
        frame::put_reset(&mut self.endpoint.output, id, code);
        self.last_reset = self.last_reset.max(id);
        self.find(id).map(|index| self.remove(index));
    }

    fn remove(&mut self, index: usize) -> StreamState {
        let stream = self.streams.remove(index);
        self.has_reset_stream |= !stream.is_answered;
        self.writers.retain(|&id| id != stream.id);
        stream
    }

    /// Begins a shutdown that loses no request (RFC 9113, 6.8).
    pub(super) fn announce_go_away(&mut self, now: Instant) {
        if self.shutdown == Shutdown::NotBegun {
            frame::put_go_away(&mut self.endpoint.output, MAX_31_BITS, ErrorCode::NO_ERROR);
            frame::put(&mut self.endpoint.output, kind::PING, 0, 0, &GO_AWAY_PING);
            self.shutdown = Shutdown::Announced(now + GO_AWAY_TIMEOUT);
        }
    }

    /// Tells the client which stream is the last to be answered, and why.
    pub(super) fn go_away(&mut self, code: ErrorCode) {
        let last = match self.shutdown {
            Shutdown::Final(_) if code == ErrorCode::NO_ERROR => return,
            Shutdown::Final(last) => last,
            _ => self.last_stream,
        };
        frame::put_go_away(&mut self.endpoint.output, last, code);
        self.shutdown = Shutdown::Final(last);
    }

    /// Starts the timers of the connection as a whole, for what it waits for now.
    pub(super) fn start_timers(&mut self, has_partial_input: bool, now: Instant, limits: &Limits) {
        let idle_timeout = match self.last_stream {
            0 if !self.reader.has_settings() => limits.header_timeout,
            _ => limits.keep_alive_timeout,
        };
        if self.streams.is_empty() {
            self.idle_timer.has_expired(now, idle_timeout);
        }
        if self.reader.buffered_len() > 0 || has_partial_input && self.streams.is_empty() {
            self.head_timer.has_expired(now, limits.header_timeout);
        } else {
            self.head_timer = Timer::Stopped;
        }
        if self.lacks_window() {
            self.window_timer.has_expired(now, limits.send_timeout);
        } else {
            self.window_timer = Timer::Stopped;
        }
    }

    /// Notes that the client's first SETTINGS frame has come, which ends the timeout for that.
    pub(super) fn end_preface(&mut self) {
        self.idle_timer = Timer::Stopped;
    }

    fn lacks_window(&self) -> bool {
        !self.writers.is_empty() && self.endpoint.send_window.available() == 0
    }

    /// Whether the client holds up any transfer.
    pub(super) fn waits_for_client(&self) -> bool {
        self.lacks_window() || self.streams.iter().any(StreamState::waits_for_client)
    }

    /// Acts on the timers that are due. An error ends the connection. While a response is on its way, the client
    /// may not have had the bytes that it is to answer, and TCP has its own timeout for those.
    #[cold]
    pub(super) fn expire(&mut self, now: Instant, limits: &Limits) -> Result<(), ErrorCode> {
        let extension = self.is_delivering.then_some(limits.send_timeout);
        if self.head_timer.advance(now, None) || self.window_timer.advance(now, extension) {
            return Err(ErrorCode::CANCEL);
        }
        if self.idle_timer.advance(now, self.is_delivering.then_some(limits.keep_alive_timeout))
            || matches!(self.shutdown, Shutdown::Announced(at) if at <= now)
        {
            self.go_away(ErrorCode::NO_ERROR);
        }
        for index in (0..self.streams.len()).rev() {
            let stream = &mut self.streams[index];
            if stream.read_timer.advance(now, None) | stream.write_timer.advance(now, extension) {
                stream.wake();
                if let (id, true) = (stream.id, stream.is_answered) {
                    self.reset(id, ErrorCode::NO_ERROR);
                }
            }
        }
        Ok(())
    }
}

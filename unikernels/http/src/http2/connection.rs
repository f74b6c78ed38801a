//! A session with its socket: the calls with which streams read and write.
//!
//! Frames are gathered in the session's output, so that many responses share a TLS record. DATA goes
//! there only as far as the socket has promised room. When the room or the connection's window runs
//! out, streams queue up and then send a frame each in turn.

use core::{
    task::{Context, Poll, ready},
    time::Duration,
};

use super::{
    frame::{self, DEFAULT_WINDOW, HEADER_LEN, flag, kind},
    session::Session,
    socket::{Need, Socket},
    stream_state::{Progress, Timer},
};
use crate::{error::Error, limits::Limits, status::Status};

/// The most output that is gathered for one write. It fills a TLS record.
pub const MAX_BATCH: usize = 16 << 10;
/// The least room that is worth a frame, unless less is wanted.
const MIN_ROOM: usize = 128;
/// With more output than this that the socket does not take, nothing adds to it.
const MAX_BACKLOG: usize = 1 << 10;
/// How much the receive windows of one connection's streams may grow in all.
const MAX_WINDOW_GROWTH: u32 = 4 << 20;
/// The body timeout once the response has begun. The stream may then be a conversation.
const CONVERSATION_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Connection<'a, S> {
    pub session: &'a mut Session,
    pub socket: &'a mut S,
    pub limits: &'a Limits,
    /// How much output the socket has promised to take. The promise ends when the task waits.
    pub room: usize,
    /// The stream that may write ahead of the queue.
    pub turn: Option<u32>,
    /// Whether a stream waits for the backlog to be written.
    has_waiting_head: bool,
}

impl<'a, S: Socket> Connection<'a, S> {
    pub fn new(session: &'a mut Session, socket: &'a mut S, limits: &'a Limits) -> Self {
        Self { session, socket, limits, room: 0, turn: None, has_waiting_head: false }
    }

    /// Reads some of a stream's request body, and opens its window by as much.
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        id: u32,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        let index = self.session.find(id).ok_or(Error::Disconnected)?;
        let inbound = &mut self.session.streams[index].inbound;
        inbound.refusal.map_or(Ok(()), Err)?;
        let len = inbound.read(buffer);
        if inbound.needs_window() {
            self.open_window(index);
        }
        let stream = &mut self.session.streams[index];
        if len > 0 || buffer.is_empty() || stream.inbound.has_ended {
            return Poll::Ready(Ok(len));
        }
        let body_timeout = stream.limits.as_deref().unwrap_or(self.limits).body_timeout;
        let timeout = match stream.response {
            Progress::NotBegun => body_timeout,
            _ => body_timeout.max(CONVERSATION_TIMEOUT),
        };
        if stream.read_timer.has_expired(self.socket.now(), timeout) {
            return Poll::Ready(Err(Status::REQUEST_TIMEOUT.into()));
        }
        stream.wait(context)
    }

    /// Gives a stream limits of its own.
    pub fn set_limits(&mut self, id: u32, limits: &Limits) {
        let Some(index) = self.session.find(id) else { return };
        let (stream, shared) = (&mut self.session.streams[index], self.limits);
        stream.inbound.lower_max_len(shared.max_body.saturating_sub(limits.max_body));
        if (limits.body_timeout, limits.send_timeout) != (shared.body_timeout, shared.send_timeout)
        {
            stream.limits = Some((*limits).into());
        }
        // The other streams share the socket, so its timeout is never shortened.
        if limits.send_timeout > shared.send_timeout {
            self.socket.set_delivery_timeout(limits.send_timeout);
        }
    }

    fn open_window(&mut self, index: usize) {
        let Session { streams, endpoint, .. } = &mut *self.session;
        let need = Need::BodyBuffers(2 * streams[index].inbound.target as usize);
        let max_growth = self.socket.has_memory_for(need).then(|| {
            let grown = streams.iter().map(|it| it.inbound.target.saturating_sub(DEFAULT_WINDOW));
            MAX_WINDOW_GROWTH.saturating_sub(grown.sum())
        });
        if let increment @ 1.. = streams[index].inbound.open_window(max_growth) {
            frame::put_window_update(&mut endpoint.output, streams[index].id, increment);
        }
    }

    /// Queues a header block, after which the response has made this `progress`.
    #[inline]
    pub fn poll_headers(
        &mut self,
        context: &mut Context<'_>,
        id: u32,
        block: &[u8],
        progress: Progress,
    ) -> Poll<Result<(), Error>> {
        let index = self.session.find(id).ok_or(Error::Disconnected)?;
        if self.poll_backlog(context)?.is_pending() {
            self.has_waiting_head = true;
            return self.session.streams[index].wait(context);
        }
        self.session.is_delivering = true;
        self.session.endpoint.put_headers(id, block, progress == Progress::Ended);
        let stream = &mut self.session.streams[index];
        (stream.response, stream.read_timer) = (progress, Timer::Stopped);
        Poll::Ready(Ok(()))
    }

    /// Whether the client's windows allow a stream any DATA.
    pub fn has_window(&self, id: u32) -> bool {
        let Session { endpoint, streams, .. } = &*self.session;
        endpoint.send_window.available() > 0
            && self.session.find(id).is_some_and(|it| streams[it].send_window.available() > 0)
    }

    /// Waits until a stream may send DATA, and returns how many of `wanted` bytes. It leaves room
    /// for `head_len` bytes before them.
    #[inline]
    pub fn poll_capacity(
        &mut self,
        context: &mut Context<'_>,
        id: u32,
        head_len: usize,
        wanted: usize,
    ) -> Poll<Result<usize, Error>> {
        let index = self.session.find(id).ok_or(Error::Disconnected)?;
        let stream = &mut self.session.streams[index];
        let wanted = wanted.min(stream.send_window.available());
        if wanted == 0 {
            let timeout = stream.limits.as_deref().unwrap_or(self.limits).send_timeout;
            if stream.write_timer.has_expired(self.socket.now(), timeout) {
                return Poll::Ready(Err(Error::TimedOut));
            }
            return stream.wait(context);
        }
        stream.write_timer = Timer::Stopped;
        let wanted = wanted.min(self.session.endpoint.send_window.available());
        let overhead = head_len + HEADER_LEN;
        if wanted > 0
            && (self.session.writers.is_empty() || self.turn == Some(id))
            && let Poll::Ready(room) = self.poll_room(context, overhead + wanted)?
        {
            return Poll::Ready(Ok(room.saturating_sub(overhead)));
        }
        let stream = &mut self.session.streams[index];
        if !core::mem::replace(&mut stream.is_queued, true) {
            self.session.writers.push_back(id);
        }
        stream.wait(context)
    }

    /// Queues a DATA frame for which there is [capacity](Self::poll_capacity), or an empty one.
    #[inline]
    pub fn put_data(&mut self, id: u32, bytes: &[u8], ends_stream: bool) -> Result<(), Error> {
        let index = self.session.find(id).ok_or(Error::Disconnected)?;
        let Session { streams, endpoint, moved, .. } = &mut *self.session;
        let flags = if ends_stream { flag::END_STREAM } else { 0 };
        frame::put(&mut endpoint.output, kind::DATA, flags, id, bytes);
        let stream = &mut streams[index];
        endpoint.count_sent(bytes.len(), &mut stream.send_window);
        stream.response = if ends_stream { Progress::Ended } else { Progress::Begun };
        stream.read_timer = Timer::Stopped;
        *moved += bytes.len();
        (self.turn, self.session.is_delivering) = (None, true);
        Ok(())
    }

    /// Gives the first queued writer its turn, if it can write. Returns whether there is one.
    pub fn next_turn(&mut self, context: &mut Context<'_>) -> Result<bool, Error> {
        // A stream that has queued up again without writing would do so for ever.
        let is_stuck = self.turn.take().is_some_and(|id| self.session.writers.back() == Some(&id));
        if !is_stuck
            && !self.session.writers.is_empty()
            && self.session.endpoint.send_window.available() > 0
            && self.poll_room(context, MAX_BATCH)?.is_ready()
        {
            self.turn = self.session.writers.pop_front();
        }
        if let Some(index) = self.turn.and_then(|id| self.session.find(id)) {
            self.session.streams[index].is_queued = false;
            self.session.streams[index].wake();
        }
        Ok(self.turn.is_some())
    }

    /// Waits until the socket takes more than the output holds, and returns how many of `wanted`
    /// bytes may be added to that.
    #[inline]
    fn poll_room(
        &mut self,
        context: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<Result<usize, Error>> {
        loop {
            let used = self.session.endpoint.output.len();
            let goal = (used + wanted).min(MAX_BATCH);
            if self.room < goal {
                match self.socket.poll_reserve(context, goal)? {
                    Poll::Ready(room) => self.room = room.min(MAX_BATCH),
                    Poll::Pending if used == 0 => return Poll::Pending,
                    Poll::Pending => self.room = 0,
                }
            }
            let free = self.room.saturating_sub(used);
            if free >= wanted.min(MIN_ROOM) || used == 0 {
                return Poll::Ready(Ok(free.min(wanted)));
            }
            ready!(self.poll_write(context))?;
        }
    }

    /// Waits until the output is not far ahead of what the socket takes.
    #[inline]
    pub fn poll_backlog(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let is_ahead = |this: &Self| this.session.endpoint.output.len() > this.room + MAX_BACKLOG;
        if is_ahead(self) && self.poll_room(context, MIN_ROOM)?.is_pending() && is_ahead(self) {
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }

    /// Writes all of the output.
    pub fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let output = &mut self.session.endpoint.output;
        self.room = 0;
        while !output.is_empty() {
            let len = ready!(self.socket.poll_write(context, output))?;
            output.drain(..len);
        }
        if core::mem::take(&mut self.has_waiting_head) {
            self.session.streams.iter_mut().for_each(|stream| stream.wake());
        }
        Poll::Ready(Ok(()))
    }
}

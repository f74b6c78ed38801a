//! One connection by way of the host: what has been received on it, and its windows.

use std::{
    collections::VecDeque,
    task::{Poll, Waker},
};

use pinnace_abi::connector::{FromConnector, RECEIVE_WINDOW, SEND_WINDOW};
use pinnace_ring::Span;
use pinnace_stack::{CloseMode, Error};

/// The largest receive window.
const MAX_WINDOW: usize = 256 << 10;
const MIN_WINDOW: usize = RECEIVE_WINDOW as usize;
/// Received bytes are kept in pieces of at most this size, which a fragmented heap still has room for.
const MAX_CHUNK: usize = 8 << 10;

pub struct Stream {
    /// The index of its grant.
    pub grant: u16,
    pub close_mode: CloseMode,
    pub is_shut_down: bool,
    is_connected: bool,
    is_closed: bool,
    /// How the peer's data ends, once that is known.
    end: Option<Result<(), Error>>,
    /// What has been received. The first `start` bytes of the first chunk have been read.
    received: VecDeque<Vec<u8>>,
    start: usize,
    unread: usize,
    /// How many more bytes the host may send.
    receive_window: usize,
    /// The most that the unread bytes and the window add up to.
    target: usize,
    /// Whether the host has used up the window since the reader last caught up.
    was_limited: bool,
    send_window: usize,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Stream {
    pub fn new(grant: u16) -> Self {
        Self {
            grant,
            close_mode: CloseMode::default(),
            is_shut_down: false,
            is_connected: false,
            is_closed: false,
            end: None,
            received: VecDeque::new(),
            start: 0,
            unread: 0,
            receive_window: MIN_WINDOW,
            target: MIN_WINDOW,
            was_limited: false,
            send_window: SEND_WINDOW as usize,
            reader: None,
            writer: None,
        }
    }

    pub fn handle(&mut self, message: FromConnector, payload: Span<'_>) {
        match message {
            _ if self.is_closed => {}
            FromConnector::Connected => self.is_connected = true,
            FromConnector::Data => {
                self.store(payload);
                self.receive_window = self.receive_window.saturating_sub(payload.len());
                self.was_limited |= self.receive_window == 0;
            }
            FromConnector::Window(more) => self.send_window += more as usize,
            FromConnector::End => self.end = Some(Ok(())),
            FromConnector::Failed(number) => self.end = Some(Err(error_of(number))),
            FromConnector::Closed => {}
        }
        if !matches!(message, FromConnector::Data | FromConnector::End) {
            self.writer.take().into_iter().for_each(Waker::wake);
        }
        if !matches!(message, FromConnector::Window(_)) {
            self.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    fn store(&mut self, mut payload: Span<'_>) {
        self.unread += payload.len();
        while !payload.is_empty() {
            // Small records share a chunk, so that each does not cost an allocation.
            let mut chunk = self
                .received
                .pop_back_if(|it| it.len() < it.capacity())
                .unwrap_or_else(|| Vec::with_capacity(payload.len().clamp(MIN_WINDOW, MAX_CHUNK)));
            let old_len = chunk.len();
            chunk.resize((old_len + payload.len()).min(chunk.capacity()), 0);
            let copied = payload.copy_to(&mut chunk[old_len..]).len();
            self.received.push_back(chunk);
            let Some((_, rest)) = payload.split_at(copied) else { break };
            payload = rest;
        }
    }

    pub fn poll_connected(&mut self, waker: &Waker) -> Poll<Result<(), Error>> {
        self.poll_window(waker, 0).map_ok(drop)
    }

    /// Waits until at least `least` bytes may be sent, and returns how many.
    pub fn poll_window(&mut self, waker: &Waker, least: usize) -> Poll<Result<usize, Error>> {
        self.end.transpose()?;
        if self.is_shut_down {
            return Poll::Ready(Err(Error::ShutDown));
        } else if self.is_connected && self.send_window >= least {
            return Poll::Ready(Ok(self.send_window));
        }
        self.writer = Some(waker.clone());
        Poll::Pending
    }

    pub fn count_sent(&mut self, len: usize) {
        self.send_window -= len;
    }

    /// The bytes that the host has not confirmed as written.
    pub fn unacknowledged(&self) -> usize {
        (SEND_WINDOW as usize).saturating_sub(self.send_window)
    }

    /// Waits for received bytes, and returns how many there are. Zero is the end of the stream.
    pub fn poll_unread(&mut self, waker: &Waker) -> Poll<Result<usize, Error>> {
        if self.unread == 0 && self.end.transpose()?.is_none() {
            self.reader = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(self.unread))
    }

    /// Copies as many unread bytes as fit into `buffer`, and returns how many.
    pub fn peek(&self, buffer: &mut [u8]) -> usize {
        let (mut len, mut start) = (0, self.start);
        for chunk in &self.received {
            let bytes = &chunk[std::mem::take(&mut start)..];
            let taken = bytes.len().min(buffer.len() - len);
            buffer[len..][..taken].copy_from_slice(&bytes[..taken]);
            len += taken;
            if len == buffer.len() {
                break;
            }
        }
        len
    }

    /// Discards `len` unread bytes, and returns by how much the window opens. It grows for a reader that
    /// keeps up, while `has_room` says that memory is plentiful after so many more bytes.
    pub fn consume(&mut self, len: usize, has_room: impl FnOnce(usize) -> bool) -> u32 {
        let len = len.min(self.unread);
        let unread = self.unread - len;
        (self.start, self.unread) = (self.start + len, unread);
        while let Some(chunk) = self.received.pop_front_if(|it| it.len() <= self.start) {
            self.start -= chunk.len();
        }
        let may_grow = unread == 0 && std::mem::take(&mut self.was_limited);
        if self.end.is_some() || !may_grow && unread + self.receive_window > self.target / 2 {
            return 0;
        }
        let wanted = if may_grow { (4 * self.target).min(MAX_WINDOW) } else { self.target };
        self.target = if wanted == MIN_WINDOW || has_room(wanted) {
            wanted
        } else {
            (self.target / 2).max(MIN_WINDOW)
        };
        let increment = self.target.saturating_sub(unread + self.receive_window);
        self.receive_window += increment;
        u32::try_from(increment).unwrap_or(0)
    }

    /// The memory that the host may yet make this stream take, beyond the least.
    pub fn promised(&self) -> usize {
        if self.is_closed { 0 } else { self.receive_window.saturating_sub(MIN_WINDOW) }
    }

    pub fn close(&mut self) {
        (self.is_closed, self.reader, self.writer) = (true, None, None);
        self.received = VecDeque::new();
    }
}

/// The error for one of Linux's error numbers.
fn error_of(number: u16) -> Error {
    const EPERM: u16 = 1;
    const ENOENT: u16 = 2;
    const EAGAIN: u16 = 11;
    const EACCES: u16 = 13;
    const ENOTDIR: u16 = 20;
    const ENFILE: u16 = 23;
    const EMFILE: u16 = 24;
    const EPIPE: u16 = 32;
    const EADDRNOTAVAIL: u16 = 99;
    const ECONNRESET: u16 = 104;
    const ETIMEDOUT: u16 = 110;
    const ECONNREFUSED: u16 = 111;
    match number {
        ECONNREFUSED => Error::Refused,
        ECONNRESET | EPIPE => Error::Reset,
        ETIMEDOUT => Error::TimedOut,
        ENOENT | ENOTDIR => Error::NotFound,
        EPERM | EACCES => Error::PermissionDenied,
        EAGAIN | ENFILE | EMFILE | EADDRNOTAVAIL => Error::Exhausted,
        _ => Error::Unreachable,
    }
}

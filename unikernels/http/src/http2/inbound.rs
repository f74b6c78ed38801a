//! A request's body on its way from the client to the handler, and its flow-control window.

use alloc::{boxed::Box, collections::VecDeque};

use super::frame::{DEFAULT_WINDOW, DataPart, ErrorCode};
use crate::{headers::HeaderList, status::Status};

/// The window that a stream is kept at while memory is short.
const SMALL_WINDOW: u32 = 4 << 10;

pub struct Inbound {
    /// What has arrived and not been read.
    buffer: VecDeque<u8>,
    /// How many more bytes the client may send.
    window: u32,
    /// The most that `buffer` and `window` add up to.
    pub target: u32,
    /// How many more bytes the declared length requires, or else `max_body` allows.
    remaining: u64,
    has_declared_len: bool,
    /// Whether the handler has emptied `buffer` since the window was last opened.
    was_drained: bool,
    pub has_ended: bool,
    /// Why the body is discarded as it arrives, if it is.
    pub refusal: Option<Status>,
    pub trailers: Option<Box<HeaderList>>,
}

impl Inbound {
    #[inline]
    pub fn new(declared_len: Option<u64>, max_body: u64, has_ended: bool) -> Self {
        Self {
            buffer: VecDeque::new(),
            window: DEFAULT_WINDOW,
            target: DEFAULT_WINDOW,
            remaining: declared_len.unwrap_or(max_body),
            has_declared_len: declared_len.is_some(),
            was_drained: false,
            has_ended,
            refusal: None,
            trailers: None,
        }
    }

    /// Lowers the limit on a body of unknown length by so many bytes.
    pub fn lower_max_len(&mut self, by: u64) {
        match self.remaining.checked_sub(by) {
            _ if self.has_declared_len => {}
            Some(remaining) => self.remaining = remaining,
            None => self.discard(Status::CONTENT_TOO_LARGE),
        }
    }

    /// Takes a part of the body. An error resets the stream.
    pub fn receive(&mut self, part: &DataPart<'_>) -> Result<(), ErrorCode> {
        if self.has_ended {
            return Err(ErrorCode::STREAM_CLOSED);
        }
        self.window =
            self.window.checked_sub(part.window_used).ok_or(ErrorCode::FLOW_CONTROL_ERROR)?;
        match self.remaining.checked_sub(part.bytes.len() as u64) {
            Some(remaining) => self.remaining = remaining,
            None if self.has_declared_len => return Err(ErrorCode::PROTOCOL_ERROR),
            None => self.discard(Status::CONTENT_TOO_LARGE),
        }
        if self.refusal.is_none() {
            match self.buffer.try_reserve(part.bytes.len()) {
                Ok(()) => self.buffer.extend(part.bytes),
                Err(_) => self.discard(Status::SERVICE_UNAVAILABLE),
            }
        }
        if part.ends_stream { self.end() } else { Ok(()) }
    }

    /// Notes that the client has ended the stream. An error resets it.
    pub fn end(&mut self) -> Result<(), ErrorCode> {
        if core::mem::replace(&mut self.has_ended, true) {
            Err(ErrorCode::STREAM_CLOSED)
        } else if self.has_declared_len && self.remaining > 0 {
            Err(ErrorCode::PROTOCOL_ERROR)
        } else {
            Ok(())
        }
    }

    /// Drops what has arrived and what will, and makes reads fail with `status`.
    pub fn discard(&mut self, status: Status) {
        self.refusal.get_or_insert(status);
        self.buffer = VecDeque::new();
    }

    pub fn buffered_len(&self) -> usize {
        self.buffer.len()
    }

    /// Lets the client send `len` more bytes of a body that is being discarded.
    pub fn widen_window(&mut self, len: u32) {
        self.window += len;
    }

    /// Moves buffered bytes to `out`, and returns how many.
    pub fn read(&mut self, out: &mut [u8]) -> usize {
        let (first, _) = self.buffer.as_slices();
        let len = first.len().min(out.len());
        out[..len].copy_from_slice(&first[..len]);
        self.buffer.drain(..len);
        self.was_drained |= len > 0 && self.buffer.is_empty();
        if self.buffer.len() <= self.buffer.capacity() / 4 {
            self.buffer.shrink_to_fit();
        }
        len
    }

    /// Whether the handler has read enough for the window to be opened again.
    #[inline]
    pub fn needs_window(&self) -> bool {
        !self.has_ended && self.window as usize + self.buffer.len() <= self.target as usize / 2
    }

    /// Opens the window, and returns by how much. It doubles, by up to `max_growth`, for a handler
    /// that keeps up. `None` means that memory is short.
    pub fn open_window(&mut self, max_growth: Option<u32>) -> u32 {
        // A window that arrives in one burst is opened again before all of it has been read.
        let has_kept_up = core::mem::take(&mut self.was_drained) || self.buffer.is_empty();
        self.target = match max_growth {
            None => SMALL_WINDOW,
            Some(most) if has_kept_up => (self.target + self.target.min(most)).max(DEFAULT_WINDOW),
            Some(_) => self.target,
        };
        let buffered = u32::try_from(self.buffer.len()).unwrap_or(u32::MAX);
        let increment = self.target.saturating_sub(self.window).saturating_sub(buffered);
        self.window += increment;
        increment
    }
}

//! What both ends of a connection do alike: settings, pings and the connection's windows.

use alloc::vec::Vec;

use pinnace_time::Instant;

use super::{
    flood::{FloodGuard, Limited},
    frame::{self, DEFAULT_WINDOW, ErrorCode, MAX_31_BITS, flag, kind},
    hpack,
};

/// The window that the peer gets for the connection as a whole. It is kept open, since one stream
/// that used it up would hold up the others. Each stream's own window is what limits the peer.
const RECEIVE_WINDOW: u32 = 1 << 30;

/// The state of a connection that does not depend on its streams.
pub struct Endpoint {
    /// The frames that are yet to be written.
    pub output: Vec<u8>,
    pub decoder: hpack::Decoder,
    pub flood: FloodGuard,
    pub send_window: Window,
    /// The send window of a new stream.
    pub initial_window: Window,
    /// How much of the connection's receive window the peer has used.
    received: u32,
    has_sent_block: bool,
}

impl Endpoint {
    /// An endpoint whose output starts with `preface` and these settings.
    pub fn new(preface: &[u8], settings: &[(u16, u32)]) -> Self {
        let mut output = preface.to_vec();
        frame::put_settings(&mut output, settings);
        frame::put_window_update(&mut output, 0, RECEIVE_WINDOW - DEFAULT_WINDOW);
        Self {
            output,
            decoder: hpack::Decoder::default(),
            flood: FloodGuard::default(),
            send_window: Window(DEFAULT_WINDOW.into()),
            initial_window: Window(DEFAULT_WINDOW.into()),
            received: 0,
            has_sent_block: false,
        }
    }

    /// Acknowledges a SETTINGS frame. Returns by how much it changes each stream's send window.
    pub fn apply_settings(
        &mut self,
        initial_window: Option<u32>,
        now: Instant,
    ) -> Result<i64, ErrorCode> {
        self.flood.count(Limited::Settings, now)?;
        frame::put(&mut self.output, kind::SETTINGS, flag::ACK, 0, &[]);
        let change = initial_window.map_or(0, |size| i64::from(size) - self.initial_window.0);
        self.initial_window.0 += change;
        Ok(change)
    }

    pub fn answer_ping(&mut self, payload: [u8; 8], now: Instant) -> Result<(), ErrorCode> {
        self.flood.count(Limited::Ping, now)?;
        frame::put(&mut self.output, kind::PING, flag::ACK, 0, &payload);
        Ok(())
    }

    /// Counts DATA against the connection's receive window, and keeps that open.
    #[inline]
    pub fn count_received(&mut self, len: u32) {
        self.received += len;
        if self.received >= RECEIVE_WINDOW / 2 {
            frame::put_window_update(&mut self.output, 0, core::mem::take(&mut self.received));
        }
    }

    /// Counts a DATA frame against the send windows of the connection and of its `stream`.
    #[inline]
    #[expect(clippy::cast_possible_wrap, reason = "a frame is short")]
    pub fn count_sent(&mut self, len: usize, stream: &mut Window) {
        self.send_window.0 -= len as i64;
        stream.0 -= len as i64;
        self.flood.allow_ping();
    }

    /// Queues a header block.
    #[inline]
    pub fn put_headers(&mut self, stream: u32, block: &[u8], ends_stream: bool) {
        if core::mem::replace(&mut self.has_sent_block, true) {
            frame::put_headers(&mut self.output, stream, block, ends_stream);
        } else {
            let first = [&[hpack::NO_DYNAMIC_TABLE], block].concat();
            frame::put_headers(&mut self.output, stream, &first, ends_stream);
        }
    }
}

/// How many bytes of DATA the peer allows. A change of its settings can make that negative.
#[derive(Clone, Copy)]
pub struct Window(i64);

impl Window {
    #[inline]
    pub fn available(self) -> usize {
        usize::try_from(self.0).unwrap_or(0)
    }

    pub fn add(&mut self, change: impl Into<i64>) -> Result<(), ErrorCode> {
        self.0 += change.into();
        if self.0 > MAX_31_BITS.into() { Err(ErrorCode::FLOW_CONTROL_ERROR) } else { Ok(()) }
    }
}

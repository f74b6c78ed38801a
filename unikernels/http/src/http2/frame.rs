//! Frames, and their encoding (RFC 9113, sections 4, 6 and 7).

use alloc::vec::Vec;

/// What a client sends before its first frame.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The length of a frame's header.
pub const HEADER_LEN: usize = 9;
/// The longest payload, in both directions. It is the protocol's default.
pub const MAX_PAYLOAD: usize = 16 << 10;
/// The flow-control window that a connection and each stream start with.
pub const DEFAULT_WINDOW: u32 = 65_535;
/// The largest window, and the highest stream ID.
pub const MAX_31_BITS: u32 = u32::MAX >> 1;

/// Frame types.
pub mod kind {
    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const PRIORITY: u8 = 2;
    pub const RST_STREAM: u8 = 3;
    pub const SETTINGS: u8 = 4;
    pub const PUSH_PROMISE: u8 = 5;
    pub const PING: u8 = 6;
    pub const GOAWAY: u8 = 7;
    pub const WINDOW_UPDATE: u8 = 8;
    pub const CONTINUATION: u8 = 9;
}

/// Frame flags.
pub mod flag {
    pub const END_STREAM: u8 = 0x01;
    pub const ACK: u8 = 0x01;
    pub const END_HEADERS: u8 = 0x04;
    pub const PADDED: u8 = 0x08;
    pub const PRIORITY: u8 = 0x20;
}

/// The IDs of settings.
pub mod setting {
    pub const ENABLE_PUSH: u16 = 2;
    pub const MAX_CONCURRENT_STREAMS: u16 = 3;
    pub const INITIAL_WINDOW_SIZE: u16 = 4;
    pub const MAX_FRAME_SIZE: u16 = 5;
    pub const MAX_HEADER_LIST_SIZE: u16 = 6;
}

/// Why a stream or a connection is ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorCode(pub(super) u32);

impl ErrorCode {
    /// Nothing went wrong.
    pub const NO_ERROR: Self = Self(0);
    /// The peer broke the protocol.
    pub const PROTOCOL_ERROR: Self = Self(1);
    /// The response could not be completed.
    pub const INTERNAL_ERROR: Self = Self(2);
    /// The peer exceeded a window, or made one too large.
    pub const FLOW_CONTROL_ERROR: Self = Self(3);
    /// The peer sent on a stream that it had ended.
    pub const STREAM_CLOSED: Self = Self(5);
    /// A frame has a wrong length.
    pub const FRAME_SIZE_ERROR: Self = Self(6);
    /// The request was not processed, and can be sent again.
    pub const REFUSED_STREAM: Self = Self(7);
    /// The stream is not wanted any more.
    pub const CANCEL: Self = Self(8);
    /// A header block cannot be decoded.
    pub const COMPRESSION_ERROR: Self = Self(9);
    /// The peer exceeded one of our limits.
    pub const ENHANCE_YOUR_CALM: Self = Self(11);
}

/// What has been received, with its syntax checked and its padding removed.
pub enum Frame<'a> {
    /// A DATA frame, or a part of one.
    Data(DataPart<'a>),
    /// A HEADERS frame with its CONTINUATION frames.
    Headers(HeaderBlock<'a>),
    Reset {
        stream: u32,
        code: ErrorCode,
    },
    /// The one setting that matters to a sender of short frames with no dynamic table.
    Settings {
        initial_window: Option<u32>,
    },
    Ping([u8; 8]),
    PingAck([u8; 8]),
    GoAway {
        last_stream: u32,
    },
    /// The stream is zero for the connection's window.
    WindowUpdate {
        stream: u32,
        increment: u32,
    },
}

pub struct DataPart<'a> {
    pub stream: u32,
    pub bytes: &'a [u8],
    /// How much of the windows this part uses. The first part uses that of the whole frame.
    pub window_used: u32,
    pub ends_stream: bool,
}

pub struct HeaderBlock<'a> {
    pub stream: u32,
    pub block: &'a [u8],
    pub ends_stream: bool,
}

/// A frame's header.
#[inline]
pub fn header(kind: u8, flags: u8, stream: u32, len: usize) -> [u8; HEADER_LEN] {
    let ([.., high, middle, low], [a, b, c, d]) = (len.to_be_bytes(), stream.to_be_bytes());
    [high, middle, low, kind, flags, a, b, c, d]
}

/// Appends a frame.
#[inline]
pub fn put(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.extend_from_slice(&header(kind, flags, stream, payload.len()));
    out.extend_from_slice(payload);
}

/// Appends a header block, in as many frames as it needs.
pub fn put_headers(out: &mut Vec<u8>, stream: u32, mut block: &[u8], ends_stream: bool) {
    let (mut kind, mut flags) = (kind::HEADERS, if ends_stream { flag::END_STREAM } else { 0 });
    while block.len() > MAX_PAYLOAD {
        put(out, kind, flags, stream, &block[..MAX_PAYLOAD]);
        (kind, flags, block) = (kind::CONTINUATION, 0, &block[MAX_PAYLOAD..]);
    }
    put(out, kind, flags | flag::END_HEADERS, stream, block);
}

pub fn put_settings(out: &mut Vec<u8>, settings: &[(u16, u32)]) {
    out.extend_from_slice(&header(kind::SETTINGS, 0, 0, 6 * settings.len()));
    for (id, value) in settings {
        out.extend_from_slice(&id.to_be_bytes());
        out.extend_from_slice(&value.to_be_bytes());
    }
}

pub fn put_reset(out: &mut Vec<u8>, stream: u32, code: ErrorCode) {
    put(out, kind::RST_STREAM, 0, stream, &code.0.to_be_bytes());
}

pub fn put_window_update(out: &mut Vec<u8>, stream: u32, increment: u32) {
    put(out, kind::WINDOW_UPDATE, 0, stream, &increment.to_be_bytes());
}

pub fn put_go_away(out: &mut Vec<u8>, last_stream: u32, code: ErrorCode) {
    put(out, kind::GOAWAY, 0, 0, [last_stream.to_be_bytes(), code.0.to_be_bytes()].as_flattened());
}

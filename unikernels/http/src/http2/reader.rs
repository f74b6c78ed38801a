//! Splits a peer's bytes into frames, and checks what can be checked without knowing its streams.
//!
//! DATA is passed on as it arrives, and so is never buffered here. Any other frame is buffered only
//! if it arrives in parts.

use alloc::{boxed::Box, vec::Vec};
use core::mem;

use super::frame::{
    DataPart, ErrorCode, Frame, HEADER_LEN, HeaderBlock, MAX_31_BITS, MAX_PAYLOAD, flag, kind,
    setting,
};

/// The longest header block, as it is encoded.
const MAX_BLOCK_LEN: usize = 32 << 10;
/// The most CONTINUATION frames in one header block.
const MAX_CONTINUATIONS: u8 = 16;
/// The most settings in one frame.
const MAX_SETTINGS: usize = 32;

const MALFORMED: ErrorCode = ErrorCode::PROTOCOL_ERROR;
const WRONG_SIZE: ErrorCode = ErrorCode::FRAME_SIZE_ERROR;

/// Takes each frame. Its error, like the reader's own, ends the connection.
type Handle<'a> = &'a mut dyn FnMut(Frame<'_>) -> Result<(), ErrorCode>;

/// The state between two reads.
#[derive(Default)]
pub struct FrameReader {
    /// The start of a frame that has not arrived far enough to be handled.
    partial: Vec<u8>,
    /// What is still to come of a frame that is not buffered.
    rest: Rest,
    /// A header block whose last frame has not arrived.
    block: Option<Box<PartialBlock>>,
    has_settings: bool,
}

#[derive(Default)]
struct Rest {
    stream: u32,
    data_len: usize,
    /// The padding after the data, or the payload of an unknown frame.
    skipped_len: usize,
    ends_stream: bool,
}

struct PartialBlock {
    stream: u32,
    bytes: Vec<u8>,
    ends_stream: bool,
    continuations: u8,
}

#[derive(Clone, Copy)]
struct Header {
    len: u16,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Header {
    #[inline]
    fn parse(bytes: &[u8; HEADER_LEN]) -> Result<Self, ErrorCode> {
        let [high, middle, low, kind, flags, stream @ ..] = *bytes;
        let len = u16::from_be_bytes([middle, low]);
        if high != 0 || usize::from(len) > MAX_PAYLOAD {
            return Err(WRONG_SIZE);
        }
        Ok(Self { len, kind, flags, stream: u32::from_be_bytes(stream) & MAX_31_BITS })
    }

    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// How much of the payload must have arrived before the frame is handled.
    #[inline]
    fn needed_len(self) -> usize {
        match self.kind {
            kind::DATA => usize::from(self.len).min(self.has(flag::PADDED).into()),
            known if known <= kind::CONTINUATION => self.len.into(),
            _ => 0,
        }
    }
}

impl FrameReader {
    /// The bytes that are held of a frame or a header block that is incomplete.
    pub fn buffered_len(&self) -> usize {
        self.partial.len() + self.block.as_ref().map_or(0, |it| HEADER_LEN + it.bytes.len())
    }

    /// Whether the peer has sent its first SETTINGS frame.
    pub fn has_settings(&self) -> bool {
        self.has_settings
    }

    /// Consumes some of `input`, and calls `handle` at most once. The bytes of a DATA frame that it
    /// gets are the last that were consumed.
    #[inline]
    pub fn read(&mut self, input: &mut &[u8], handle: Handle<'_>) -> Result<(), ErrorCode> {
        if self.rest.data_len > 0 {
            return self.read_data(input, 0, handle);
        } else if self.rest.skipped_len > 0 {
            self.rest.skipped_len -= take(input, self.rest.skipped_len).len();
            return Ok(());
        }
        let partial;
        let whole = if self.partial.is_empty() { split_frame(input)? } else { None };
        let (header, payload) = match whole {
            Some((header, payload)) => {
                take(input, HEADER_LEN + payload.len());
                (header, payload)
            }
            None => {
                self.buffer(input)?;
                if split_frame(&self.partial)?.is_none() {
                    return Ok(());
                }
                partial = mem::take(&mut self.partial);
                split_frame(&partial)?.ok_or(MALFORMED)?
            }
        };
        let continues = self.block.as_ref().map(|it| it.stream);
        if continues != (header.kind == kind::CONTINUATION).then_some(header.stream)
            || !self.has_settings && (header.kind != kind::SETTINGS || header.has(flag::ACK))
        {
            return Err(MALFORMED);
        }
        self.has_settings = true;
        match (header.kind, header.stream) {
            (kind::DATA | kind::HEADERS, 0) => Err(MALFORMED),
            (kind::DATA, stream) => {
                let padding = payload.first().map_or(0, |&len| len.into());
                let len = usize::from(header.len).checked_sub(payload.len() + padding);
                self.rest = Rest {
                    stream,
                    data_len: len.ok_or(MALFORMED)?,
                    skipped_len: padding,
                    ends_stream: header.has(flag::END_STREAM),
                };
                self.read_data(input, header.len.into(), handle)
            }
            (kind::HEADERS, _) => self.read_headers(header, payload, handle),
            (kind::CONTINUATION, _) => self.read_continuation(header, payload, handle),
            (..kind::CONTINUATION, _) => parse_control(header, payload)?.map_or(Ok(()), handle),
            _ => {
                self.rest.skipped_len = header.len.into();
                Ok(())
            }
        }
    }

    /// Moves input to `partial`, up to the end of the header or of what the frame needs.
    #[cold]
    fn buffer(&mut self, input: &mut &[u8]) -> Result<(), ErrorCode> {
        let header = self.partial.first_chunk().map(Header::parse).transpose()?;
        let missing = HEADER_LEN + header.map_or(0, Header::needed_len) - self.partial.len();
        self.partial.extend_from_slice(take(input, missing));
        Ok(())
    }

    fn read_data(
        &mut self,
        input: &mut &[u8],
        window_used: u32,
        handle: Handle<'_>,
    ) -> Result<(), ErrorCode> {
        let bytes = take(input, self.rest.data_len);
        self.rest.data_len -= bytes.len();
        let ends_stream = self.rest.ends_stream && self.rest.data_len == 0;
        handle(Frame::Data(DataPart { stream: self.rest.stream, bytes, window_used, ends_stream }))
    }

    fn read_headers(
        &mut self,
        header: Header,
        mut block: &[u8],
        handle: Handle<'_>,
    ) -> Result<(), ErrorCode> {
        let padding = match header.has(flag::PADDED) {
            true => usize::from(*block.split_off_first().ok_or(WRONG_SIZE)?),
            false => 0,
        };
        if header.has(flag::PRIORITY) {
            check_priority(header, block.split_off(..5).ok_or(WRONG_SIZE)?)?;
        }
        let block = &block[..block.len().checked_sub(padding).ok_or(MALFORMED)?];
        let (stream, ends_stream) = (header.stream, header.has(flag::END_STREAM));
        if header.has(flag::END_HEADERS) {
            return handle(Frame::Headers(HeaderBlock { stream, block, ends_stream }));
        }
        let partial = PartialBlock { stream, bytes: block.to_vec(), ends_stream, continuations: 0 };
        self.block = Some(Box::new(partial));
        Ok(())
    }

    fn read_continuation(
        &mut self,
        header: Header,
        fragment: &[u8],
        handle: Handle<'_>,
    ) -> Result<(), ErrorCode> {
        let mut partial = self.block.take().ok_or(MALFORMED)?;
        partial.continuations += 1;
        if partial.continuations > MAX_CONTINUATIONS
            || partial.bytes.len() + fragment.len() > MAX_BLOCK_LEN
        {
            return Err(ErrorCode::ENHANCE_YOUR_CALM);
        }
        partial.bytes.reserve_exact(fragment.len());
        partial.bytes.extend_from_slice(fragment);
        if header.has(flag::END_HEADERS) {
            let PartialBlock { stream, ref bytes, ends_stream, .. } = *partial;
            return handle(Frame::Headers(HeaderBlock { stream, block: bytes, ends_stream }));
        }
        self.block = Some(partial);
        Ok(())
    }
}

/// Takes up to `len` bytes from the start of `input`.
#[inline]
fn take<'a>(input: &mut &'a [u8], len: usize) -> &'a [u8] {
    let taken;
    (taken, *input) = input.split_at(len.min(input.len()));
    taken
}

/// The first frame's header and the needed part of its payload, if `bytes` hold them.
#[inline]
fn split_frame(bytes: &[u8]) -> Result<Option<(Header, &[u8])>, ErrorCode> {
    let Some((header, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let header = Header::parse(header)?;
    Ok(rest.get(..header.needed_len()).map(|payload| (header, payload)))
}

/// Parses a frame that carries no part of a message. Returns `None` for one that asks nothing of us.
fn parse_control(header: Header, payload: &[u8]) -> Result<Option<Frame<'static>>, ErrorCode> {
    let exact = || payload.try_into().map(u32::from_be_bytes).map_err(|_| WRONG_SIZE);
    Ok(Some(match (header.kind, header.stream) {
        (kind::PRIORITY, 1..) if payload.len() != 5 => return Err(WRONG_SIZE),
        (kind::PRIORITY, 1..) => return check_priority(header, payload).map(|()| None),
        (kind::RST_STREAM, stream @ 1..) => Frame::Reset { stream, code: ErrorCode(exact()?) },
        (kind::SETTINGS, 0) if header.has(flag::ACK) => {
            return if payload.is_empty() { Ok(None) } else { Err(WRONG_SIZE) };
        }
        (kind::SETTINGS, 0) => Frame::Settings { initial_window: parse_settings(payload)? },
        (kind::PING, 0) => {
            let payload = payload.try_into().map_err(|_| WRONG_SIZE)?;
            if header.has(flag::ACK) { Frame::PingAck(payload) } else { Frame::Ping(payload) }
        }
        (kind::GOAWAY, 0) => {
            let [a, b, c, d, _, _, _, _, ..] = *payload else { return Err(WRONG_SIZE) };
            Frame::GoAway { last_stream: u32::from_be_bytes([a, b, c, d]) & MAX_31_BITS }
        }
        (kind::WINDOW_UPDATE, stream) => match exact()? & MAX_31_BITS {
            0 => return Err(MALFORMED),
            increment => Frame::WindowUpdate { stream, increment },
        },
        // A client cannot push, and as one we forbid it.
        (kind::PUSH_PROMISE, _) => return Err(MALFORMED),
        // The frame is one of a stream and names none, or the reverse.
        _ => return Err(MALFORMED),
    }))
}

/// Checks each setting, and returns the last initial window size among them.
fn parse_settings(payload: &[u8]) -> Result<Option<u32>, ErrorCode> {
    let (settings, []) = payload.as_chunks::<6>() else { return Err(WRONG_SIZE) };
    if settings.len() > MAX_SETTINGS {
        return Err(ErrorCode::ENHANCE_YOUR_CALM);
    }
    settings.iter().try_fold(None, |window, &[high, low, value @ ..]| {
        match (u16::from_be_bytes([high, low]), u32::from_be_bytes(value)) {
            (setting::INITIAL_WINDOW_SIZE, size @ ..=MAX_31_BITS) => Ok(Some(size)),
            (setting::INITIAL_WINDOW_SIZE, _) => Err(ErrorCode::FLOW_CONTROL_ERROR),
            (setting::ENABLE_PUSH, 2..) => Err(MALFORMED),
            (setting::MAX_FRAME_SIZE, ..0x4000 | 0x100_0000..) => Err(MALFORMED),
            _ => Ok(window),
        }
    })
}

/// Priorities are ignored, but a stream cannot depend on itself (RFC 7540, 5.3.1).
fn check_priority(header: Header, priority: &[u8]) -> Result<(), ErrorCode> {
    let parent = priority.first_chunk().map(|&id| u32::from_be_bytes(id) & MAX_31_BITS);
    if parent == Some(header.stream) { Err(MALFORMED) } else { Ok(()) }
}

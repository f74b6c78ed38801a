//! Separates a message's body from its framing (RFC 9112, sections 6 and 7.1).

use alloc::vec::Vec;

use crate::status::Status;

/// The most bytes of chunk extensions, padding and trailers in one body.
const MAX_OVERHEAD: usize = 16 << 10;

/// What the next byte must be. A number is the chunk's size, or in `Data` the bytes that remain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    SizeStart,
    Size(u64),
    /// Blanks after a size, which only an extension may follow.
    Blank(u64),
    Extension(u64),
    SizeLf(u64),
    Data(u64),
    DataCr,
    DataLf,
    TrailerStart,
    Trailer,
    TrailerLf,
    EndLf,
    Done,
}

#[derive(Clone, Copy)]
pub struct BodyDecoder {
    state: State,
    chunked: bool,
    /// Whether a line may end in a bare line feed or in blanks, as an upstream's may.
    is_lenient: bool,
    /// How many more bytes of chunk data are allowed.
    allowance: u64,
    /// The bytes that count against [`MAX_OVERHEAD`].
    overhead: usize,
}

impl BodyDecoder {
    /// The decoder for a message with no body.
    pub const EMPTY: Self =
        Self { state: State::Done, chunked: false, is_lenient: false, allowance: 0, overhead: 0 };

    /// A decoder for a body of `len` bytes, or with `None` for a chunked one of at most `max_len`.
    #[inline]
    pub fn new(len: Option<u64>, max_len: u64) -> Self {
        match len {
            Some(0) => Self::EMPTY,
            Some(len) => Self { state: State::Data(len), ..Self::EMPTY },
            None => {
                Self { state: State::SizeStart, chunked: true, allowance: max_len, ..Self::EMPTY }
            }
        }
    }

    /// The decoder for an upstream's body, which is framed anew and so may be sloppy.
    pub fn lenient(len: Option<u64>) -> Self {
        Self { is_lenient: true, ..Self::new(len, u64::MAX) }
    }

    /// Changes the limit on a chunked body, of which nothing has been decoded.
    pub fn set_max_len(&mut self, max_len: u64) {
        self.allowance = max_len;
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// How many of the next bytes are sure to be body and not framing.
    #[inline]
    pub fn data_len(&self) -> usize {
        match self.state {
            State::Data(left) => usize::try_from(left).unwrap_or(usize::MAX),
            _ => 0,
        }
    }

    /// Restarts the count of extensions, padding and trailers.
    pub fn reset_overhead(&mut self) {
        self.overhead = 0;
    }

    /// Returns how many bytes at the start of `input` are framing, and how many after
    /// them, up to `max_len`, are body. The lines of any trailers are appended to `trailers`.
    pub fn decode(
        &mut self,
        input: &[u8],
        max_len: usize,
        trailers: &mut Vec<u8>,
    ) -> Result<(usize, usize), Status> {
        for (framing, &byte) in input.iter().enumerate() {
            match self.state {
                State::Done => return Ok((framing, 0)),
                State::Data(left) => {
                    let len = usize::try_from(left)
                        .unwrap_or(usize::MAX)
                        .min(max_len)
                        .min(input.len() - framing);
                    self.state = match left - len as u64 {
                        0 if self.chunked => State::DataCr,
                        0 => State::Done,
                        left => State::Data(left),
                    };
                    return Ok((framing, len));
                }
                State::SizeLf(_) | State::DataLf | State::TrailerLf | State::EndLf => {}
                _ if self.is_lenient && byte == b'\n' => {
                    self.state = self.step(b'\r')?;
                    trailers.extend((self.state == State::TrailerLf).then_some(b'\n'));
                }
                _ => {}
            }
            self.state = self.step(byte)?;
            match self.state {
                State::Trailer => trailers.push(byte),
                State::TrailerLf => trailers.push(b'\n'),
                _ => {}
            }
        }
        Ok((input.len(), 0))
    }

    fn step(&mut self, byte: u8) -> Result<State, Status> {
        let digit = char::from(byte).to_digit(16).map(u64::from);
        let is_text = byte == b'\t' || !byte.is_ascii_control();
        let next = match (self.state, byte, digit) {
            (State::SizeStart, _, Some(digit)) => State::Size(digit),
            (State::Size(size), _, Some(digit)) => {
                State::Size(size.checked_mul(16).ok_or(Status::CONTENT_TOO_LARGE)? + digit)
            }
            (State::Size(size) | State::Blank(size), b' ' | b'\t', _) => State::Blank(size),
            (State::Size(size) | State::Blank(size), b';', _) => State::Extension(size),
            (State::Size(size) | State::Extension(size), b'\r', _) => State::SizeLf(size),
            (State::Blank(size), b'\r', _) if self.is_lenient => State::SizeLf(size),
            (State::Extension(size), ..) if is_text => State::Extension(size),
            (State::SizeLf(0), b'\n', _) | (State::TrailerLf, b'\n', _) => State::TrailerStart,
            (State::SizeLf(size), b'\n', _) => {
                self.allowance =
                    self.allowance.checked_sub(size).ok_or(Status::CONTENT_TOO_LARGE)?;
                State::Data(size)
            }
            (State::DataCr, b'\r', _) => State::DataLf,
            (State::DataLf, b'\n', _) => State::SizeStart,
            (State::TrailerStart, b'\r', _) => State::EndLf,
            (State::TrailerStart, ..) if byte.is_ascii_graphic() => State::Trailer,
            (State::Trailer, b'\r', _) => State::TrailerLf,
            (State::Trailer, ..) if is_text => State::Trailer,
            (State::EndLf, b'\n', _) => State::Done,
            _ => return Err(Status::BAD_REQUEST),
        };
        self.overhead += usize::from(match next {
            // The last chunk needs one zero, so only further ones are padding.
            State::Size(0) => self.state != State::SizeStart,
            _ => matches!(next, State::Blank(_) | State::Extension(_) | State::Trailer),
        });
        if self.overhead > MAX_OVERHEAD { Err(Status::CONTENT_TOO_LARGE) } else { Ok(next) }
    }
}

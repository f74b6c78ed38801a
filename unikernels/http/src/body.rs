//! Finds a request's body in the bytes that follow its head (RFC 9112, sections 6 and 7.1).

use crate::Status;

/// The most bytes of chunk extensions, padding and trailer fields in one request.
const MAX_EXTRAS: usize = 16 << 10;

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
pub struct Decoder {
    state: State,
    chunked: bool,
    allowance: u64,
    extras: usize,
}

impl Decoder {
    pub fn sized(len: u64) -> Self {
        let state = if len == 0 { State::Done } else { State::Data(len) };
        Self { state, chunked: false, allowance: 0, extras: 0 }
    }

    pub fn chunked(allowance: u64) -> Self {
        Self { state: State::SizeStart, chunked: true, allowance, extras: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Counts extras from here on. A reply may be of any length, and have some with each chunk.
    pub fn forgive(&mut self) {
        self.extras = 0;
    }

    /// Returns how many bytes at the start of `input` are framing, and how many after
    /// them, up to `most`, are body.
    pub fn decode(&mut self, input: &[u8], most: usize) -> Result<(usize, usize), Status> {
        for (framing, &byte) in input.iter().enumerate() {
            match self.state {
                State::Done => return Ok((framing, 0)),
                State::Data(left) => {
                    let len = usize::try_from(left)
                        .unwrap_or(usize::MAX)
                        .min(most)
                        .min(input.len() - framing);
                    self.state = match left - len as u64 {
                        0 if self.chunked => State::DataCr,
                        0 => State::Done,
                        left => State::Data(left),
                    };
                    return Ok((framing, len));
                }
                _ => self.state = self.step(byte)?,
            }
        }
        Ok((input.len(), 0))
    }

    fn step(&mut self, byte: u8) -> Result<State, Status> {
        let digit = char::from(byte).to_digit(16).map(u64::from);
        let text = byte == b'\t' || !byte.is_ascii_control();
        let next = match (self.state, byte, digit) {
            (State::SizeStart, _, Some(digit)) => State::Size(digit),
            (State::Size(size), _, Some(digit)) => {
                State::Size(size.checked_mul(16).ok_or(Status::CONTENT_TOO_LARGE)? + digit)
            }
            (State::Size(size) | State::Blank(size), b' ' | b'\t', _) => State::Blank(size),
            (State::Size(size) | State::Blank(size), b';', _) => State::Extension(size),
            (State::Size(size) | State::Extension(size), b'\r', _) => State::SizeLf(size),
            (State::Extension(size), ..) if text => State::Extension(size),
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
            (State::Trailer, ..) if text => State::Trailer,
            (State::EndLf, b'\n', _) => State::Done,
            _ => return Err(Status::BAD_REQUEST),
        };
        self.extras += usize::from(match next {
            // The last chunk needs one zero, so only further ones are padding.
            State::Size(0) => self.state != State::SizeStart,
            _ => matches!(next, State::Blank(_) | State::Extension(_) | State::Trailer),
        });
        if self.extras > MAX_EXTRAS { Err(Status::CONTENT_TOO_LARGE) } else { Ok(next) }
    }
}

//! Parses one HTTP/1.1 response as it arrives, and checks its body against the pattern.

use std::mem;

use super::{Outcome, pattern};

const MAX_HEAD_LEN: usize = 8192;

/// A response that is being read.
pub(super) struct Response {
    state: State,
    /// The part of the head, or of a line of the chunked framing, that has arrived.
    text: Vec<u8>,
    checks_body: bool,
    /// How many bytes of the body have arrived.
    pub body_len: u64,
    /// Whether the server said that it closes the connection after this response.
    pub closes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Head,
    Body { left: usize },
    ChunkSize,
    Chunk { left: usize },
    ChunkEnd { is_last: bool },
    Done,
}

impl Response {
    pub fn new(checks_body: bool) -> Self {
        Self { state: State::Head, text: Vec::new(), checks_body, body_len: 0, closes: false }
    }

    /// Whether a head with status 200 has arrived.
    pub fn has_head(&self) -> bool {
        self.state != State::Head
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Takes the next bytes. Any status but 200 is an error.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<(), Outcome> {
        while !bytes.is_empty() {
            self.state = match self.state {
                State::Body { left } => match self.take_body(&mut bytes, left)? {
                    0 => State::Done,
                    left => State::Body { left },
                },
                State::Chunk { left } => match self.take_body(&mut bytes, left)? {
                    0 => State::ChunkEnd { is_last: false },
                    left => State::Chunk { left },
                },
                State::Head => match self.take_text(&mut bytes, b"\r\n\r\n")? {
                    Some(head) => self.parse_head(&head)?,
                    None => break,
                },
                State::ChunkSize => match self.take_text(&mut bytes, b"\r\n")? {
                    Some(line) => match parse_number(line.trim_ascii_end(), 16)? {
                        0 => State::ChunkEnd { is_last: true },
                        left => State::Chunk { left },
                    },
                    None => break,
                },
                State::ChunkEnd { is_last } => match self.take_text(&mut bytes, b"\r\n")? {
                    Some(line) if line != b"\r\n" => return Err(Outcome::Corrupt),
                    Some(_) if is_last => State::Done,
                    Some(_) => State::ChunkSize,
                    None => break,
                },
                State::Done => return Err(Outcome::Corrupt),
            };
        }
        Ok(())
    }

    /// Takes the next bytes of a body whose head and framing the caller has parsed.
    pub fn push_body(&mut self, mut bytes: &[u8], is_last: bool) -> Result<(), Outcome> {
        self.state = if is_last { State::Done } else { State::Body { left: usize::MAX } };
        self.take_body(&mut bytes, usize::MAX).map(drop)
    }

    /// Takes up to `left` bytes of the body, and returns how many are still to come.
    fn take_body(&mut self, bytes: &mut &[u8], left: usize) -> Result<usize, Outcome> {
        let body = bytes.split_off(..left.min(bytes.len())).unwrap();
        if self.checks_body && !pattern::matches(self.body_len, body) {
            return Err(Outcome::Corrupt);
        }
        self.body_len += body.len() as u64;
        Ok(left - body.len())
    }

    /// Returns the text up to and including `end`, once all of it has arrived.
    fn take_text(&mut self, bytes: &mut &[u8], end: &[u8]) -> Result<Option<Vec<u8>>, Outcome> {
        while let Some(&byte) = bytes.split_off_first() {
            self.text.push(byte);
            if byte == b'\n' && self.text.ends_with(end) {
                return Ok(Some(mem::take(&mut self.text)));
            }
        }
        if self.text.len() > MAX_HEAD_LEN { Err(Outcome::Corrupt) } else { Ok(None) }
    }

    fn parse_head(&mut self, text: &[u8]) -> Result<State, Outcome> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Response::new(&mut headers);
        head.parse(text).map_err(|_| Outcome::Corrupt)?;
        let header = |name| {
            head.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value)
        };
        check_status(head.code, header("retry-after").is_some())?;
        self.closes = header("connection") == Some(b"close");
        if header("transfer-encoding") == Some(b"chunked") {
            return Ok(State::ChunkSize);
        }
        Ok(match parse_number(header("content-length").ok_or(Outcome::Corrupt)?, 10)? {
            0 => State::Done,
            left => State::Body { left },
        })
    }
}

/// Any status but 200 is an error.
pub(super) fn check_status(code: Option<u16>, has_retry_after: bool) -> Result<(), Outcome> {
    match code {
        Some(200) => Ok(()),
        Some(503) if has_retry_after => Err(Outcome::RetryLater),
        Some(503) => Err(Outcome::Unavailable),
        Some(502 | 504) => Err(Outcome::GatewayError),
        _ => Err(Outcome::OtherStatus),
    }
}

fn parse_number(digits: &[u8], radix: u32) -> Result<usize, Outcome> {
    let number = str::from_utf8(digits).ok().and_then(|it| usize::from_str_radix(it, radix).ok());
    number.ok_or(Outcome::Corrupt)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pushes `bytes` in pieces of `step`. Returns the body's length, and whether it has ended.
    fn read(bytes: &[u8], step: usize) -> Result<(u64, bool), Outcome> {
        let mut response = Response::new(true);
        bytes.chunks(step).try_for_each(|piece| response.push(piece))?;
        Ok((response.body_len, response.is_done()))
    }

    fn sized(body: &[u8]) -> Vec<u8> {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
        [head.as_bytes(), body].concat()
    }

    #[test]
    fn both_framings_end_at_their_last_byte_however_they_are_split() {
        let body = pattern(70_000);
        let mut chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".to_vec();
        for chunk in body.chunks(9999).chain([&[][..]]) {
            chunked.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        for bytes in [sized(&body), chunked] {
            for step in [1, 7, bytes.len()] {
                assert_eq!(read(&bytes, step), Ok((70_000, true)));
                assert!(!read(&bytes[..bytes.len() - 1], step).unwrap().1);
            }
        }
    }

    #[test]
    fn a_changed_lost_or_extra_byte_is_corrupt() {
        let (mut changed, mut lost) = (pattern(70_000), pattern(70_000));
        changed[69_999] ^= 1;
        lost.drain(16_384..32_768);
        for bytes in [sized(&changed), sized(&lost), [sized(b"data"), b":".into()].concat()] {
            assert_eq!(read(&bytes, 1000), Err(Outcome::Corrupt));
        }
    }

    #[test]
    fn statuses_are_told_apart() {
        for (head, outcome) in [
            ("503 Busy\r\nretry-after: 1", Outcome::RetryLater),
            ("503 Busy", Outcome::Unavailable),
            ("504 Late", Outcome::GatewayError),
            ("404 Missing", Outcome::OtherStatus),
        ] {
            assert_eq!(read(format!("HTTP/1.1 {head}\r\n\r\n").as_bytes(), 5), Err(outcome));
        }
    }
}

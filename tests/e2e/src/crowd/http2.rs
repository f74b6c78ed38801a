//! A client's side of HTTP/2, for one request at a time, with a browser's windows and headers.

use std::mem;

use loona_hpack::{Decoder, Encoder};

use super::{
    Outcome,
    response::{Response, check_status},
};

/// Chromium's windows, for each stream and for the connection.
const WINDOWS: [u32; 2] = [6 << 20, 15 << 20];
/// What a browser sends besides the path. The server keeps these in its header table.
const HEADERS: [(&str, &str); 7] = [
    (":authority", "localhost"),
    (
        "user-agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    ),
    (
        "accept",
        "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8",
    ),
    ("accept-language", "en-GB,en;q=0.9"),
    ("sec-fetch-mode", "navigate"),
    ("sec-ch-ua-platform", "\"Linux\""),
    ("cookie", "session=0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"),
];

const DATA: u8 = 0;
const HEADERS_FRAME: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const REFUSED_STREAM: [u8; 4] = [0, 0, 0, 7];

pub(super) struct Http2 {
    encoder: Encoder<'static>,
    decoder: Decoder<'static>,
    stream: u32,
    /// The header of the frame that is being read, and its payload so far unless it is DATA.
    frame: Vec<u8>,
    /// How much of that payload is still to come.
    left: usize,
    /// How much of each of the [`WINDOWS`] has been used.
    used: [u32; 2],
    output: Vec<u8>,
}

impl Default for Http2 {
    fn default() -> Self {
        let (encoder, decoder, output) =
            (Encoder::new(), Decoder::new(), b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into());
        let mut this =
            Self { encoder, decoder, stream: 0, frame: Vec::new(), left: 0, used: [0; 2], output };
        this.queue(SETTINGS, 0, 0, &[&[0, 4][..], &WINDOWS[0].to_be_bytes()].concat());
        this.queue(WINDOW_UPDATE, 0, 0, &(WINDOWS[1] - 65_535).to_be_bytes());
        this
    }
}

impl Http2 {
    /// The bytes that begin the next request.
    pub fn request(&mut self, path: &str) -> Vec<u8> {
        let headers =
            [(":method", "GET"), (":scheme", "https"), (":path", path)].into_iter().chain(HEADERS);
        let block =
            self.encoder.encode(headers.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        (self.stream, self.used[0]) = ((self.stream + 1) | 1, 0);
        self.queue(HEADERS_FRAME, 5, self.stream, &block);
        mem::take(&mut self.output)
    }

    /// The acknowledgements and window updates that are due.
    pub fn take_answers(&mut self) -> Option<Vec<u8>> {
        Some(mem::take(&mut self.output)).filter(|it| !it.is_empty())
    }

    fn queue(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let len = payload.len().to_be_bytes();
        self.output.extend([&len[5..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
    }

    /// Takes the server's next bytes. Neither server under test pads a frame or splits a head.
    pub fn push(&mut self, mut bytes: &[u8], response: &mut Response) -> Result<(), Outcome> {
        while !bytes.is_empty() {
            if self.frame.len() < 9 {
                self.frame
                    .extend(bytes.split_off(..bytes.len().min(9 - self.frame.len())).unwrap());
                let [high, middle, low, _, _, _, _, _, _] = self.frame[..] else { break };
                self.left = u32::from_be_bytes([0, high, middle, low]) as usize;
            }
            let part = bytes.split_off(..bytes.len().min(self.left)).unwrap();
            self.left -= part.len();
            if self.frame[3] == DATA {
                response.push_body(part, self.left == 0 && self.frame[4] & 1 != 0)?;
                self.use_windows(part.len());
            } else {
                self.frame.extend(part);
            }
            if self.left == 0 {
                let frame = mem::take(&mut self.frame);
                self.handle(frame[3], frame[4], &frame[9..], response)?;
            }
        }
        Ok(())
    }

    fn use_windows(&mut self, len: usize) {
        for (index, stream) in [self.stream, 0].into_iter().enumerate() {
            self.used[index] += u32::try_from(len).unwrap();
            if self.used[index] >= WINDOWS[index] / 2 {
                let increment = mem::take(&mut self.used[index]);
                self.queue(WINDOW_UPDATE, 0, stream, &increment.to_be_bytes());
            }
        }
    }

    fn handle(
        &mut self,
        kind: u8,
        flags: u8,
        payload: &[u8],
        response: &mut Response,
    ) -> Result<(), Outcome> {
        match kind {
            HEADERS_FRAME => {
                let headers = self.decoder.decode(payload).map_err(|_| Outcome::Corrupt)?;
                let code = headers.first().and_then(|it| str::from_utf8(&it.1).ok()?.parse().ok());
                check_status(code, headers.iter().any(|it| it.0 == b"retry-after"))?;
                response.push_body(&[], flags & 1 != 0)?;
            }
            RST_STREAM if payload == REFUSED_STREAM => return Err(Outcome::RetryLater),
            RST_STREAM => return Err(Outcome::Reset),
            SETTINGS if flags == 0 => self.queue(SETTINGS, 1, 0, &[]),
            PING if flags == 0 => self.queue(PING, 1, 0, payload),
            GOAWAY => response.closes = true,
            _ => {}
        }
        Ok(())
    }
}

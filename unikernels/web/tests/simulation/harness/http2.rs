//! The test's end of an HTTP/2 connection, frame by frame, as a client or as an upstream. Its header
//! compression is not the service's, but another crate's.

use std::time::Duration;

use loona_hpack::{Decoder, Encoder};
use pinnace_runtime::time;

use super::{Connection, End, MARGIN, TlsClient, Upstream, seconds};

pub const PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
pub const END_HEADERS: u8 = 4;

pub const NO_ERROR: u32 = 0;
pub const PROTOCOL_ERROR: u32 = 1;
pub const INTERNAL_ERROR: u32 = 2;
pub const FLOW_CONTROL_ERROR: u32 = 3;
pub const FRAME_SIZE_ERROR: u32 = 6;
pub const REFUSED_STREAM: u32 = 7;
pub const CANCEL: u32 = 8;
pub const ENHANCE_YOUR_CALM: u32 = 11;

pub const DEFAULT_WINDOW: usize = 65_535;

/// What the service has sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    /// The stream, a line for each header but `date` and `server`, and whether the stream ends.
    Headers(u32, Vec<String>, bool),
    Data(u32, Vec<u8>, bool),
    Reset(u32, u32),
    /// The last stream and the error code.
    GoAway(u32, u32),
    WindowUpdate(u32, u32),
    Settings(Vec<u8>),
    SettingsAck,
    Ping(Vec<u8>),
    PingAck,
}

impl Frame {
    pub fn headers(stream: u32, lines: &[&str], ends: bool) -> Self {
        Self::Headers(stream, lines.iter().map(|it| it.to_string()).collect(), ends)
    }
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The pseudo-headers of a request, and then `more`.
pub fn request<'a>(
    method: &'a str,
    path: &'a str,
    more: &[(&'a str, &'a str)],
) -> Vec<(&'a str, &'a str)> {
    [&[(":method", method), (":scheme", "https"), (":authority", "a"), (":path", path)], more]
        .concat()
}

pub struct Peer {
    pub connection: Connection,
    encoder: Encoder<'static>,
    decoder: Decoder<'static>,
    next_stream: u32,
}

impl Peer {
    pub fn new(connection: Connection) -> Self {
        Self { connection, encoder: Encoder::new(), decoder: Decoder::new(), next_stream: 1 }
    }

    /// Connects over HTTPS or with prior knowledge, and exchanges settings.
    pub async fn open(is_secure: bool) -> Self {
        let mut peer = Self::new(match is_secure {
            true => Connection::https(&TlsClient::offering(&["h2", "http/1.1"])).await,
            false => Connection::http().await,
        });
        peer.connection.send(PREFACE).await;
        peer.exchange_settings().await;
        peer
    }

    /// A client over HTTPS, whose connection window never closes and whose streams have `window`.
    pub async fn with_window(window: u32) -> Self {
        let mut peer = Self::open(true).await;
        peer.open_window(0, 1 << 30).await;
        peer.set_initial_window(window).await;
        peer
    }

    pub async fn set_initial_window(&mut self, window: u32) {
        self.send(SETTINGS, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat()).await;
        assert_eq!(self.next().await, Frame::SettingsAck);
    }

    /// Accepts the proxy's next connection. The proxy's first request is then due.
    pub async fn accept(listener: &mut Upstream) -> Self {
        let mut peer = Self::new(listener.accept().await);
        peer.connection.expect(PREFACE).await;
        assert!(matches!(peer.next().await, Frame::Settings(_)));
        assert!(matches!(peer.next().await, Frame::WindowUpdate(0, _)));
        peer
    }

    /// Accepts the proxy's next connection, and returns it with the head of its first request.
    pub async fn accept_request(listener: &mut Upstream) -> (Self, Frame) {
        let mut peer = Self::accept(listener).await;
        let head = peer.next().await;
        peer.send(SETTINGS, 0, 0, &[]).await;
        assert_eq!(peer.next().await, Frame::SettingsAck);
        (peer, head)
    }

    pub async fn exchange_settings(&mut self) {
        self.send(SETTINGS, 0, 0, &[]).await;
        assert!(matches!(self.next().await, Frame::Settings(_)));
        assert!(matches!(self.next().await, Frame::WindowUpdate(0, _)));
        assert_eq!(self.next().await, Frame::SettingsAck);
    }

    pub async fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.connection.send(frame(kind, flags, stream, payload)).await;
    }

    pub fn encode(&mut self, headers: &[(&str, &str)]) -> Vec<u8> {
        self.encoder.encode(headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())))
    }

    pub async fn send_headers(&mut self, stream: u32, headers: &[(&str, &str)], ends: bool) {
        let block = self.encode(headers);
        self.send_block(stream, &block, 16 << 10, ends).await;
    }

    /// Sends a header block in frames of `len`.
    pub async fn send_block(&mut self, stream: u32, block: &[u8], len: usize, ends: bool) {
        for (index, part) in block.chunks(len).enumerate() {
            let (kind, flags) = if index == 0 { (HEADERS, ends.into()) } else { (CONTINUATION, 0) };
            let is_last = (index + 1) * len >= block.len();
            self.send(kind, if is_last { flags | END_HEADERS } else { flags }, stream, part).await;
        }
    }

    /// Opens the next stream, and returns its ID.
    pub async fn begin(&mut self, headers: &[(&str, &str)], ends: bool) -> u32 {
        self.next_stream += 2;
        self.send_headers(self.next_stream - 2, headers, ends).await;
        self.next_stream - 2
    }

    pub async fn send_get(&mut self, path: &str) -> u32 {
        self.begin(&request("GET", path, &[]), true).await
    }

    /// Sends a body without regard to any window, and leaves the stream open.
    pub async fn send_data(&mut self, stream: u32, body: &[u8]) {
        for part in body.chunks(16 << 10) {
            self.send(DATA, 0, stream, part).await;
        }
    }

    pub async fn open_window(&mut self, stream: u32, increment: usize) {
        self.send(WINDOW_UPDATE, 0, stream, &u32::try_from(increment).unwrap().to_be_bytes()).await;
    }

    pub async fn reset(&mut self, stream: u32, code: u32) {
        self.send(RST_STREAM, 0, stream, &code.to_be_bytes()).await;
    }

    /// The next frame, which must come promptly.
    pub async fn next(&mut self) -> Frame {
        let (mut kind, mut flags, stream, mut payload) = self.next_raw().await;
        let (ends, word) =
            (flags & END_STREAM != 0, |bytes: &[u8]| u32::from_be_bytes(bytes.try_into().unwrap()));
        match kind {
            DATA => Frame::Data(stream, payload, ends),
            HEADERS => {
                while flags & END_HEADERS == 0 {
                    let more;
                    (kind, flags, _, more) = self.next_raw().await;
                    assert_eq!(kind, CONTINUATION);
                    payload.extend(more);
                }
                let headers = self.decoder.decode(&payload).unwrap().into_iter();
                let shown = headers.filter(|(name, _)| name != b"date" && name != b"server");
                let line = |(name, value)| {
                    String::from_utf8([name, b": ".into(), value].concat()).unwrap()
                };
                Frame::Headers(stream, shown.map(line).collect(), ends)
            }
            RST_STREAM => Frame::Reset(stream, word(&payload)),
            SETTINGS if flags == ACK => Frame::SettingsAck,
            SETTINGS => Frame::Settings(payload),
            PING if flags == ACK => Frame::PingAck,
            PING => Frame::Ping(payload),
            GOAWAY => Frame::GoAway(word(&payload[..4]), word(&payload[4..])),
            WINDOW_UPDATE => Frame::WindowUpdate(stream, word(&payload)),
            _ => panic!("a frame of type {kind} came"),
        }
    }

    async fn next_raw(&mut self) -> (u8, u8, u32, Vec<u8>) {
        let header = self.connection.read_exact(9).await;
        let len = u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize;
        assert!(len <= 16 << 10);
        let stream = u32::from_be_bytes(header[5..].try_into().unwrap());
        (header[3], header[4], stream, self.connection.read_exact(len).await)
    }

    /// The frames that come until there is a pause.
    pub async fn next_few(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        while !self.is_silent_for(MARGIN).await {
            frames.push(self.next().await);
        }
        frames
    }

    pub async fn is_silent_for(&mut self, duration: Duration) -> bool {
        self.connection.is_silent_for(duration).await
    }

    /// The next frame, which must come in `count` seconds.
    pub async fn next_in(&mut self, count: u64) -> Frame {
        self.connection.assert_next_event_in(count).await;
        self.next().await
    }

    /// Reads the head of a response on `stream`, and returns its status.
    pub async fn read_status(&mut self, stream: u32) -> u16 {
        match self.next().await {
            Frame::Headers(id, lines, _) if id == stream => {
                lines[0].strip_prefix(":status: ").unwrap().parse().unwrap()
            }
            other => panic!("{other:?} came for the head of {stream}"),
        }
    }

    /// Reads the rest of a body, with nothing of another stream in between.
    pub async fn read_body(&mut self, stream: u32) -> Vec<u8> {
        let mut body = Vec::new();
        loop {
            match self.next().await {
                Frame::Data(id, bytes, ends) if id == stream => {
                    body.extend(bytes);
                    if ends {
                        return body;
                    }
                }
                other => panic!("{other:?} came for the body of {stream}"),
            }
        }
    }

    /// Reads a response that has a body.
    pub async fn read_response(&mut self, stream: u32) -> (u16, String) {
        (self.read_status(stream).await, String::from_utf8(self.read_body(stream).await).unwrap())
    }

    /// Asserts that the connection still serves the home page.
    pub async fn assert_serves(&mut self) {
        let stream = self.send_get("/").await;
        assert_eq!(self.read_response(stream).await, (200, "home\n".into()));
    }

    /// Asserts that the service ends the connection with `code`, after any other frames.
    pub async fn assert_closed_with(&mut self, code: u32) {
        loop {
            if let Frame::GoAway(_, sent) = self.next().await {
                return assert_eq!((sent, self.connection.end().await), (code, End::Closed));
            }
        }
    }
}

/// Waits until the allowances for floods are whole again.
pub async fn wait_for_next_period() {
    time::sleep(seconds(10)).await;
}

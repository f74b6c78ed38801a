//! The test's end of a connection, as a client or as an upstream, and the HTTP that it reads.

use std::{
    future::poll_fn,
    io::{Read, Write},
    net::SocketAddr,
    time::Duration,
};

use pinnace_runtime::{
    net::{self, TcpListener, TcpStream},
    sim::GUEST_ADDRESS,
    time::{self, Instant},
};
use rustls::{ClientConnection, HandshakeKind};

use super::{MARGIN, TlsClient, seconds};

/// How long a read waits. It is shorter than every timeout of the service, so that one of those
/// cannot pass for an answer.
const READ_TIMEOUT: Duration = Duration::from_millis(400);

/// How the service ended a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// With a FIN, which over TLS followed a `close_notify`.
    Closed,
    /// With a FIN, over TLS and with no `close_notify`.
    Truncated,
    Reset,
}

/// A response, as a client has read it.
#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// The status line and each header line.
    pub head: Vec<String>,
    pub body: Vec<u8>,
}

impl Response {
    /// The value of a header, or an empty string if it is missing.
    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(theirs, _)| theirs.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }

    pub fn status_and_text(&self) -> (u16, &str) {
        (self.status, str::from_utf8(&self.body).unwrap())
    }
}

/// A connection with the service. A read panics unless what it waits for comes promptly.
pub struct Connection {
    stream: TcpStream,
    tls: Option<ClientConnection>,
    unread: Vec<u8>,
    end: Option<End>,
}

impl Connection {
    fn new(stream: TcpStream) -> Self {
        Self { stream, tls: None, unread: Vec::new(), end: None }
    }

    /// Connects without TLS.
    pub async fn to(address: impl Into<SocketAddr>) -> Self {
        Self::new(TcpStream::connect(address.into()).await.unwrap())
    }

    /// Connects to the service's port 80.
    pub async fn http() -> Self {
        Self::to((GUEST_ADDRESS, 80)).await
    }

    /// Connects to the service's port 443. The next [`send`](Self::send) sends a ClientHello.
    pub async fn before_handshake(client: &TlsClient) -> Self {
        Self { tls: Some(client.session()), ..Self::to((GUEST_ADDRESS, 443)).await }
    }

    /// Resets the connection.
    pub fn abort(self) {
        self.stream.abort();
    }

    /// Waits for the service's next bytes of any kind, or for the end.
    pub async fn wait_for_bytes(&mut self) {
        let _ = poll_fn(|context| self.stream.poll_peek(context, &mut [])).await;
    }

    /// Connects to the service's port 443, and completes the handshake.
    pub async fn https(client: &TlsClient) -> Self {
        let mut connection = Self::before_handshake(client).await;
        connection.send("").await;
        while connection.tls.as_ref().unwrap().is_handshaking() {
            assert_eq!(connection.end, None, "the handshake failed");
            time::timeout(READ_TIMEOUT, connection.receive()).await.expect("the handshake stalled");
            connection.send("").await;
        }
        connection
    }

    /// Connects over HTTPS as a new client, or over plain HTTP.
    pub async fn open(is_secure: bool) -> Self {
        if is_secure { Self::https(&TlsClient::new()).await } else { Self::http().await }
    }

    /// Connects to port 80, and sends `request`.
    pub async fn with_request(request: impl AsRef<[u8]>) -> Self {
        let mut connection = Self::http().await;
        connection.send(request).await;
        connection
    }

    pub fn is_resumed(&self) -> bool {
        self.tls.as_ref().unwrap().handshake_kind() == Some(HandshakeKind::Resumed)
    }

    /// The protocol that ALPN has chosen.
    pub fn protocol(&self) -> Option<&[u8]> {
        self.tls.as_ref()?.alpn_protocol()
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send(bytes).await.unwrap();
    }

    /// Sends bytes that the service may answer with a reset before it has them all.
    pub async fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> Result<(), net::Error> {
        let Some(tls) = &mut self.tls else { return self.stream.write_all(bytes.as_ref()).await };
        tls.writer().write_all(bytes.as_ref()).unwrap();
        let mut records = Vec::new();
        while tls.wants_write() {
            tls.write_tls(&mut records).unwrap();
        }
        self.stream.write_all(&records).await
    }

    pub async fn send_get(&mut self, path: &str) {
        self.send(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")).await;
    }

    /// Sends a `GET`, and reads its response.
    pub async fn get(&mut self, path: &str) -> Response {
        self.send_get(path).await;
        self.read_response().await
    }

    /// Sends `start`, which is a method and a target and may go on with header lines, for the host a.test.
    pub async fn send_request(&mut self, start: &str) {
        let (line, headers) = start.split_once('\n').unwrap_or((start, ""));
        let host = if headers.contains("Host:") { "" } else { "Host: a.test\r\n" };
        let headers = String::from_iter(headers.lines().map(|it| format!("{it}\r\n")));
        self.send(format!("{line} HTTP/1.1\r\n{host}{headers}\r\n")).await;
    }

    /// The response to [`send_request`](Self::send_request) on a new connection.
    pub async fn fetch(start: &str) -> Response {
        let mut client = Self::http().await;
        client.send_request(start).await;
        client.read_response().await
    }

    /// Closes the sending side of the TCP connection.
    pub fn shutdown(&mut self) {
        self.stream.shutdown();
    }

    /// Reads nothing until TCP has taken no byte for a second, and returns when it took the last.
    /// That can be many seconds: a scaled window hides its last bytes, which probes then fill.
    pub async fn fill_receive_window(&mut self) -> Instant {
        let (mut buffer, mut last) = (vec![0; 256 << 10], (0, time::now()));
        while time::now().since(last.1) < seconds(1) {
            let len = poll_fn(|context| self.stream.poll_peek(context, &mut buffer)).await.unwrap();
            if len > last.0 {
                last = (len, time::now());
            }
            time::sleep(Duration::from_millis(10)).await;
        }
        last.1
    }

    /// Reads from TCP once. Nothing is lost if this is cancelled.
    async fn receive(&mut self) {
        let mut buffer = vec![0; 16 << 10];
        match (self.stream.read(&mut buffer).await, &mut self.tls) {
            (Err(error), _) => {
                assert_eq!(error, net::Error::Reset);
                self.end = Some(End::Reset);
            }
            (Ok(0), None) => self.end = Some(End::Closed),
            (Ok(0), Some(_)) => self.end = Some(End::Truncated),
            (Ok(len), None) => self.unread.extend_from_slice(&buffer[..len]),
            (Ok(len), Some(tls)) => {
                let mut records = &buffer[..len];
                while !records.is_empty() {
                    tls.read_tls(&mut records).unwrap();
                    let state = tls.process_new_packets().unwrap();
                    let mut data = vec![0; state.plaintext_bytes_to_read()];
                    tls.reader().read_exact(&mut data).unwrap();
                    self.unread.extend(data);
                    if state.peer_has_closed() {
                        self.end = Some(End::Closed);
                        break;
                    }
                }
            }
        }
    }

    /// Whether, for all of `duration`, there is nothing to read and the connection stays open.
    pub async fn is_silent_for(&mut self, duration: Duration) -> bool {
        let event = async {
            while self.unread.is_empty() && self.end.is_none() {
                self.receive().await;
            }
        };
        time::timeout(duration, event).await.is_none()
    }

    /// Asserts that the service next sends something, or ends the connection, in `count` seconds.
    pub async fn assert_next_event_in(&mut self, count: u64) {
        let start = time::now();
        let is_late = self.is_silent_for(seconds(count) + MARGIN).await;
        assert!(!is_late, "nothing happened within {count} s");
        let elapsed = time::now().since(start);
        assert!(elapsed > seconds(count) - MARGIN, "it took {elapsed:?}, and not {count} s");
    }

    async fn read_more(&mut self) {
        let is_prompt =
            self.end.is_none() && time::timeout(READ_TIMEOUT, self.receive()).await.is_some();
        let (end, unread) = (self.end, &self.unread);
        assert!(
            is_prompt,
            "no more came after {:.200}; end: {end:?}",
            unread.escape_ascii().to_string()
        );
    }

    pub async fn read_exact(&mut self, len: usize) -> Vec<u8> {
        while self.unread.len() < len {
            self.read_more().await;
        }
        self.unread.drain(..len).collect()
    }

    /// Waits for as long as it takes for some bytes, and discards them. Zero is the end.
    pub async fn discard_some(&mut self) -> usize {
        while self.unread.is_empty() && self.end.is_none() {
            self.receive().await;
        }
        std::mem::take(&mut self.unread).len()
    }

    /// Asserts that these bytes come next.
    pub async fn expect(&mut self, text: &str) {
        assert_eq!(String::from_utf8_lossy(&self.read_exact(text.len()).await), text);
    }

    async fn read_line(&mut self) -> String {
        loop {
            match self.unread.iter().position(|&byte| byte == b'\n') {
                Some(at) => {
                    let line = String::from_utf8(self.read_exact(at + 1).await).unwrap();
                    return line.strip_suffix("\r\n").unwrap().into();
                }
                None => self.read_more().await,
            }
        }
    }

    /// The lines of a request's or a response's head, without the empty one.
    pub async fn read_lines(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            match self.read_line().await {
                line if line.is_empty() => return lines,
                line => lines.push(line),
            }
        }
    }

    /// Reads a response's head, and leaves its body unread.
    pub async fn read_head(&mut self) -> Response {
        let head = self.read_lines().await;
        let status = head[0].split(' ').nth(1).unwrap().parse().unwrap();
        Response { status, head, body: Vec::new() }
    }

    /// Reads and decodes a chunked body that has no extensions and no trailers.
    pub async fn read_chunked(&mut self) -> Vec<u8> {
        let mut body = Vec::new();
        loop {
            let len = usize::from_str_radix(&self.read_line().await, 16).unwrap();
            body.extend(self.read_exact(len).await);
            self.expect("\r\n").await;
            if len == 0 {
                return body;
            }
        }
    }

    pub async fn read_response(&mut self) -> Response {
        let mut response = self.read_head().await;
        response.body = match response.header("transfer-encoding") {
            "chunked" => self.read_chunked().await,
            _ => self.read_exact(response.header("content-length").parse().unwrap()).await,
        };
        response
    }

    /// Reads until the service ends the connection.
    pub async fn read_to_end(&mut self) -> (Vec<u8>, End) {
        loop {
            match self.end {
                Some(end) => return (std::mem::take(&mut self.unread), end),
                None => self.read_more().await,
            }
        }
    }

    /// How the service ends the connection, which it must do with no further bytes.
    pub async fn end(&mut self) -> End {
        let (rest, end) = self.read_to_end().await;
        assert!(rest.is_empty(), "{} came before the end", rest.escape_ascii());
        end
    }
}

/// The listener of an upstream, on the test's port 3000.
pub struct Upstream(TcpListener);

impl Upstream {
    pub fn listen() -> Self {
        Self::on(3000)
    }

    pub fn on(port: u16) -> Self {
        Self(TcpListener::bind(port, 1024).unwrap())
    }

    /// The proxy's next connection, if it opens one promptly.
    pub async fn try_accept(&mut self) -> Option<Connection> {
        time::timeout(MARGIN, self.0.accept()).await.flatten().map(Connection::new)
    }

    pub async fn accept(&mut self) -> Connection {
        self.try_accept().await.expect("the proxy did not connect")
    }

    /// Has `client` get `path`, and returns the proxy's new connection with that request read.
    pub async fn accept_get(&mut self, client: &mut Connection, path: &str) -> Connection {
        client.send_get(path).await;
        let mut connection = self.accept().await;
        assert!(connection.read_lines().await[0].starts_with("GET "));
        connection
    }
}

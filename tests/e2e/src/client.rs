//! HTTP over Linux's TCP, for when a test must choose each byte and when it is sent.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpStream, ToSocketAddrs},
    thread,
};

use crate::{TIMEOUT, random_bytes};

/// An HTTP response.
#[derive(Debug)]
pub struct Response {
    /// The status code.
    pub status: u16,
    head: String,
    /// The body.
    pub body: Vec<u8>,
}

impl Response {
    /// Parses the last response head in `heads`; any before it are interim responses or redirects.
    pub fn new(heads: &str, body: Vec<u8>) -> Self {
        let head = heads.trim_end().rsplit("\r\n\r\n").next().unwrap();
        Self { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body }
    }

    /// The value of a header, or an empty string if it is missing.
    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(theirs, _)| theirs.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }

    /// The status, and the body as text.
    pub fn status_and_text(&self) -> (u16, &str) {
        (self.status, str::from_utf8(&self.body).unwrap())
    }
}

/// One TCP connection to a server.
pub struct Client(pub BufReader<TcpStream>);

impl Client {
    /// Connects, and sets [`TIMEOUT`] on reads.
    pub fn connect(address: impl ToSocketAddrs) -> Self {
        let stream = TcpStream::connect_timeout(
            &address.to_socket_addrs().unwrap().next().unwrap(),
            TIMEOUT,
        )
        .unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(BufReader::with_capacity(1024, stream))
    }

    /// Sends `text` as it is.
    pub fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// Sends a `GET`.
    pub fn send_get(&mut self, path: &str) {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"));
    }

    /// Reads a response's head.
    pub fn read_head(&mut self) -> Response {
        Response::new(&self.read_head_text(), Vec::new())
    }

    /// Reads the head of a request or a response, up to and including its empty line.
    pub fn read_head_text(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "closed after {head:?}");
        }
        head
    }

    /// Reads a response that has a `Content-Length`.
    pub fn read_response(&mut self) -> Response {
        let mut response = self.read_head();
        response.body = vec![0; response.header("content-length").parse().unwrap()];
        self.0.read_exact(&mut response.body).unwrap();
        response
    }

    /// Sends a `GET`, and reads its response.
    pub fn get(&mut self, path: &str) -> Response {
        self.send_get(path);
        self.read_response()
    }

    /// Sends a megabyte to a server that echoes, and checks what comes back.
    #[track_caller]
    pub fn assert_echoes(mut self) {
        let (data, mut sender) = (random_bytes(1 << 20), self.0.get_ref().try_clone().unwrap());
        thread::scope(|scope| {
            scope.spawn(|| {
                sender.write_all(&data).and_then(|()| sender.shutdown(Shutdown::Write)).unwrap()
            });
            assert!(self.read_to_end().unwrap() == data);
        });
    }

    /// Reads until the server closes or resets the connection. It panics on a timeout, so that a
    /// server which does neither cannot pass for one that resets.
    #[track_caller]
    pub fn read_to_end(&mut self) -> io::Result<Vec<u8>> {
        let mut rest = Vec::new();
        let result = self.0.read_to_end(&mut rest);
        let timed_out = result.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        assert!(!timed_out, "the connection stayed open, after {} bytes", rest.len());
        result.map(|_| rest)
    }
}

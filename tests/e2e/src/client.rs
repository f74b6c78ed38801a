//! HTTP over Linux's TCP, for when a test must choose each byte and when it is sent.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpStream, ToSocketAddrs},
    thread,
};

use crate::{PATIENCE, noise};

/// A response.
#[derive(Debug)]
pub struct Reply {
    /// Its status code.
    pub status: u16,
    head: String,
    /// Its body.
    pub body: Vec<u8>,
}

impl Reply {
    /// From the heads that came, of which the last counts, and the body.
    pub fn new(heads: &str, body: Vec<u8>) -> Self {
        let head = heads.trim_end().rsplit("\r\n\r\n").next().unwrap();
        Self { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body }
    }

    /// The value of a field, or an empty string.
    pub fn header(&self, name: &str) -> &str {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.find(|(theirs, _)| theirs.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }

    /// The status, and the body as text.
    pub fn said(&self) -> (u16, &str) {
        (self.status, str::from_utf8(&self.body).unwrap())
    }
}

/// One connection.
pub struct Client(pub BufReader<TcpStream>);

impl Client {
    /// Connects.
    pub fn connect(address: impl ToSocketAddrs) -> Self {
        let stream = TcpStream::connect_timeout(
            &address.to_socket_addrs().unwrap().next().unwrap(),
            PATIENCE,
        )
        .unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::with_capacity(1024, stream))
    }

    /// Sends any text.
    pub fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// Sends a `GET`.
    pub fn ask(&mut self, path: &str) {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"));
    }

    /// Reads a response's head.
    pub fn head(&mut self) -> Reply {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "closed after {head:?}");
        }
        Reply::new(&head, Vec::new())
    }

    /// Reads a response of a stated length.
    pub fn reply(&mut self) -> Reply {
        let mut reply = self.head();
        reply.body = vec![0; reply.header("content-length").parse().unwrap()];
        self.0.read_exact(&mut reply.body).unwrap();
        reply
    }

    /// Sends a `GET`, and reads its response.
    pub fn get(&mut self, path: &str) -> Reply {
        self.ask(path);
        self.reply()
    }

    /// Sends a megabyte to a server that echoes, and checks what comes back.
    #[track_caller]
    pub fn assert_echoes(mut self) {
        let (data, mut sender) = (noise(1 << 20), self.0.get_ref().try_clone().unwrap());
        thread::scope(|scope| {
            scope.spawn(|| {
                sender.write_all(&data).and_then(|()| sender.shutdown(Shutdown::Write)).unwrap()
            });
            assert!(self.rest().unwrap() == data);
        });
    }

    /// Reads until the server closes.
    pub fn rest(&mut self) -> std::io::Result<Vec<u8>> {
        let mut rest = Vec::new();
        self.0.read_to_end(&mut rest).map(|_| rest)
    }
}

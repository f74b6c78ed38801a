//! One client's connection, with or without TLS.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io::{self, BufRead, ErrorKind, Write},
    net::{Ipv4Addr, SocketAddrV4},
    rc::Rc,
    sync::Arc,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::{ClientConfig, ClientConnection};
use tokio::net::{TcpSocket, TcpStream};

use super::{Outcome, http2::Http2, response::Response, tls};

/// The most that one read takes.
pub(super) const MAX_READ: usize = 256 << 10;

thread_local! {
    /// All connections read into this, so that a waiting client holds no buffer.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_READ]);
}

/// A connected socket, which a report can inspect while its client waits.
pub(super) struct Socket {
    stream: TcpStream,
    bytes_read: Cell<u64>,
}

impl Socket {
    /// How many bytes have reached the socket. A slow reader's own progress would hide a server's stall.
    pub fn bytes_arrived(&self) -> u64 {
        self.bytes_read.get() + self.bytes_unread()
    }

    pub fn bytes_unread(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.stream).unwrap()
    }

    /// Whether a FIN or a reset has arrived, perhaps behind unread bytes.
    pub fn has_ended(&self) -> bool {
        let mut waits = [PollFd::new(&self.stream, PollFlags::RDHUP)];
        poll(&mut waits, Some(&Timespec::default())).unwrap() > 0
    }
}

pub(super) struct Connection {
    pub socket: Rc<Socket>,
    session: Option<Box<ClientConnection>>,
    http2: Option<Box<Http2>>,
}

impl Connection {
    pub async fn open(
        source: Option<Ipv4Addr>,
        server: SocketAddrV4,
        receive_buffer: Option<usize>,
    ) -> Result<Self, Outcome> {
        let socket = TcpSocket::new_v4().expect("the crowd needs a descriptor for each client");
        if let Some(len) = receive_buffer {
            // Linux doubles the value.
            socket.set_recv_buffer_size((len / 2).try_into().unwrap()).unwrap();
        }
        if let Some(source) = source {
            socket.bind((source, 0).into()).expect("the crowd needs a port for each client");
        }
        socket.set_nodelay(true).unwrap();
        let stream = socket.connect(server.into()).await.map_err(classify)?;
        Ok(Self {
            socket: Rc::new(Socket { stream, bytes_read: Cell::new(0) }),
            session: None,
            http2: None,
        })
    }

    /// Returns what was agreed. The client's last flight goes out with its request.
    pub async fn handshake(&mut self, config: &Arc<ClientConfig>) -> Result<String, Outcome> {
        let session = ClientConnection::new(Arc::clone(config), "localhost".try_into().unwrap());
        self.session = Some(Box::new(session.unwrap()));
        loop {
            self.send(&[]).await?;
            self.receive(MAX_READ, &mut Response::new(false)).await?;
            if let Some(session) = self.session.as_ref().filter(|it| !it.is_handshaking()) {
                self.http2 = (session.alpn_protocol() == Some(b"h2")).then(Box::default);
                assert_eq!(self.http2.is_some(), config.alpn_protocols == [b"h2"], "ALPN failed");
                return Ok(tls::describe(session));
            }
        }
    }

    /// Sends a request. In HTTP/1, one that `is_last` asks the server to close the connection.
    pub async fn send_get(&mut self, path: &str, is_last: bool) -> Result<(), Outcome> {
        let close = if is_last { "Connection: close\r\n" } else { "" };
        let request = match &mut self.http2 {
            Some(http2) => http2.request(path),
            None => format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{close}\r\n").into(),
        };
        self.send(&request).await
    }

    /// Sends `text`, after whatever TLS has to send.
    async fn send(&mut self, text: &[u8]) -> Result<(), Outcome> {
        let (mut records, mut rest) = (Vec::new(), text);
        if let Some(session) = &mut self.session {
            session.writer().write_all(text).unwrap();
            while session.wants_write() {
                session.write_tls(&mut records).unwrap();
            }
            rest = &records;
        }
        while !rest.is_empty() {
            self.socket.stream.writable().await.unwrap();
            match self.socket.stream.try_write(rest) {
                Ok(len) => rest = &rest[len..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(classify(error)),
            }
        }
        Ok(())
    }

    /// Reads up to `limit` bytes from the socket into `response`, and returns how many.
    pub async fn receive(
        &mut self,
        limit: usize,
        response: &mut Response,
    ) -> Result<usize, Outcome> {
        loop {
            // Unlike `readable`, this makes a client with much to read yield to the others.
            poll_fn(|context| self.socket.stream.poll_read_ready(context)).await.unwrap();
            let len = BUFFER.with_borrow_mut(|it| self.try_receive(&mut it[..limit], response))?;
            if let Some(answers) = self.http2.as_mut().and_then(|it| it.take_answers()) {
                self.send(&answers).await?;
            }
            if len > 0 {
                return Ok(len);
            }
        }
    }

    fn try_receive(
        &mut self,
        buffer: &mut [u8],
        response: &mut Response,
    ) -> Result<usize, Outcome> {
        let len = match self.socket.stream.try_read(buffer) {
            Ok(0) => return Err(Outcome::Closed),
            Ok(len) => len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
            Err(error) => return Err(classify(error)),
        };
        self.socket.bytes_read.update(|it| it + len as u64);
        match &mut self.session {
            Some(session) => decrypt(session, &buffer[..len], |text| match &mut self.http2 {
                Some(http2) => http2.push(text, response),
                None => response.push(text),
            })?,
            None => response.push(&buffer[..len])?,
        }
        Ok(len)
    }
}

fn decrypt(
    session: &mut ClientConnection,
    mut records: &[u8],
    mut push: impl FnMut(&[u8]) -> Result<(), Outcome>,
) -> Result<(), Outcome> {
    // rustls takes nothing after a `close_notify`.
    while !records.is_empty() && session.read_tls(&mut records).map_err(|_| Outcome::Corrupt)? > 0 {
        session.process_new_packets().map_err(|error| match error {
            rustls::Error::AlertReceived(_) => Outcome::Alert,
            _ => Outcome::Corrupt,
        })?;
        let mut reader = session.reader();
        while let Ok(text @ [_, ..]) = reader.fill_buf() {
            let len = text.len();
            push(text)?;
            reader.consume(len);
        }
    }
    Ok(())
}

/// An error of the clients' own machine must not count against the server, so it ends the crowd.
fn classify(error: io::Error) -> Outcome {
    match error.kind() {
        ErrorKind::ConnectionRefused | ErrorKind::HostUnreachable => Outcome::Refused,
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Outcome::Reset,
        ErrorKind::TimedOut => Outcome::TimedOut,
        _ => panic!("the crowd cannot go on: {error}"),
    }
}

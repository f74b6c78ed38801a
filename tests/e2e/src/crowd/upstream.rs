//! An upstream for a proxy, which can hold thousands of requests.

use std::{
    cell::RefCell,
    io::{self, ErrorKind},
    net::SocketAddrV4,
    rc::Rc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
    task,
    time::timeout,
};

use super::{
    pattern::{self, EVENT_LEN},
    worker::{Command, Job, Service, Worker, reply},
};
use crate::Testbed;

const CHUNK_LEN: usize = 64 << 10;
/// `X-Accel-Buffering` is how an application tells nginx to pass events on at once.
const EVENTS_HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\
                           X-Accel-Buffering: no\r\nTransfer-Encoding: chunked\r\n\r\n";
const ENDLESS_HEAD: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// A process that serves the [`pattern`](super::pattern()) until this is dropped.
///
/// | Path | Response |
/// |---|---|
/// | `/bytes/N` | N bytes |
/// | `/events/N` | an event at once, and another every N milliseconds |
/// | `/endless` | chunks, as fast as they are taken |
/// | `/hang` | none |
pub struct Upstream(Worker);

/// What an upstream has done so far.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct UpstreamReport {
    /// How many connections it has accepted.
    pub connections: usize,
    /// How many requests it is still answering or holding.
    pub open_requests: usize,
    /// How many bytes it has written to its sockets.
    pub sent_bytes: u64,
}

impl Upstream {
    /// Starts an upstream in a testbed, and waits until it listens.
    pub fn start(bed: &Testbed, address: SocketAddrV4) -> Self {
        let upstream = Self(Worker::start(bed, &Job::Upstream(address)));
        upstream.report();
        upstream
    }

    /// Asks the upstream what it has done.
    pub fn report(&self) -> UpstreamReport {
        self.0.send(Command::Report);
        self.0.receive()
    }
}

/// The upstream's side of the process.
#[derive(Default)]
pub(super) struct Listener(RefCell<UpstreamReport>);

impl Listener {
    pub fn start(address: SocketAddrV4) -> Rc<Self> {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_nodelay(true).unwrap();
        socket.bind(address.into()).unwrap();
        let (socket, listener) = (socket.listen(u16::MAX.into()).unwrap(), Rc::<Self>::default());
        let this = Rc::clone(&listener);
        task::spawn_local(async move {
            loop {
                let (stream, _) = socket.accept().await.expect("the upstream cannot accept");
                this.0.borrow_mut().connections += 1;
                task::spawn_local(Rc::clone(&this).serve(stream));
            }
        });
        listener
    }

    async fn serve(self: Rc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut stream = BufReader::with_capacity(512, stream);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if stream.read_line(&mut head).await? == 0 {
                    return Ok(());
                }
            }
            self.0.borrow_mut().open_requests += 1;
            let result = self.respond(stream.get_mut(), head.split(' ').nth(1).unwrap()).await;
            self.0.borrow_mut().open_requests -= 1;
            result?;
        }
    }

    async fn respond(&self, stream: &mut TcpStream, path: &str) -> io::Result<()> {
        match Vec::from_iter(path.split('/'))[1..] {
            ["bytes", len] => self.send_bytes(stream, len.parse().unwrap()).await,
            ["events", millis] => {
                let interval = Duration::from_millis(millis.parse().unwrap());
                self.send_chunks(stream, EVENTS_HEAD, EVENT_LEN, Some(interval)).await
            }
            ["endless"] => self.send_chunks(stream, ENDLESS_HEAD, CHUNK_LEN, None).await,
            ["hang"] => Err(wait_for_end(stream).await),
            _ => panic!("the upstream has no path {path}"),
        }
    }

    async fn send_bytes(&self, stream: &mut TcpStream, len: usize) -> io::Result<()> {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {len}\r\n\r\n");
        let first = pattern::piece(0, len.min(1024));
        self.send(stream, &[head.as_bytes(), first].concat()).await?;
        let mut sent = first.len();
        while sent < len {
            let piece = pattern::piece(sent as u64, len - sent);
            self.send(stream, piece).await?;
            sent += piece.len();
        }
        Ok(())
    }

    /// Sends chunks of up to `len` bytes until the connection ends.
    async fn send_chunks(
        &self,
        stream: &mut TcpStream,
        mut head: &str,
        len: usize,
        interval: Option<Duration>,
    ) -> io::Result<()> {
        let mut sent = 0;
        loop {
            let piece = pattern::piece(sent, len);
            let start = format!("{head}{:x}\r\n", piece.len());
            self.send(stream, &[start.as_bytes(), piece, b"\r\n"].concat()).await?;
            (head, sent) = ("", sent + piece.len() as u64);
            if let Some(interval) = interval
                && let Ok(error) = timeout(interval, wait_for_end(stream)).await
            {
                return Err(error);
            }
        }
    }

    async fn send(&self, stream: &mut TcpStream, bytes: &[u8]) -> io::Result<()> {
        stream.write_all(bytes).await?;
        self.0.borrow_mut().sent_bytes += bytes.len() as u64;
        Ok(())
    }
}

impl Service for Listener {
    fn handle(&self, _: Command) {
        reply(&*self.0.borrow());
    }
}

/// Waits until the proxy closes or resets the connection. It sends nothing while a response is due.
async fn wait_for_end(stream: &mut TcpStream) -> io::Error {
    stream.read(&mut [0]).await.err().unwrap_or_else(|| ErrorKind::UnexpectedEof.into())
}

//! Answers `GET /metrics` on a socket of the host, for the tender and for the switch.
//! It is meant for a confined process of its own, and takes one client at a time.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use pinnace_sandbox::{
    Argument::{Fd, Int, Is},
    Policy, allow,
};

/// How long a client may take to send its request, and how long a write to it may block.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);

/// An HTTP server for metrics.
pub struct Exporter(TcpListener);

impl Exporter {
    /// Listens without blocking. The caller waits until the descriptor is readable, and then calls
    /// [`answer`](Self::answer) until that returns false.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        Self::new(TcpListener::bind(address)?)
    }

    /// Like [`bind`](Self::bind), for a socket that listens already.
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true).map(|()| Self(listener))
    }

    /// The address at which the exporter listens.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// The exporter's system calls. With these it can answer clients, but cannot connect anywhere.
    pub fn policy(&self) -> Policy<'_> {
        allow! {
            SYS_accept4(Fd(0, self.as_fd()));
            SYS_setsockopt(Int(1, libc::SOL_SOCKET));
            SYS_recvfrom();
            SYS_sendto(Is(4, 0));
        }
    }

    /// Answers one client with the text from `gather`, or with 503 if there is none. Returns false
    /// if no client was waiting.
    pub fn answer(&self, gather: impl FnOnce() -> Option<Vec<u8>>) -> bool {
        // An error concerns only that client.
        self.0.accept().map(|(client, _)| drop(serve_client(client, gather))).is_ok()
    }
}

impl AsFd for Exporter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn serve_client(mut client: TcpStream, gather: impl FnOnce() -> Option<Vec<u8>>) -> io::Result<()> {
    let (start, mut input, mut len) = (Instant::now(), [0; 8 << 10], 0);
    let (status, body) = loop {
        // Once the time is up this fails, since a timeout of zero is invalid.
        client.set_read_timeout(Some(CLIENT_TIMEOUT.saturating_sub(start.elapsed())))?;
        match client.read(&mut input[len..])? {
            0 => return Ok(()),
            read => len += read,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let parsed = request.parse(&input[..len]);
        match (parsed, request.method, request.path.and_then(|it| it.split('?').next())) {
            (Ok(httparse::Status::Partial), ..) => {}
            (Ok(_), Some("GET"), Some("/metrics")) => {
                break gather()
                    .map_or(("503 Service Unavailable", Vec::new()), |text| ("200 OK", text));
            }
            (Ok(_), ..) => break ("404 Not Found", b"There is only GET /metrics.\n".into()),
            (Err(_), ..) => break ("400 Bad Request", Vec::new()),
        }
    };
    let (media_type, len) = (crate::MEDIA_TYPE, body.len());
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {media_type}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n"
    );
    client.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    client.write_all(&[head.as_bytes(), &body].concat())
}

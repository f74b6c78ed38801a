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

/// How long a client may take to ask, and again to hear.
const PATIENCE: Duration = Duration::from_secs(2);

/// A listening socket.
pub struct Exporter(TcpListener);

impl Exporter {
    /// Listens. Waiting for a client is the caller's job.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true).map(|()| Self(listener))
    }

    /// Where it listens.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// The calls that it makes. It can only ever answer.
    pub fn policy(&self) -> Policy<'_> {
        allow! {
            SYS_accept4(Fd(0, self.as_fd()));
            SYS_setsockopt(Int(1, libc::SOL_SOCKET));
            SYS_recvfrom();
            SYS_sendto(Is(4, 0));
        }
    }

    /// Answers a client with what `gather` gives, or with 503. False if none was waiting.
    pub fn answer(&self, gather: impl FnOnce() -> Option<Vec<u8>>) -> bool {
        // What goes wrong with one client is no matter for the next.
        self.0.accept().map(|(client, _)| drop(converse(client, gather))).is_ok()
    }
}

impl AsFd for Exporter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn converse(mut client: TcpStream, gather: impl FnOnce() -> Option<Vec<u8>>) -> io::Result<()> {
    let (start, mut input, mut len) = (Instant::now(), [0; 8 << 10], 0);
    let (status, body) = loop {
        // A time of zero is refused, which ends this.
        client.set_read_timeout(Some(PATIENCE.saturating_sub(start.elapsed())))?;
        match client.read(&mut input[len..])? {
            0 => return Ok(()),
            more => len += more,
        }
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut fields);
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
    let (kind, len) = (crate::MEDIA_TYPE, body.len());
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n"
    );
    client.set_write_timeout(Some(PATIENCE))?;
    client.write_all(&[head.as_bytes(), &body].concat())
}

//! TLS on a socket that its user polls, for the reverse proxy.

use std::{
    io::{self, Read, Write},
    task::{Context, Poll, ready},
};

use pinnace_runtime::net::{Error, TcpStream};
use rustls::ClientConnection;

/// The TLS state of a connection. It is a trait, so that a program which makes none does not link it.
pub trait Encryption {
    /// Sends what it can, and waits for decrypted bytes. There are none at the end of the stream.
    fn poll_plaintext(
        &mut self,
        tcp: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<&[u8], Error>>;

    /// Discards so many of the decrypted bytes.
    fn consume(&mut self, len: usize);

    /// Encrypts bytes, which the next poll sends.
    fn encrypt(&mut self, bytes: &[u8]) -> Result<(), Error>;

    /// Ready once all that has been encrypted has gone to the socket.
    fn poll_flush(
        &mut self,
        tcp: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>>;
}

pub struct Session {
    connection: Box<ClientConnection>,
    plaintext: Vec<u8>,
    /// How much of `plaintext` has been consumed.
    consumed: usize,
    has_ended: bool,
}

impl Session {
    pub fn new(mut connection: Box<ClientConnection>) -> Self {
        // Only as much is encrypted as the socket has room for.
        connection.set_buffer_limit(None);
        Self { connection, plaintext: Vec::new(), consumed: 0, has_ended: false }
    }
}

/// A socket as rustls wants it. It keeps its last result, which an `io::Error` cannot hold.
struct Socket<'a, 'b>(&'a mut TcpStream, &'a mut Context<'b>, Option<Poll<Result<usize, Error>>>);

impl Socket<'_, '_> {
    fn keep(&mut self, poll: Poll<Result<usize, Error>>) -> io::Result<usize> {
        self.2 = Some(poll);
        if let Poll::Ready(Ok(len)) = poll {
            Ok(len)
        } else {
            Err(io::ErrorKind::WouldBlock.into())
        }
    }
}

impl Read for Socket<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let poll = self.0.poll_read(self.1, buffer);
        self.keep(poll)
    }
}

impl Write for Socket<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let poll = self.0.poll_write(self.1, bytes);
        self.keep(poll)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Encryption for Session {
    fn poll_plaintext(
        &mut self,
        tcp: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<&[u8], Error>> {
        // A server that takes no more may still have answered.
        let _ = self.poll_flush(tcp, context);
        while self.plaintext.is_empty() && !self.has_ended {
            let state = self.connection.process_new_packets().map_err(|_| Error::Reset)?;
            self.plaintext = vec![0; state.plaintext_bytes_to_read()];
            self.connection.reader().read_exact(&mut self.plaintext).map_err(|_| Error::Reset)?;
            self.has_ended = state.peer_has_closed();
            if self.plaintext.is_empty() && !self.has_ended {
                let mut socket = Socket(tcp, context, None);
                let _ = self.connection.read_tls(&mut socket);
                // Many servers close without a notice. HTTP's framing reveals a truncated message.
                self.has_ended = ready!(socket.2.ok_or(Error::Reset)?)? == 0;
            }
        }
        Poll::Ready(Ok(&self.plaintext[self.consumed..]))
    }

    fn consume(&mut self, len: usize) {
        self.consumed += len;
        if self.consumed >= self.plaintext.len() {
            (self.plaintext, self.consumed) = (Vec::new(), 0);
        }
    }

    fn encrypt(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.connection.writer().write_all(bytes).map_err(|_| Error::Reset)
    }

    fn poll_flush(
        &mut self,
        tcp: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        while self.connection.wants_write() {
            let mut socket = Socket(tcp, context, None);
            let _ = self.connection.write_tls(&mut socket);
            ready!(socket.2.ok_or(Error::Reset)?)?;
        }
        Poll::Ready(Ok(()))
    }
}

//! Messages with descriptors, on Unix sockets.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use pinnace_linux::{MessageSocket, Received, receive_from, send_to};
use rustix::net::SendFlags;
use serde::{Serialize, de::DeserializeOwned};

const MAX_MESSAGE: usize = 128 << 10;

/// One end of a sequenced-packet socket pair, for JSON messages. Sending never waits.
#[derive(Debug)]
pub struct Line(MessageSocket);

impl Line {
    /// Both ends.
    pub fn pair() -> io::Result<(Self, Self)> {
        MessageSocket::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    /// An end that a stranger has sent, if it is one.
    pub fn adopt(socket: OwnedFd) -> Option<Self> {
        MessageSocket::adopt(socket).map(Self)
    }

    /// Sends a message.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        send_to(self, None, &serde_json::to_vec(message)?, descriptors, SendFlags::DONTWAIT)
    }

    /// Takes a waiting message. The error is of the kind `WouldBlock` if there is none,
    /// `InvalidData` if it is not understood, and another if the line has ended.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let Received { bytes, descriptors, .. } = receive_from(self, MAX_MESSAGE)?;
        if bytes.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let message = serde_json::from_slice(&bytes)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok((message, descriptors))
    }

    /// The same, after waiting for at most `patience`.
    pub fn wait<T: DeserializeOwned>(&self, patience: Duration) -> io::Result<(T, Vec<OwnedFd>)> {
        self.0.wait_readable(patience)?;
        self.receive()
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

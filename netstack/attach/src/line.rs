//! The control channel between a client and the switch.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use pinnace_linux::{MessageSocket, Received, receive_from, send_to};
use rustix::net::SendFlags;
use serde::{Serialize, de::DeserializeOwned};

const MAX_MESSAGE: usize = 128 << 10;

/// One end of a control channel: a sequenced-packet socket pair that carries JSON messages and
/// descriptors. Sending never blocks.
#[derive(Debug)]
pub struct Line(MessageSocket);

impl Line {
    /// Creates both ends of a channel.
    pub fn pair() -> io::Result<(Self, Self)> {
        MessageSocket::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    /// Takes a descriptor that an untrusted process has sent. `None` if it is another kind of file.
    pub fn adopt(socket: OwnedFd) -> Option<Self> {
        MessageSocket::adopt(socket).map(Self)
    }

    /// Sends a message.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        send_to(self, None, &serde_json::to_vec(message)?, descriptors, SendFlags::DONTWAIT)
    }

    /// Receives a message, without blocking. The error's kind is `WouldBlock` if none is waiting,
    /// `InvalidData` if it does not parse, and any other if the channel has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let Received { bytes, descriptors, .. } = receive_from(self, MAX_MESSAGE)?;
        if bytes.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let message = serde_json::from_slice(&bytes)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok((message, descriptors))
    }

    /// Waits for at most `timeout`, and then [receives](Self::receive) a message.
    pub fn wait<T: DeserializeOwned>(&self, timeout: Duration) -> io::Result<(T, Vec<OwnedFd>)> {
        self.0.wait_readable(timeout)?;
        self.receive()
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

//! Messages between processes, on Unix sockets. The callers choose how messages are encoded.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
        SocketType, UCred, sockopt,
    },
};

const MAX_DESCRIPTORS: usize = 5;

/// Whether a call blocks until it can send or receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The call fails with `WouldBlock` if it cannot proceed.
    No,
    /// The call blocks until it can proceed.
    Yes,
}

/// One end of a sequenced-packet socket pair.
///
/// [`send`](Self::send) and [`receive`](Self::receive) use `sendto` and `recvfrom`, so a process
/// whose seccomp filter allows only those can never be handed a descriptor. To pass
/// descriptors, give the socket to [`send_to`] and [`receive_from`].
#[derive(Debug)]
pub struct MessageSocket(OwnedFd);

impl MessageSocket {
    /// Makes both ends.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
        let (one, other) = net::socketpair(AddressFamily::UNIX, kind, flags, None)?;
        Ok((Self(one), Self(other)))
    }

    /// Takes a descriptor that an untrusted process has sent. `None` if it is another kind of file.
    pub fn adopt(socket: OwnedFd) -> Option<Self> {
        let kind = (sockopt::socket_domain(&socket).ok()?, sockopt::socket_type(&socket).ok()?);
        (kind == (AddressFamily::UNIX, SocketType::SEQPACKET)).then_some(Self(socket))
    }

    /// Whether the peer has gone, and has left no message.
    pub fn is_closed(&self) -> bool {
        let peeked = self.recv(&mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK);
        !matches!(peeked, Ok(1..) | Err(Errno::AGAIN))
    }

    /// Sends one message. A peer that has gone causes an error, and no `SIGPIPE`.
    pub fn send(&self, message: &[u8], wait: Wait) -> io::Result<()> {
        let flags = if wait == Wait::Yes { SendFlags::empty() } else { SendFlags::DONTWAIT };
        net::send(self, message, flags | SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Receives one message, truncated to fit `buffer`. It is empty if the peer has gone.
    pub fn receive<'a>(&self, buffer: &'a mut [u8], wait: Wait) -> io::Result<&'a [u8]> {
        let flags = if wait == Wait::Yes { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        let len = self.recv(buffer, flags)?;
        Ok(&buffer[..len])
    }

    /// If the peer closed with messages unread, Linux reports a reset once, ahead of those that it sent.
    fn recv(&self, buffer: &mut [u8], flags: RecvFlags) -> Result<usize, Errno> {
        let mut recv = || net::recv(self, &mut *buffer, flags).map(|(len, _)| len);
        recv().or_else(|error| if error == Errno::CONNRESET { recv() } else { Err(error) })
    }

    /// Waits until a message has come or the peer has gone, or fails with `TimedOut`.
    pub fn wait_readable(&self, timeout: Duration) -> io::Result<()> {
        let start = Instant::now();
        let left = || Timespec::try_from(timeout.saturating_sub(start.elapsed())).ok();
        match retry_on_intr(|| poll(&mut [PollFd::new(self, PollFlags::IN)], left().as_ref()))? {
            0 => Err(io::ErrorKind::TimedOut.into()),
            _ => Ok(()),
        }
    }
}

/// Takes a socket that is known to be of this kind.
impl From<OwnedFd> for MessageSocket {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for MessageSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A message that was received on a Unix socket.
#[derive(Debug)]
pub struct Received {
    /// The message's bytes. Empty if the message was too long.
    pub bytes: Vec<u8>,
    /// The descriptors that came with the message.
    pub descriptors: Vec<OwnedFd>,
    /// The sender's address, if its socket has one.
    pub from: Option<SocketAddrUnix>,
    /// The sender's credentials, if the receiving socket has `SO_PASSCRED`.
    pub sender: Option<UCred>,
}

/// Receives a message of at most `limit` bytes, with `recvmsg`. It does not block.
pub fn receive_from(socket: impl AsFd, limit: usize) -> io::Result<Received> {
    let (mut bytes, mut space) = (
        vec![0; limit],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS), ScmCredentials(1))],
    );
    let (mut control, flags) =
        (RecvAncillaryBuffer::new(&mut space), RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC);
    let message = net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags)?;
    bytes.truncate(if message.flags.contains(ReturnFlags::TRUNC) { 0 } else { message.bytes });
    let from = message
        .address
        .and_then(|it| SocketAddrUnix::try_from(it).ok())
        .filter(|it| !it.is_unnamed());
    let mut received = Received { bytes, descriptors: Vec::new(), from, sender: None };
    for part in control.drain() {
        match part {
            RecvAncillaryMessage::ScmRights(descriptors) => {
                received.descriptors.extend(descriptors)
            }
            RecvAncillaryMessage::ScmCredentials(sender) => received.sender = Some(sender),
            _ => {}
        }
    }
    Ok(received)
}

/// Sends a message with `sendmsg`, to an address or else to the socket's peer.
pub fn send_to(
    socket: impl AsFd,
    to: Option<&SocketAddrUnix>,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
    flags: SendFlags,
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let (mut control, parts, flags) =
        (SendAncillaryBuffer::new(&mut space), [IoSlice::new(bytes)], flags | SendFlags::NOSIGNAL);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    match to {
        Some(address) => net::sendmsg_addr(socket, address, &parts, &mut control, flags)?,
        None => net::sendmsg(socket, &parts, &mut control, flags)?,
    };
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn messages_keep_their_boundaries_and_an_empty_one_marks_the_end() {
        let ((one, other), mut buffer) = (MessageSocket::pair().unwrap(), [0; 4]);
        let timeout = other.wait_readable(Duration::ZERO).unwrap_err();
        assert_eq!(timeout.kind(), io::ErrorKind::TimedOut);
        let empty = other.receive(&mut buffer, Wait::No).unwrap_err();
        assert_eq!(empty.kind(), io::ErrorKind::WouldBlock);
        one.send(b"too long", Wait::No).unwrap();
        one.send(b"ok", Wait::Yes).unwrap();
        drop(one);
        for expected in [&b"too "[..], b"ok", b""] {
            assert_eq!(other.receive(&mut buffer, Wait::Yes).unwrap(), expected);
        }
    }

    #[test]
    fn the_last_message_of_a_peer_that_left_ours_unread_is_received() {
        for asks_first in [false, true] {
            let (one, other) = MessageSocket::pair().unwrap();
            one.send(b"unread", Wait::No).unwrap();
            other.send(b"why", Wait::No).unwrap();
            drop(other);
            assert!(!asks_first || !one.is_closed());
            assert_eq!(one.receive(&mut [0; 4], Wait::No).unwrap(), b"why");
        }
    }

    #[test]
    fn only_a_message_socket_is_adopted_from_a_message() {
        let (one, other) = MessageSocket::pair().unwrap();
        let (stream, _) = UnixStream::pair().unwrap();
        send_to(&one, None, b"x", &[one.as_fd(), stream.as_fd()], SendFlags::empty()).unwrap();
        let received = receive_from(&other, 1).unwrap().descriptors;
        let adopted = received.into_iter().map(|it| MessageSocket::adopt(it).is_some());
        assert_eq!(Vec::from_iter(adopted), [true, false]);
    }
}

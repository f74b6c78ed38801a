//! Messages with descriptors, on Unix sockets.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
        SocketType, UCred, sockopt,
    },
};
use serde::{Serialize, de::DeserializeOwned};

const MAX_DESCRIPTORS: usize = 3;
const MAX_MESSAGE: usize = 128 << 10;

/// One message as it came.
#[derive(Debug)]
pub struct Received {
    /// Its bytes. One that was too long has none.
    pub bytes: Vec<u8>,
    /// The descriptors that came with it.
    pub descriptors: Vec<OwnedFd>,
    /// Its sender's address, if that has one.
    pub from: Option<SocketAddrUnix>,
    /// Its sender, if the socket asks for that.
    pub sender: Option<UCred>,
}

/// Takes a waiting message of at most `limit` bytes.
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

/// Sends a message, to an address or to the socket's peer.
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

/// One end of a sequenced-packet socket pair, for JSON messages. Sending never waits.
#[derive(Debug)]
pub struct Line(OwnedFd);

impl Line {
    /// Both ends.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(one), Self(other)))
    }

    /// An end that a stranger has sent, if it is one.
    pub fn adopt(socket: OwnedFd) -> Option<Self> {
        let kind = (sockopt::socket_domain(&socket).ok()?, sockopt::socket_type(&socket).ok()?);
        (kind == (AddressFamily::UNIX, SocketType::SEQPACKET)).then_some(Self(socket))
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
        let start = Instant::now();
        let left = || Timespec::try_from(patience.saturating_sub(start.elapsed())).ok();
        match retry_on_intr(|| poll(&mut [PollFd::new(self, PollFlags::IN)], left().as_ref()))? {
            0 => Err(io::ErrorKind::TimedOut.into()),
            _ => self.receive(),
        }
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

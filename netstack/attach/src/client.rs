//! The client's side of the protocol.

use std::{
    fs::File,
    io::{self, BufReader},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    time::Duration,
};

use pinnace_linux::send_to;
use rustix::net::{
    self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
    sockopt::{self, Timeout},
};

use serde::Serialize;

use crate::{
    line::Line,
    protocol::{Attach, ExtendedRequest, Network, Order, Reply, Request, Status},
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Why a switch did not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No switch is listening at this path.
    #[error(
        "no switch is listening at {0:?}; start one with `sudo pinnace switch --uplink auto --allow tcp:22`, or name its socket"
    )]
    Absent(PathBuf),
    /// This user may not use the socket at this path.
    #[error(
        "this user may not use the switch at {0:?}; start it with --allow-group and one of this user's groups"
    )]
    Denied(PathBuf),
    /// The switch has refused the request, for this reason.
    #[error("the switch refused: {0}")]
    Refused(String),
    /// The switch has evicted the endpoint, for this reason.
    #[error("the switch has evicted this endpoint: {0}")]
    Evicted(String),
    /// A system call has failed, or a reply was late or malformed.
    #[error("cannot talk to the switch: {0}")]
    Io(#[from] io::Error),
}

/// An endpoint's control connection. The endpoint stays attached until this is dropped. It becomes
/// readable when the switch has ended or has evicted the endpoint.
#[derive(Debug)]
pub struct Connection {
    line: Line,
    /// The descriptor that the switch signals when the ring has frames or free space. Wait on it
    /// edge-triggered.
    pub doorbell: OwnedFd,
    /// The uplink's network.
    pub network: Network,
}

impl Connection {
    /// Joins the switch at `socket`. The `ring` may have been used with a previous switch, and
    /// `bell` is the eventfd by which the endpoint wakes the switch.
    pub fn attach(
        socket: &Path,
        attach: &Attach,
        ring: BorrowedFd<'_>,
        bell: BorrowedFd<'_>,
    ) -> Result<Self, Error> {
        Self::attach_as(socket, attach, false, ring, bell)
    }

    /// Like [`attach`](Self::attach), for an endpoint that may have yet to boot.
    pub(crate) fn attach_as(
        socket: &Path,
        attach: &Attach,
        booting: bool,
        ring: BorrowedFd<'_>,
        bell: BorrowedFd<'_>,
    ) -> Result<Self, Error> {
        let request = ExtendedRequest::Attach { attach: attach.clone(), booting };
        let line = send_request(socket, &request, &[ring, bell])?;
        match receive_reply(&line)? {
            (Reply::Welcome(network), Some(doorbell)) => Ok(Self { line, doorbell, network }),
            _ => Err(io::Error::from(io::ErrorKind::InvalidData).into()),
        }
    }

    /// Sends an order, and waits for the switch's reply.
    pub fn order(&self, order: &Order) -> Result<(), Error> {
        self.line.send(order, &[])?;
        receive_reply(&self.line).map(drop)
    }

    /// Fails if the switch has ended or has evicted the endpoint. It does not block.
    pub fn check(&self) -> Result<(), Error> {
        match self.line.receive() {
            Ok((Reply::Evicted(reason), _)) => Err(Error::Evicted(reason)),
            Err(error)
                if !matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::InvalidData
                ) =>
            {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }
}

/// Asks a switch for its state.
pub fn status(socket: &Path) -> Result<Status, Error> {
    let (_, file) = receive_reply(&send_request(socket, &Request::Status, &[])?)?;
    let file = File::from(file.ok_or(io::Error::from(io::ErrorKind::InvalidData))?);
    Ok(serde_json::from_reader(BufReader::new(file)).map_err(io::Error::from)?)
}

/// Keeps a switch running that was started with `--confirm-within`.
#[doc(hidden)]
pub fn confirm(socket: &Path) -> Result<(), Error> {
    receive_reply(&send_request(socket, &ExtendedRequest::Confirm, &[])?).map(drop)
}

/// Sends a request, and returns the line on which the reply will come.
fn send_request(
    path: &Path,
    request: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> Result<Line, Error> {
    let send = || {
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(TIMEOUT))?;
        let ((ours, theirs), address) = (Line::pair()?, SocketAddrUnix::new(path)?);
        let descriptors = [&[theirs.as_fd()], descriptors].concat();
        send_to(
            &socket,
            Some(&address),
            &serde_json::to_vec(request)?,
            &descriptors,
            SendFlags::empty(),
        )
        .map(|()| ours)
    };
    send().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => Error::Absent(path.into()),
        io::ErrorKind::PermissionDenied => Error::Denied(path.into()),
        _ => error.into(),
    })
}

fn receive_reply(line: &Line) -> Result<(Reply, Option<OwnedFd>), Error> {
    match line.wait(TIMEOUT)? {
        (Reply::Refused(reason), _) => Err(Error::Refused(reason)),
        (Reply::Evicted(reason), _) => Err(Error::Evicted(reason)),
        (reply, mut descriptors) => Ok((reply, descriptors.pop())),
    }
}

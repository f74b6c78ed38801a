//! Talks to a switch.

use std::{
    fs::File,
    io::{self, BufReader},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::net::{
    self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
    sockopt::{self, Timeout},
};

use crate::{Attach, Line, Network, Order, Reply, Request, Status, send_to};

const PATIENCE: Duration = Duration::from_secs(30);

/// Why a switch did not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// None is running.
    #[error(
        "no switch is listening at {0:?}; start one with `sudo pinnace switch --uplink xdp:IFACE`"
    )]
    Absent(PathBuf),
    /// Its socket is not for this user.
    #[error(
        "this user may not use the switch at {0:?}; start it with --allow-group and one of this user's groups"
    )]
    Denied(PathBuf),
    /// It said this.
    #[error("the switch refused: {0}")]
    Refused(String),
    /// It has put the endpoint out, and said this.
    #[error("the switch has put this endpoint out: {0}")]
    Evicted(String),
    /// Anything else.
    #[error("cannot talk to the switch: {0}")]
    Io(#[from] io::Error),
}

/// An endpoint's place at a switch, which it keeps until this is dropped. It becomes
/// readable when the switch has ended or has put it out.
#[derive(Debug)]
pub struct Connection {
    line: Line,
    /// What the switch rings, to be waited on edge-triggered.
    pub doorbell: OwnedFd,
    /// The uplink's network.
    pub network: Network,
}

impl Connection {
    /// Joins, with a ring that may have been used before, and the `bell` that wakes the switch.
    pub fn attach(
        socket: &Path,
        attach: &Attach,
        ring: BorrowedFd<'_>,
        bell: BorrowedFd<'_>,
    ) -> Result<Self, Error> {
        let line = request(socket, &Request::Attach(attach.clone()), &[ring, bell])?;
        match answer(&line)? {
            (Reply::Welcome(network), Some(doorbell)) => Ok(Self { line, doorbell, network }),
            _ => Err(io::Error::from(io::ErrorKind::InvalidData).into()),
        }
    }

    /// Gives an order, and waits until it is done.
    pub fn order(&self, order: &Order) -> Result<(), Error> {
        self.line.send(order, &[])?;
        answer(&self.line).map(drop)
    }

    /// Fails if the endpoint no longer has its place.
    pub fn check(&self) -> Result<(), Error> {
        match self.line.receive() {
            Ok((Reply::Evicted(why), _)) => Err(Error::Evicted(why)),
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
    let (_, file) = answer(&request(socket, &Request::Status, &[])?)?;
    let file = File::from(file.ok_or(io::Error::from(io::ErrorKind::InvalidData))?);
    Ok(serde_json::from_reader(BufReader::new(file)).map_err(io::Error::from)?)
}

fn request(path: &Path, request: &Request, descriptors: &[BorrowedFd<'_>]) -> Result<Line, Error> {
    let send = || {
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(PATIENCE))?;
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

fn answer(line: &Line) -> Result<(Reply, Option<OwnedFd>), Error> {
    match line.wait(PATIENCE)? {
        (Reply::Refused(why), _) => Err(Error::Refused(why)),
        (Reply::Evicted(why), _) => Err(Error::Evicted(why)),
        (reply, mut descriptors) => Ok((reply, descriptors.pop())),
    }
}

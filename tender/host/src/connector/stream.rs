//! One socket that the connector holds for the guest.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    time::Duration,
};

use pinnace_abi::connector::{FromConnector, Grant, RECEIVE_WINDOW, SEND_WINDOW};
use pinnace_linux::Waiter;
use rustix::{
    io::Errno,
    net::{
        self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketFlags,
        SocketType, sockopt,
    },
};

/// The result of giving a stream its turn.
pub enum Progress {
    /// The guest must get this message, with so many bytes of the buffer.
    Send(FromConnector, usize),
    /// There is nothing to do before the socket's or the guest's next event.
    Wait,
}

pub struct Stream {
    socket: Result<OwnedFd, Errno>,
    state: State,
    /// The addresses to try if this one cannot be reached, the next one last.
    fallbacks: Vec<SocketAddr>,
    /// What the guest has sent and the socket has not taken.
    unsent: Vec<u8>,
    /// How many bytes have been written since the guest's window was last opened.
    written: usize,
    /// How many more bytes the guest takes.
    pub window: usize,
    /// What the guest has asked to follow its data.
    after_data: Option<Ending>,
    pub may_be_readable: bool,
    pub is_queued: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// With the index of a grant whose name is being resolved, and its port.
    Resolving(u16, u16),
    Connecting,
    Open,
    /// The guest has been told that the peer has ended its data.
    Ended,
    /// The guest has been told of a failure.
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Shutdown,
    Close,
}

/// Begins to connect, and has `waiter` report the socket's events with `token`.
fn open(grant: Grant<'_>, waiter: &Waiter, token: u64) -> Result<OwnedFd, Errno> {
    let family = match grant {
        Grant::Tcp(SocketAddr::V4(_)) => AddressFamily::INET,
        Grant::Tcp(SocketAddr::V6(_)) => AddressFamily::INET6,
        Grant::Unix(_) => AddressFamily::UNIX,
        Grant::Name(..) => return Err(Errno::AGAIN),
    };
    let socket = net::socket_with(
        family,
        SocketType::STREAM,
        SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
        None,
    )?;
    let connected = match grant {
        Grant::Tcp(address) => {
            sockopt::set_tcp_nodelay(&socket, true).and_then(|()| net::connect(&socket, &address))
        }
        Grant::Unix(path) => net::connect(&socket, &SocketAddrUnix::new(path)?),
        Grant::Name(..) => Err(Errno::AGAIN),
    };
    connected.or_else(|error| if error == Errno::INPROGRESS { Ok(()) } else { Err(error) })?;
    waiter.watch_both_ways(&socket, token).map_err(|_| Errno::NFILE)?;
    Ok(socket)
}

impl Stream {
    pub fn connect(index: u16, grant: Grant<'_>, waiter: &Waiter, token: u64) -> Self {
        // An application that listens on `localhost` may have only the IPv6 address.
        let fallback = match grant {
            Grant::Tcp(address) if address.ip() == Ipv4Addr::LOCALHOST => {
                Some((Ipv6Addr::LOCALHOST, address.port()).into())
            }
            _ => None,
        };
        Self {
            socket: open(grant, waiter, token),
            state: match grant {
                Grant::Name(_, port) => State::Resolving(index, port),
                _ => State::Connecting,
            },
            fallbacks: Vec::from_iter(fallback),
            unsent: Vec::new(),
            written: 0,
            window: RECEIVE_WINDOW as usize,
            after_data: None,
            may_be_readable: false,
            is_queued: false,
        }
    }

    /// Begins to connect if this stream has waited for the addresses of this grant, and says whether it has.
    pub fn resolved(
        &mut self,
        grant: u16,
        addresses: &[IpAddr],
        waiter: &Waiter,
        token: u64,
    ) -> bool {
        let State::Resolving(index, port) = self.state else { return false };
        if index == grant {
            self.fallbacks = addresses.iter().rev().map(|&it| (it, port).into()).collect();
            let first = self.fallbacks.pop().ok_or(Errno::NOENT);
            self.socket = first.and_then(|it| open(Grant::Tcp(it), waiter, token));
            (self.state, self.may_be_readable) = (State::Connecting, false);
        }
        index == grant
    }

    /// How much of its window the guest has used.
    pub fn unconfirmed_len(&self) -> usize {
        self.unsent.len() + self.written
    }

    pub fn is_closing(&self) -> bool {
        self.after_data == Some(Ending::Close)
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let len = if self.unsent.is_empty() { self.try_write(bytes) } else { 0 };
        self.unsent.extend_from_slice(&bytes[len..]);
    }

    /// Returns how many bytes are done with. After an error they are discarded, and the guest learns
    /// of it when it has read what the peer sent first, which may be the reason.
    fn try_write(&mut self, bytes: &[u8]) -> usize {
        let sent = self
            .socket
            .as_ref()
            .map_err(|&error| error)
            .and_then(|it| net::send(it, bytes, SendFlags::NOSIGNAL));
        let len = sent.unwrap_or_else(|error| if error == Errno::AGAIN { 0 } else { bytes.len() });
        self.written += len;
        if sent.is_err_and(|error| error != Errno::AGAIN) && self.state == State::Ended {
            self.socket = Err(Errno::PIPE);
        }
        len
    }

    pub fn shut_down(&mut self) {
        self.after_data = Some(Ending::Shutdown);
    }

    pub fn close(&mut self, resets: bool) {
        self.after_data = Some(Ending::Close);
        if resets {
            self.reset_on_drop();
            self.unsent.clear();
        }
    }

    pub fn reset_on_drop(&self) {
        // Failing here turns the reset into an ordinary close.
        let _ = self.socket.as_ref().map(|it| sockopt::set_socket_linger(it, Some(Duration::ZERO)));
    }

    /// Does what the socket allows, until there is something to tell the guest.
    pub fn advance(&mut self, buffer: &mut [u8], waiter: &Waiter, token: u64) -> Progress {
        if !self.unsent.is_empty() {
            let unsent = std::mem::take(&mut self.unsent);
            self.unsent = unsent[self.try_write(&unsent)..].to_vec();
        }
        match (self.after_data.filter(|_| self.unsent.is_empty()), &self.socket) {
            (Some(Ending::Close), _) => return Progress::Send(FromConnector::Closed, 0),
            (Some(Ending::Shutdown), Ok(socket)) => {
                // If the connection has failed, the next read says so.
                let _ = net::shutdown(socket, Shutdown::Write);
                self.after_data = None;
            }
            _ => {}
        }
        let outcome = match self.state {
            State::Connecting => self.finish_connecting(waiter, token),
            State::Resolving(..) | State::Failed => Ok(Progress::Wait),
            _ if self.written >= SEND_WINDOW as usize / 2 => {
                let more = u32::try_from(std::mem::take(&mut self.written)).unwrap_or(SEND_WINDOW);
                Ok(Progress::Send(FromConnector::Window(more), 0))
            }
            _ => self.read(buffer),
        };
        outcome.unwrap_or_else(|error| {
            (self.state, self.socket) = (State::Failed, Err(error));
            Progress::Send(
                FromConnector::Failed(u16::try_from(error.raw_os_error()).unwrap_or(0)),
                0,
            )
        })
    }

    fn finish_connecting(&mut self, waiter: &Waiter, token: u64) -> Result<Progress, Errno> {
        let outcome = match &self.socket {
            // A socket has its first event when the connection is made or has failed.
            Ok(_) if !self.may_be_readable => return Ok(Progress::Wait),
            Ok(socket) => sockopt::socket_error(socket).flatten(),
            Err(error) => Err(*error),
        };
        while outcome.is_err()
            && let Some(address) = self.fallbacks.pop()
        {
            if let Ok(socket) = open(Grant::Tcp(address), waiter, token) {
                (self.socket, self.may_be_readable) = (Ok(socket), false);
                return Ok(Progress::Wait);
            }
        }
        outcome?;
        self.state = State::Open;
        Ok(Progress::Send(FromConnector::Connected, 0))
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<Progress, Errno> {
        let (socket, len) =
            (self.socket.as_ref().map_err(|&error| error)?, self.window.min(buffer.len()));
        if !self.may_be_readable || len == 0 || self.state == State::Ended {
            return Ok(Progress::Wait);
        }
        match net::recv(socket, &mut buffer[..len], RecvFlags::empty()) {
            Err(Errno::AGAIN) => {
                self.may_be_readable = false;
                Ok(Progress::Wait)
            }
            Ok((0, _)) => {
                self.state = State::Ended;
                Ok(Progress::Send(FromConnector::End, 0))
            }
            read => {
                let (len, _) = read?;
                self.window -= len;
                Ok(Progress::Send(FromConnector::Data, len))
            }
        }
    }
}

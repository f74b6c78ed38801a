//! Helper processes, and the messages between them and the supervisor.
//!
//! Every child of the supervisor apart from the guest is a helper. Each is forked by
//! [`Helper::start`], confines itself, and runs until it receives [`ToHelper::Finish`].
//!
//! A helper that must outlive a guest is the manager's child instead. A supervisor
//! [joins](Helper::join) it with a socket of its own, and then treats it like any other.

use std::{
    error,
    io::{self, Write},
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use pinnace_abi::{MessagePart, decode};
use pinnace_linux::{MessageSocket, Wait, Waiter};
use pinnace_sandbox::{Child, ExitStatus, Policy};
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{error::Error, policy};

/// The length of the longest message on a [`HelperSocket`].
pub const MAX_HELPER_MESSAGE: usize = 2048;

/// The result of a helper's main function. An error is sent to the supervisor as text.
pub type HelperResult = Result<(), Box<dyn error::Error>>;

/// A message from the supervisor to a helper.
#[derive(Serialize, Deserialize)]
pub enum ToHelper<'a> {
    /// The guest listens, so give it new clients.
    Accept,
    /// Take no new clients.
    Drain,
    /// Send every counter.
    Report,
    /// The guest has exited: deliver what it left, and exit.
    Finish,
    /// The guest has gained this address.
    Address(IpAddr),
    /// Read the keys again.
    Reload,
    /// A part of the guest's answer to [`FromHelper::Scrape`].
    Metrics(#[serde(borrow)] MessagePart<'a>),
    /// The host has lost this many lines of the console in all, which the guest does not count.
    UncountedLines(u64),
    /// A part of the guest's request for its store.
    State(#[serde(borrow)] MessagePart<'a>),
    /// The guest wants connections to this port to begin with a PROXY header.
    WantsProxyHeaders(u16),
    /// The guest listens on this port, and has said what it wants there.
    Listening(u16),
}

/// A message from a helper to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum FromHelper<'a> {
    /// A network helper has carried out [`ToHelper::Accept`].
    Accepting,
    /// One counter, in answer to [`ToHelper::Report`].
    Counter(&'a str, u64),
    /// The helper is about to exit with this error.
    Failed(&'a str),
    /// The guest has rejoined the switch (true), or has lost it (false).
    Switch(bool),
    /// The switch refuses to take the guest back, for this reason.
    Refused(&'a str),
    /// A warning for the operator.
    Warning(&'a str),
    /// The key reader has read keys that the guest can start with.
    Checked,
    /// The keys that follow lack none that was asked for.
    HasAllKeys,
    /// The key reader has no new keys, for this reason.
    NotReloaded(&'a str),
    /// A part of the keys for the guest.
    Secrets(#[serde(borrow)] MessagePart<'a>),
    /// A part of the store's reply to the guest.
    State(#[serde(borrow)] MessagePart<'a>),
    /// A client wants the guest's metrics.
    Scrape,
}

/// One end of the socket between the supervisor and a helper. While the guest runs, the supervisor
/// never blocks on it.
pub struct HelperSocket(MessageSocket);

impl HelperSocket {
    /// Both ends of a new socket.
    pub fn pair() -> io::Result<(Self, Self)> {
        MessageSocket::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    /// Whether the other end has closed, and all its messages have been received.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Another descriptor for the same end.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.as_fd().try_clone_to_owned().map(Self::from)
    }

    /// Sends a message with descriptors, and waits for room if there is none.
    pub fn send_descriptors(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let buffer = &mut [0; MAX_HELPER_MESSAGE];
        let bytes = postcard::to_slice(message, buffer).map_err(io::Error::other)?;
        pinnace_linux::send_to(self, None, bytes, descriptors, SendFlags::empty())
    }

    /// Receives the next message with its descriptors, or returns `None` if there is none yet.
    pub fn receive_descriptors<T: DeserializeOwned>(&self) -> Option<(T, Vec<OwnedFd>)> {
        let received = pinnace_linux::receive_from(self, MAX_HELPER_MESSAGE).ok()?;
        Some((decode(&received.bytes)?, received.descriptors))
    }

    /// The longest prefix of `text` that fits in a message.
    pub fn truncate(text: &str) -> &str {
        &text[..text.floor_char_boundary(MAX_HELPER_MESSAGE - 8)]
    }

    /// Sends a message without blocking. It is dropped if the other end is full or has closed.
    pub fn send(&self, message: &impl Serialize) {
        self.send_with(message, Wait::No);
    }

    /// Sends a message, and waits for room if there is none.
    pub fn send_blocking(&self, message: &impl Serialize) {
        self.send_with(message, Wait::Yes);
    }

    fn send_with(&self, message: &impl Serialize, wait: Wait) {
        if let Ok(bytes) = postcard::to_slice(message, &mut [0; MAX_HELPER_MESSAGE]) {
            let _ = self.0.send(bytes, wait);
        }
    }

    /// Receives the next message, or returns `None` if there is none yet.
    pub fn receive<'a, T: Deserialize<'a>>(
        &self,
        buffer: &'a mut [u8; MAX_HELPER_MESSAGE],
    ) -> Option<T> {
        decode(self.0.receive(buffer, Wait::No).ok()?)
    }

    /// Waits for the next message. Returns `None` if the other end has closed.
    pub fn receive_blocking<'a, T: Deserialize<'a>>(
        &self,
        buffer: &'a mut [u8; MAX_HELPER_MESSAGE],
    ) -> Option<T> {
        decode(self.0.receive(buffer, Wait::Yes).ok()?)
    }

    /// Names this process as a network helper, drops its privileges, closes all but `kept`, and
    /// makes a message on this socket interrupt `waiter`. Returns the policy that all such helpers
    /// need, to which the caller adds its own before it confines itself.
    pub fn enter_sandbox<'a>(
        &'a self,
        waiter: &'a Waiter,
        kept: &[BorrowedFd<'_>],
    ) -> io::Result<Policy<'a>> {
        // Operators' scripts find the process by this name.
        rustix::thread::set_name(c"pinnace-carrier")?;
        pinnace_sandbox::privileges::drop_all()?;
        waiter.interrupt_on(self)?;
        let own = [rustix::stdio::stderr(), waiter.as_fd(), self.as_fd()];
        pinnace_sandbox::close_all_except(&[kept, &own].concat())?;
        Ok([pinnace_sandbox::base_policy(waiter.as_fd()), policy::helper_socket(self.as_fd())]
            .concat())
    }
}

impl From<OwnedFd> for HelperSocket {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl AsFd for HelperSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The job of a helper.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Network,
    Connector,
    Resolver,
    Keys,
    State,
    Metrics,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Network => "network helper",
            Self::Connector => "connector",
            Self::Resolver => "resolver",
            Self::State => "state helper",
            Self::Keys => "key reader",
            Self::Metrics => "metrics exporter",
        }
    }

    /// Whether a helper with this role is sent `message`. Nothing that comes from the guest is sent
    /// to the key reader.
    pub fn accepts(self, message: &ToHelper<'_>) -> bool {
        match message {
            ToHelper::Finish => true,
            ToHelper::State(_) => self == Self::State,
            ToHelper::Reload => self == Self::Keys,
            ToHelper::Metrics(_) | ToHelper::UncountedLines(_) => self == Self::Metrics,
            ToHelper::Report => matches!(self, Self::Network | Self::Connector),
            ToHelper::Accept | ToHelper::Drain => matches!(self, Self::Network | Self::Metrics),
            ToHelper::Address(_) | ToHelper::WantsProxyHeaders(_) | ToHelper::Listening(_) => {
                self == Self::Network
            }
        }
    }
}

/// A handle on a helper. Dropping it kills the process, if that is a child.
pub struct Helper {
    pub socket: HelperSocket,
    /// `None` for a helper that has been joined.
    pub child: Option<Child>,
    pub role: Role,
    /// Whether other guests take over the guest's ports when it drains.
    pub shares_ports: bool,
}

impl Helper {
    /// Forks a helper that runs `main`. Its role is [`Role::Network`] unless the caller changes
    /// that.
    pub fn start(main: impl FnOnce(&HelperSocket) -> HelperResult) -> io::Result<Self> {
        let (ours, theirs) = HelperSocket::pair()?;
        let child = Child::fork(|| match main(&theirs) {
            Ok(()) => 0,
            Err(error) => {
                theirs.send(&FromHelper::Failed(HelperSocket::truncate(&error.to_string())));
                1
            }
        })?;
        Ok(Self { child: Some(child), socket: ours, role: Role::Network, shares_ports: false })
    }

    /// Forks a helper of the manager's. It prints its own error, since the manager reads nothing from it.
    pub fn start_shared(main: impl FnOnce(&HelperSocket) -> HelperResult) -> io::Result<Self> {
        Self::start(|manager| {
            main(manager).inspect_err(|error| drop(writeln!(io::stderr(), "error: {error}")))
        })
    }

    /// Joins the manager's helper that listens on `shared`. It gets `message`, with a new socket and
    /// then `descriptors`.
    pub fn join(
        shared: HelperSocket,
        role: Role,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<Self> {
        let (ours, theirs) = HelperSocket::pair()?;
        shared.send_descriptors(message, &[&[theirs.as_fd()], descriptors].concat())?;
        Ok(Self { child: None, socket: ours, role, shares_ports: false })
    }

    /// How the helper has ended, if it has. One that was joined ends by closing its socket.
    pub fn try_wait(&self) -> io::Result<Option<ExitStatus>> {
        match &self.child {
            Some(child) => child.try_wait(),
            None => Ok(self.socket.is_closed().then_some(ExitStatus::Exited(0))),
        }
    }

    /// The error for a helper that has ended too soon.
    pub fn failure(&self, status: ExitStatus) -> Error {
        let how = match status {
            _ if self.child.is_none() => "has ended".into(),
            ExitStatus::Exited(status) => format!("exited with status {status}"),
            ExitStatus::Killed(signal) => format!("was killed by signal {signal}"),
        };
        Error::Helper(format!("the {} {how}", self.role.name()))
    }
}

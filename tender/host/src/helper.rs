//! The process that moves a guest's frames, and the supervisor's line to it. The agent,
//! the reader of keys and the exporter of metrics are started and ended in the same way.

use std::{
    error, io,
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd},
};

use pinnace_abi::{MessagePart, decode};
use pinnace_linux::{MessageSocket, Wait, Waiter};
use pinnace_sandbox::{Child, Policy};
use serde::{Deserialize, Serialize};

use crate::policy;

/// The longest message on a [`HelperSocket`].
pub const MAX_HELPER_MESSAGE: usize = 2048;

/// How a carrier's life ends. Its errors only ever become a message to the supervisor.
pub type HelperResult = Result<(), Box<dyn error::Error>>;

#[derive(Serialize, Deserialize)]
pub enum ToHelper<'a> {
    /// Take no new clients.
    Drain,
    /// Send every counter.
    Report,
    /// The guest has exited: deliver what it left, and exit.
    Finish,
    /// The guest has this address now.
    Address(IpAddr),
    /// Read the keys again.
    Reload,
    /// What the guest answers to [`FromHelper::Scrape`].
    Metrics(#[serde(borrow)] MessagePart<'a>),
}

#[derive(Serialize, Deserialize)]
pub enum FromHelper<'a> {
    Counter(&'a str, u64),
    Failed(&'a str),
    /// Whether the guest has its place at the switch.
    Switch(bool),
    /// Why it does not get that back.
    Refused(&'a str),
    Warning(&'a str),
    /// The keys are good enough to start with.
    Checked,
    Secrets(#[serde(borrow)] MessagePart<'a>),
    /// A client wants the guest's metrics.
    Scrape,
}

/// One end of a socket pair. While the guest runs, the supervisor never waits for the other.
pub struct HelperSocket(MessageSocket);

impl HelperSocket {
    /// As much of `text` as a message holds.
    pub fn truncate(text: &str) -> &str {
        &text[..text.floor_char_boundary(MAX_HELPER_MESSAGE - 8)]
    }

    /// A message that cannot be sent has nobody left to read it.
    pub fn send(&self, message: &impl Serialize) {
        self.send_with(message, Wait::No);
    }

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

    /// Makes this process a carrier that has only `kept`, and hears orders through `waiter`.
    /// Returns what any carrier may do.
    pub fn enter_sandbox<'a>(
        &'a self,
        waiter: &'a Waiter,
        kept: &[BorrowedFd<'_>],
    ) -> io::Result<Policy<'a>> {
        rustix::thread::set_name(c"pinnace-network")?;
        pinnace_sandbox::privileges::drop_all()?;
        waiter.interrupt_on(self)?;
        let own = [rustix::stdio::stderr(), waiter.as_fd(), self.as_fd()];
        pinnace_sandbox::close_all_except(&[kept, &own].concat())?;
        Ok([pinnace_sandbox::base_policy(waiter.as_fd()), policy::helper_socket(self.as_fd())]
            .concat())
    }
}

impl AsFd for HelperSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Network,
    Keys,
    Metrics,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Network => "network helper",
            Self::Keys => "key reader",
            Self::Metrics => "metrics exporter",
        }
    }

    /// Each hears only what is its business, so nothing of the guest's reaches the keys.
    pub fn takes(self, order: &ToHelper<'_>) -> bool {
        match order {
            ToHelper::Finish => true,
            ToHelper::Reload => self == Self::Keys,
            ToHelper::Metrics(_) => self == Self::Metrics,
            ToHelper::Drain | ToHelper::Report | ToHelper::Address(_) => self == Self::Network,
        }
    }
}

pub struct Helper {
    pub child: Child,
    pub line: HelperSocket,
    pub role: Role,
    /// Whether others take over the guest's ports when it drains.
    pub shares_ports: bool,
}

impl Helper {
    pub fn start(life: impl FnOnce(&HelperSocket) -> HelperResult) -> io::Result<Self> {
        let (ours, theirs) = MessageSocket::pair()?;
        let theirs = HelperSocket(theirs);
        let child = Child::fork(|| match life(&theirs) {
            Ok(()) => 0,
            Err(error) => {
                theirs.send(&FromHelper::Failed(HelperSocket::truncate(&error.to_string())));
                1
            }
        })?;
        Ok(Self { child, line: HelperSocket(ours), role: Role::Network, shares_ports: false })
    }
}

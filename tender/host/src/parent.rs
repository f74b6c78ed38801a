//! How a supervisor gets its orders, and reports back.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use pinnace_abi::TicketKey;
use pinnace_sandbox::{Notifier, Policy, Signals};
use serde::{Deserialize, Serialize};

use crate::{
    helper::{HelperSocket, MAX_HELPER_MESSAGE},
    policy,
};

/// An order to a supervisor.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// Drain the guest, because of this signal.
    Stop(i32),
    /// Drain a guest that has been replaced. It serves for the time of `handover`, and then has `grace`.
    Retire { handover: Duration, grace: Duration },
    /// Cut the guest's connections now.
    Abort,
    /// Read the keys again.
    ReloadKeys,
    /// Print every counter.
    Report,
    /// Pass this key to the guest.
    TicketKey(TicketKey),
}

/// All that a supervisor can tell the manager. Each is one byte, which the manager only compares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    /// The set-up has succeeded, and the guest's process runs.
    Started,
    /// The guest gets new clients.
    Ready,
    /// The guest has taken new keys.
    KeysTaken,
    /// The guest keeps the keys that it had.
    KeysKept,
    /// The guest is given every key that was asked for.
    HasAllKeys,
}

impl Notice {
    /// The next notice on a supervisor's socket.
    pub fn receive(socket: &HelperSocket) -> Option<Self> {
        let byte = socket.receive::<u8>(&mut [0; MAX_HELPER_MESSAGE])?;
        let all = [Self::Started, Self::Ready, Self::KeysTaken, Self::KeysKept, Self::HasAllKeys];
        all.into_iter().find(|&it| it as u8 == byte)
    }
}

/// Where a supervisor's orders come from.
pub enum Parent {
    /// The manager. The supervisor then ignores signals, which Ctrl-C sends to both.
    Manager(HelperSocket),
    /// There is no manager, as for a command that stands in for one of Solo5's tenders.
    Signals { signals: Signals, notifier: Option<Notifier>, is_stopping: bool },
}

impl Parent {
    /// Takes over the signals.
    pub fn signals() -> std::io::Result<Self> {
        Ok(Self::Signals {
            signals: Signals::take()?,
            notifier: Notifier::connect(),
            is_stopping: false,
        })
    }

    pub fn policy(&self) -> Policy<'_> {
        match self {
            Self::Manager(socket) => policy::helper_socket(socket.as_fd()),
            Self::Signals { signals, notifier, .. } => {
                let notify = notifier.iter().flat_map(|it| policy::doorbell(it.as_fd()));
                notify.chain(policy::signals(signals.as_fd())).collect()
            }
        }
    }

    pub fn next_order(&mut self) -> Option<Order> {
        match self {
            // The kernel does not kill the children of a manager that lacks the right to signal them.
            Self::Manager(socket) => socket
                .receive(&mut [0; MAX_HELPER_MESSAGE])
                .or_else(|| socket.is_closed().then_some(Order::Abort)),
            Self::Signals { signals, is_stopping, .. } => Some(match signals.next()? {
                libc::SIGHUP => Order::ReloadKeys,
                libc::SIGUSR1 => Order::Report,
                _ if std::mem::replace(is_stopping, true) => Order::Abort,
                signal => Order::Stop(signal),
            }),
        }
    }

    pub fn notify(&mut self, notice: Notice) {
        match self {
            Self::Manager(socket) => socket.send(&(notice as u8)),
            Self::Signals { notifier, .. } => {
                notifier.take_if(|_| notice == Notice::Ready).into_iter().for_each(Notifier::ready)
            }
        }
    }
}

impl AsFd for Parent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Manager(socket) => socket.as_fd(),
            Self::Signals { signals, .. } => signals.as_fd(),
        }
    }
}

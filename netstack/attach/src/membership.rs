//! Keeps an endpoint attached across restarts of the switch.

use std::{mem, os::fd::BorrowedFd, path::PathBuf, time::Duration};

use crate::{
    client::{Connection, Error},
    protocol::{Attach, Network, Order},
};

/// The pause between two attempts to rejoin.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A [`Connection`], with all that is needed to make it again after the switch has restarted.
///
/// Call [`poll`](Self::poll) when the connection becomes readable, and when
/// [`timeout`](Self::timeout) has passed. Both work under the seccomp policy for a client of the
/// switch: they open no file, start no thread, and duplicate no descriptor.
#[derive(Debug)]
pub struct Membership {
    socket: PathBuf,
    /// The request for the next switch. Claims and releases keep its rules up to date, and the
    /// caller adds any address that it leases.
    pub request: Attach,
    connection: Connection,
    /// The network from which the endpoint has taken its addresses, unless it has its own.
    first_network: Network,
    state: State,
    /// Whether the endpoint has left its group. Rejoining would give it new clients again.
    has_left: bool,
}

#[derive(Debug)]
enum State {
    Attached,
    /// The connection has ended, and no attempt to rejoin has been made yet.
    Lost,
    /// An attempt has failed. `refusal` is the last one that was reported to the caller.
    Retrying {
        refusal: Option<String>,
    },
    Evicted(String),
}

/// A change that [`Membership::poll`] reports.
#[derive(Debug)]
pub enum MembershipEvent {
    /// The switch has closed the connection.
    Lost,
    /// A new switch has refused the request, or has denied this user. The attempts continue, and
    /// the same reason is not reported twice in a row.
    Refused(Error),
    /// A new switch has accepted the request. The caller stops watching the old connection and its
    /// doorbell, and watches the new ones.
    Rejoined {
        /// The connection to the previous switch.
        old: Connection,
    },
}

impl Membership {
    /// Joins the switch at `socket`, as [`Connection::attach`] does.
    pub fn join(
        socket: PathBuf,
        request: Attach,
        ring: BorrowedFd<'_>,
        bell: BorrowedFd<'_>,
    ) -> Result<Self, Error> {
        Self::join_as(socket, request, false, ring, bell)
    }

    /// Like [`join`](Self::join). If `booting` is set, the rest of the endpoint's group gets new
    /// connections until the endpoint listens.
    pub fn join_as(
        socket: PathBuf,
        request: Attach,
        booting: bool,
        ring: BorrowedFd<'_>,
        bell: BorrowedFd<'_>,
    ) -> Result<Self, Error> {
        let connection = Connection::attach_as(&socket, &request, booting, ring, bell)?;
        let first_network = connection.network.clone();
        Ok(Self {
            socket,
            request,
            connection,
            first_network,
            state: State::Attached,
            has_left: false,
        })
    }

    /// The latest connection, which may have ended.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Gives an order, and records its effect for the next switch.
    ///
    /// A claim counts only if the switch grants it. Releasing and leaving count even if they fail,
    /// since a switch that has ended has already forgotten the endpoint.
    pub fn order(&mut self, order: &Order) -> Result<(), Error> {
        let result = self.connection.order(order);
        match order {
            Order::Claim(rule) => self.request.rules.extend(result.is_ok().then_some(rule)),
            Order::Release(rule) => self.request.rules.retain(|it| it != rule),
            Order::Leave => self.has_left = true,
        }
        result.map_err(|error| match error {
            Error::Io(_) => Error::Absent(self.socket.clone()),
            // The notice has come in place of the reply, so `poll` cannot read it again.
            Error::Evicted(reason) => {
                self.state = State::Evicted(reason.clone());
                Error::Evicted(reason)
            }
            error => error,
        })
    }

    /// How long the caller may wait before the next [`poll`](Self::poll). `None` means until the
    /// connection becomes readable.
    pub fn timeout(&self) -> Option<Duration> {
        match self.state {
            State::Evicted(_) => Some(Duration::ZERO),
            State::Lost if !self.has_left => Some(Duration::ZERO),
            State::Retrying { .. } if !self.has_left => Some(RETRY_INTERVAL),
            _ => None,
        }
    }

    /// Checks the connection, and makes one attempt to rejoin if it was already known to be lost.
    /// `ring` and `bell` are those that were given to [`join`](Self::join).
    ///
    /// The only error is [`Error::Evicted`], which is final.
    pub fn poll(
        &mut self,
        ring: BorrowedFd<'_>,
        bell: BorrowedFd<'_>,
    ) -> Result<Option<MembershipEvent>, Error> {
        let checked = self.connection.check();
        if let Err(Error::Evicted(reason)) = &checked {
            self.state = State::Evicted(reason.clone());
        }
        Ok(match &self.state {
            State::Evicted(reason) => return Err(Error::Evicted(reason.clone())),
            State::Attached if checked.is_ok() => None,
            State::Attached => {
                self.state = State::Lost;
                Some(MembershipEvent::Lost)
            }
            _ if self.has_left => None,
            _ => self.rejoin(ring, bell),
        })
    }

    fn rejoin(&mut self, ring: BorrowedFd<'_>, bell: BorrowedFd<'_>) -> Option<MembershipEvent> {
        let reported = match &mut self.state {
            State::Retrying { refusal } => refusal.take(),
            _ => None,
        };
        match Connection::attach(&self.socket, &self.request, ring, bell) {
            Ok(connection) => {
                let replaced = self.first_network.outdated_by(&connection.network);
                if let Some(reason) = replaced.filter(|_| self.request.addresses.is_none()) {
                    self.state = State::Evicted(reason);
                    return None;
                }
                self.state = State::Attached;
                let old = mem::replace(&mut self.connection, connection);
                Some(MembershipEvent::Rejoined { old })
            }
            Err(error @ (Error::Refused(_) | Error::Denied(_))) => {
                let refusal = Some(error.to_string());
                let is_new = refusal != reported;
                self.state = State::Retrying { refusal };
                is_new.then_some(MembershipEvent::Refused(error))
            }
            Err(_) => {
                self.state = State::Retrying { refusal: reported };
                None
            }
        }
    }
}

//! The client's state machine (RFC 2131, 4.4).

use alloc::vec::Vec;
use core::{net::Ipv4Addr, time::Duration};

use pinnace_dma::Mac;
use pinnace_time::Instant;

use super::{
    lease::{Lease, PARAMETERS},
    message::{self, ETHERNET, Kind, Message, code},
};
use crate::{lifetime, random_delay};

const RETRY_INTERVAL: Duration = Duration::from_secs(4);
/// Nothing is served without a lease, and a switch port may take most of a minute to forward. So
/// the interval doubles only after this many messages, and only three times.
const QUICK_TRIES: u8 = 15;
/// After this many unanswered requests for an offer, the client looks for servers again.
const MAX_REQUESTS: u8 = 4;
/// After this many unanswered discovers, the client says that no server answers.
const TRIES_BEFORE_WARNING: u8 = 3;
/// The wait after a decline, or after a server has refused its own offer, which prevents a loop.
const RESTART_DELAY: Duration = Duration::from_secs(10);
/// The shortest lease, which bounds how often a server can make the client renew.
const MIN_LEASE: Duration = Duration::from_secs(4);
/// The lease time if the server names none.
const DEFAULT_LEASE: Duration = Duration::from_secs(3600);

/// A message to send from the client's UDP port to the server's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outgoing {
    /// The source address, which is unspecified without a lease.
    pub source: Ipv4Addr,
    /// The server's address, or the broadcast address.
    pub destination: Ipv4Addr,
    /// The UDP payload.
    pub bytes: Vec<u8>,
}

/// What the client's timer asks of the caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Send a message.
    Send(Outgoing),
    /// The lease has run out.
    Expired,
    /// No server has answered for a while. The client goes on asking.
    Unanswered,
}

enum State {
    Selecting,
    /// Asking for this address.
    Requesting(Ipv4Addr),
    /// The RFC's BOUND until the client's timer first fires, then RENEWING, and then REBINDING.
    Bound {
        lease: Lease,
        rebind_at: Instant,
        expires_at: Instant,
    },
}

/// A DHCP client for one interface.
pub struct Client {
    mac: Mac,
    mtu: u16,
    state: State,
    server: Option<Ipv4Addr>,
    transaction: u32,
    /// When the transaction began. A lease counts from then.
    started_at: Instant,
    /// The messages sent in this state, or since the lease was last extended.
    tries: u8,
    /// The `secs` of the last discover, which the requests for an offer must repeat (3.1).
    discover_seconds: u16,
    /// Whether the link has come back, and no server has confirmed the lease since.
    is_confirming: bool,
    has_warned: bool,
    due: Instant,
}

impl Client {
    /// Creates a client, whose first message is due at once.
    pub fn new(mac: Mac, mtu: u16, now: Instant) -> Self {
        let (state, server, transaction, tries) = (State::Selecting, None, 0, 0);
        Self {
            mac,
            mtu,
            state,
            server,
            transaction,
            started_at: now,
            tries,
            discover_seconds: 0,
            is_confirming: false,
            has_warned: false,
            due: now,
        }
    }

    /// The current lease. It may change with any call that takes `&mut self`.
    pub fn lease(&self) -> Option<&Lease> {
        if let State::Bound { lease, .. } = &self.state { Some(lease) } else { None }
    }

    /// When [`poll`](Self::poll) is due.
    pub fn deadline(&self) -> Instant {
        self.due
    }

    /// Asks at once, since the link has come back. A lease is kept until a server refuses it.
    pub fn link_restored(&mut self, now: Instant) {
        self.is_confirming = true;
        match &mut self.state {
            State::Bound { rebind_at, .. } => (*rebind_at, self.tries, self.due) = (now, 0, now),
            _ => self.enter(State::Selecting, now),
        }
    }

    /// Gives up the lease because another node has its address. Returns the message that tells the
    /// server.
    pub fn decline(&mut self, now: Instant) -> Option<Outgoing> {
        let address = self.lease()?.net.addr();
        self.enter(State::Selecting, now + RESTART_DELAY);
        Some(self.message(Kind::Decline, Some(address), now))
    }

    /// Returns the next thing that is due. Call it until it returns `None`.
    pub fn poll(&mut self, now: Instant, random: u32) -> Option<Action> {
        match self.state {
            _ if now < self.due => return None,
            State::Bound { expires_at, .. } if expires_at <= now => {
                self.enter(State::Selecting, now);
                return Some(Action::Expired);
            }
            State::Requesting(_) if self.tries == MAX_REQUESTS => self.enter(State::Selecting, now),
            State::Selecting if self.tries == TRIES_BEFORE_WARNING && !self.has_warned => {
                self.has_warned = true;
                return Some(Action::Unanswered);
            }
            _ => {}
        }
        if self.tries == 0 && !matches!(self.state, State::Requesting(_)) {
            (self.transaction, self.started_at) = (random, now);
        }
        let interval = RETRY_INTERVAL * (1 << self.tries.saturating_sub(QUICK_TRIES).min(3));
        self.tries = self.tries.saturating_add(1);
        self.due = now
            + (interval - Duration::from_secs(1))
            + random_delay(Duration::from_secs(2), random >> 16);
        Some(Action::Send(match self.state {
            State::Selecting => {
                self.discover_seconds = self.seconds(now);
                self.message(Kind::Discover, None, now)
            }
            State::Requesting(address) => self.message(Kind::Request, Some(address), now),
            State::Bound { rebind_at, expires_at, .. } => {
                let end = if now < rebind_at { rebind_at } else { expires_at };
                // Each wait is half of what is left (4.4.5), but a new link may not forward at first.
                let is_quick = self.is_confirming && self.tries < QUICK_TRIES;
                let half = if is_quick { Duration::ZERO } else { end.since(now) / 2 };
                self.due = self.due.max(now + half).min(end);
                let server = self.server.filter(|_| now < rebind_at);
                let message = self.message(Kind::Request, None, now);
                Outgoing { destination: server.unwrap_or(Ipv4Addr::BROADCAST), ..message }
            }
        }))
    }

    /// Processes a server's message. Returns false if it answers no request of this client.
    pub fn on_message(&mut self, message: &Message<'_>, now: Instant) -> bool {
        if (message.transaction, message.client) != (self.transaction, self.mac) || self.tries == 0
        {
            return false;
        }
        let is_other_server = message.server().zip(self.server).is_some_and(|(a, b)| a != b);
        match (&self.state, message.kind, Lease::new(message, self.lease())) {
            (State::Selecting, Kind::Offer, Some(_)) => {
                self.server = message.server();
                self.enter(State::Requesting(message.your_ip), now);
            }
            (State::Selecting, ..) => return false,
            (State::Requesting(_), ..) if is_other_server => return false,
            (State::Requesting(_), Kind::Nak, _) => {
                self.enter(State::Selecting, now + RESTART_DELAY / 5)
            }
            (State::Bound { .. }, Kind::Nak, _) => self.enter(State::Selecting, now),
            (_, Kind::Ack, Some(lease)) => self.bind(lease, message, now),
            _ => return false,
        }
        true
    }

    fn bind(&mut self, lease: Lease, message: &Message<'_>, now: Instant) {
        let time = |code| message.value(code).map(u32::from_be_bytes).map(lifetime);
        let whole = time(code::LEASE_TIME).unwrap_or(DEFAULT_LEASE).max(MIN_LEASE);
        let before = |limit: Duration| move |time: &Duration| !time.is_zero() && *time < limit;
        let rebind = time(code::REBINDING_TIME).filter(before(whole)).unwrap_or(whole / 8 * 7);
        let renew =
            time(code::RENEWAL_TIME).filter(before(rebind)).unwrap_or(rebind.min(whole / 2));
        // A transaction may be long, and the server counts from the request that it has answered.
        let start = if now.since(self.started_at) < renew / 2 { self.started_at } else { now };
        self.server = message.server().or(self.server);
        (self.has_warned, self.is_confirming) = (false, false);
        let (rebind_at, expires_at) = (start + rebind, start + whole);
        self.enter(State::Bound { lease, rebind_at, expires_at }, start + renew);
    }

    fn enter(&mut self, state: State, due: Instant) {
        (self.state, self.tries, self.due) = (state, 0, due);
    }

    fn seconds(&self, now: Instant) -> u16 {
        now.since(self.started_at).as_secs().try_into().unwrap_or(u16::MAX)
    }

    /// Builds a broadcast with the fields and options of table 5. One that names an address names
    /// its server too.
    fn message(&self, kind: Kind, requested: Option<Ipv4Addr>, now: Instant) -> Outgoing {
        let source = self.lease().map_or(Ipv4Addr::UNSPECIFIED, |it| it.net.addr());
        let [requested, server] =
            [requested, requested.and(self.server)].map(|it| it.map(|it| it.octets()));
        let (Mac([a, b, c, d, e, f]), max_size) = (self.mac, self.mtu.max(576).to_be_bytes());
        let options: [(u8, &[u8]); 6] = [
            (code::KIND, &[kind as u8]),
            (code::CLIENT_ID, &[ETHERNET[0], a, b, c, d, e, f]),
            (code::REQUESTED_ADDRESS, requested.as_slice().as_flattened()),
            (code::SERVER, server.as_slice().as_flattened()),
            (code::MAX_SIZE, &max_size),
            (code::PARAMETERS, &PARAMETERS),
        ];
        let (options, seconds) = match kind {
            Kind::Decline => (&options[..4], 0),
            _ if requested.is_some() => (&options[..], self.discover_seconds),
            _ => (&options[..], self.seconds(now)),
        };
        let bytes = message::build((self.transaction, seconds), (self.mac, source), options);
        Outgoing { source, destination: Ipv4Addr::BROADCAST, bytes }
    }
}

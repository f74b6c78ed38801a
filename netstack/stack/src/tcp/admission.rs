//! Admission of new connections. When a listener or the table has too many handshakes under way, a
//! SYN gets a cookie and no slot, so a SYN flood displaces no real client.

use core::time::Duration;

use pinnace_tcp::{Error, Header, SecretKey, State, Tcb, TcbConfig, TimeWaitAction};
use pinnace_time::Instant;

use super::{
    ConnectionTable,
    connection::{Connection, Owner, SocketPair},
    output,
};
use crate::{DropReason, network::Network};

/// How many slots are searched for a connection to shed, for each new client.
const SHED_SEARCH: usize = 64;
/// How long a connection must have been idle before it may be shed. This gives a new
/// client time to send its request.
const SHED_AGE: Duration = Duration::from_secs(1);

impl ConnectionTable {
    /// Processes a segment that matches no connection. If its SYN cookie opens one, this returns
    /// that connection, which must then process the segment.
    pub(super) fn input_unmatched(
        &mut self,
        header: &Header,
        len: usize,
        pair: SocketPair,
        key: u64,
        network: &mut Network,
    ) -> Result<Option<usize>, DropReason> {
        let (now, listener) = (network.now, self.listener_for(pair.local));
        let has_cookies = listener.filter(|&it| now < self.listeners[it].cookies_until);
        if let Some(listener) = has_cookies
            && let Some(syn) = self.secret.check_cookie(pair, header, now)
            // A late duplicate of a finished connection's first request has a valid cookie too.
            && self.time_wait.input(key, &syn, 0, now).is_none_or(|it| it == TimeWaitAction::Reopen)
        {
            self.make_room(listener, network)?;
            let initial_seq = header.ack.unwrap_or(0).wrapping_sub(1);
            let config = TcbConfig { initial_seq, ..self.tcb_config(&pair, key, network) };
            let tcb = Tcb::resume(config, &syn, &mut self.pool, now);
            return Ok(Some(self.open(tcb, pair, key, Owner::Backlog(listener))));
        }
        match self.time_wait.input(key, header, len, now) {
            Some(TimeWaitAction::Reply(reply)) => output::send_control(&reply, &pair, network),
            Some(TimeWaitAction::Ignore) => {}
            Some(TimeWaitAction::Reopen) | None => {
                if let Some(listener) = listener.filter(|_| header.is_connection_request()) {
                    return self.admit(listener, header, pair, key, network).map(|()| None);
                } else if has_cookies.is_some() {
                    // The ACK with the cookie may have been lost. The client will retransmit it, so
                    // no reset is sent.
                    return Err(DropReason::BadCookie);
                } else if let Some(reset) = header.reset_reply(len) {
                    output::send_control(&reset, &pair, network);
                }
                return Err(DropReason::ClosedPort);
            }
        }
        Err(DropReason::TimeWait)
    }

    /// Answers a SYN for a listener, with a new connection or with a SYN cookie.
    fn admit(
        &mut self,
        listener: usize,
        syn: &Header,
        pair: SocketPair,
        key: u64,
        network: &mut Network,
    ) -> Result<(), DropReason> {
        let (now, count) = (network.now, self.connections.len());
        // Only a SYN is sure to be retransmitted, so the limit is enforced here, and handshakes
        // under way may overfill the queue.
        if self.listeners[listener].ready.len() >= self.listeners[listener].backlog {
            return Err(DropReason::BacklogFull);
        } else if count >= self.limit || self.room <= self.listeners[listener].margin {
            self.make_room(listener, network)?;
        }
        let (config, entry) = (self.tcb_config(&pair, key, network), &mut self.listeners[listener]);
        if entry.handshakes < entry.backlog.min(self.limit / 4)
            && count < self.limit - self.limit / 4
        {
            let id = self.open(Tcb::accept(config, syn, now), pair, key, Owner::Backlog(listener));
            self.mark_dirty(id);
            return Ok(());
        }
        entry.cookies_until = now + SecretKey::COOKIE_LIFETIME;
        self.cookies += 1;
        let config = TcbConfig { initial_seq: self.secret.cookie(pair, syn, now), ..config };
        match output::drain(
            &mut Tcb::accept(config, syn, now),
            &pair,
            &mut self.pool,
            network,
            None,
        ) {
            true => Ok(()),
            false => Err(DropReason::TransmitFull),
        }
    }

    /// Sheds a connection if the table is nearly full, and fails if no slot is free.
    fn make_room(&mut self, listener: usize, network: &mut Network) -> Result<(), DropReason> {
        // Shedding starts early, because a slot is freed only when the application closes it.
        if self.connections.len() + self.limit / 16 + 1 >= self.limit {
            self.shed(1, network);
        }
        if self.room == 0 && self.reset_finished(network) {
            self.room = 1;
        }
        let has_room =
            self.connections.len() < self.limit && self.room > self.listeners[listener].margin;
        if has_room { Ok(()) } else { Err(DropReason::ConnectionLimit) }
    }

    /// Resets up to `count` connections that have been expendable for a while, or whose peers take
    /// their data too slowly.
    pub fn shed(&mut self, count: usize, network: &mut Network) {
        let now = network.now;
        let is_idle = |it: &Connection| {
            let idle_since = it.expendable_since.max(it.tcb.last_progress());
            it.tcb.unacknowledged() == 0 && idle_since + SHED_AGE <= now
        };
        for _ in 0..count {
            if !self.reset_one(network, |it| is_idle(it) || it.tcb.is_too_slow(now)) {
                return;
            }
        }
    }

    /// Resets a connection that only waits for its peer's FIN, which is worth less than a new client.
    /// Returns false if none of those that were closed lately does.
    fn reset_finished(&mut self, network: &mut Network) -> bool {
        while let Some(id) = self.recently_closed.pop_front() {
            let connection = self.connections.get(id).filter(|it| it.owner == Owner::Orphan);
            if connection.is_some_and(|it| it.tcb.state() == State::FinWait2) {
                self.shed_connection(id, network);
                return true;
            }
        }
        false
    }

    /// Resets one connection whose peer takes its data too slowly, to free its buffers (RFC 6429).
    #[cold]
    pub(super) fn shed_slow(&mut self, network: &mut Network) {
        let now = network.now;
        self.reset_one(network, |it| it.tcb.is_too_slow(now));
    }

    /// Resets the next connection that may be shed. Returns false if the search finds none.
    fn reset_one(&mut self, network: &mut Network, may_shed: impl Fn(&Connection) -> bool) -> bool {
        for _ in 0..SHED_SEARCH {
            self.shed_cursor = (self.shed_cursor + 1) % self.connections.capacity().max(1);
            if let Some(connection) = self.connections.get(self.shed_cursor)
                && !connection.tcb.has_ended()
                && may_shed(connection)
            {
                self.shed_connection(self.shed_cursor, network);
                return true;
            }
        }
        false
    }

    /// Resets a connection to make room for others, and counts that.
    fn shed_connection(&mut self, id: usize, network: &mut Network) {
        network.count(DropReason::ConnectionShed);
        self.abort(id, Error::Reset, network.now);
    }

    /// Chooses the initial sequence number and the other parameters of a new connection.
    pub(super) fn tcb_config(&self, pair: &SocketPair, key: u64, network: &Network) -> TcbConfig {
        let (initial_seq, timestamp_offset) = self.secret.initial_numbers(pair, network.now);
        // A fast connection's sequence numbers outrun the clock, so its successor starts after
        // them.
        let initial_seq =
            self.time_wait.find(key, network.now).map_or(initial_seq, |it| it.next_initial_seq());
        TcbConfig {
            initial_seq,
            timestamp_offset,
            mtu: network.mtu(pair.remote.ip()),
            ipv6: pair.local.is_ipv6(),
        }
    }

    pub(super) fn is_in_time_wait(&self, pair: &SocketPair, now: Instant) -> bool {
        self.time_wait.find(self.key(pair), now).is_some()
    }
}

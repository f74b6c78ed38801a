//! Which new connections get a slot. When handshakes crowd a listener or the table, a SYN
//! gets a cookie and no slot, so a flood of forged ones displaces nobody.

use core::time::Duration;

use pinnace_tcp::{Error, Header, SecretKey, Tcb, TcbConfig, TimeWaitAction};
use pinnace_time::Instant;

use super::{
    ConnectionTable,
    connection::{Connection, Owner, SocketPair},
    output,
};
use crate::{DropReason, network::Network};

/// How many slots one new client searches for an idle connection to shed.
const SHED_SEARCH: usize = 64;
/// A client gets this long to send its request before it counts as idle.
const SHED_AGE: Duration = Duration::from_secs(1);

impl ConnectionTable {
    /// Takes in a segment for which there is no connection. Returns one that it must go on to.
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
            // A late copy of a finished connection's first request has a good cookie too.
            && self.time_wait.input(key, &syn, 0, now).is_none_or(|it| it == TimeWaitAction::Reopen)
        {
            self.make_room(network)?;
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
                    // It may follow a lost ACK with a cookie, and the client will send that again.
                    return Err(DropReason::BadCookie);
                } else if let Some(reset) = header.reset_reply(len) {
                    output::send_control(&reset, &pair, network);
                }
                return Err(DropReason::ClosedPort);
            }
        }
        Err(DropReason::TimeWait)
    }

    fn admit(
        &mut self,
        listener: usize,
        syn: &Header,
        pair: SocketPair,
        key: u64,
        network: &mut Network,
    ) -> Result<(), DropReason> {
        let (now, count) = (network.now, self.connections.len());
        // Only a SYN is sure to be sent again, so a handshake that has begun may overfill the queue.
        if self.listeners[listener].ready.len() >= self.listeners[listener].backlog {
            return Err(DropReason::BacklogFull);
        } else if count >= self.limit {
            self.make_room(network)?;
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
        match output::drain(&mut Tcb::accept(config, syn, now), &pair, &mut self.pool, network) {
            true => Ok(()),
            false => Err(DropReason::TransmitFull),
        }
    }

    /// Fails unless another connection fits. The client then tries again.
    fn make_room(&mut self, network: &mut Network) -> Result<(), DropReason> {
        // Shedding starts early because a slot comes free only when its program lets go.
        if self.connections.len() + self.limit / 16 + 1 >= self.limit {
            self.shed_idle(network);
        }
        if self.connections.len() < self.limit { Ok(()) } else { Err(DropReason::ConnectionLimit) }
    }

    /// Resets one connection that has been expendable for a while, if one is found.
    fn shed_idle(&mut self, network: &mut Network) {
        self.reset_one(network, |it| match it.tcb.unacknowledged() {
            0 => it.expendable_since,
            _ => Instant::NEVER,
        });
    }

    /// With the pool empty, resets one whose peer has stopped taking its bytes (RFC 6429).
    #[cold]
    pub(super) fn shed_stalled(&mut self, network: &mut Network) {
        self.reset_one(network, |it| it.tcb.stalled_since());
    }

    fn reset_one(
        &mut self,
        network: &mut Network,
        sheddable_since: impl Fn(&Connection) -> Instant,
    ) {
        for _ in 0..SHED_SEARCH {
            self.shed_cursor = (self.shed_cursor + 1) % self.connections.capacity().max(1);
            if let Some(connection) = self.connections.get(self.shed_cursor)
                && !connection.tcb.has_ended()
                && sheddable_since(connection) + SHED_AGE <= network.now
            {
                network.count(DropReason::ConnectionShed);
                return self.abort(self.shed_cursor, Error::Reset, network.now);
            }
        }
    }

    pub(super) fn tcb_config(&self, pair: &SocketPair, key: u64, network: &Network) -> TcbConfig {
        let (initial_seq, timestamp_offset) = self.secret.initial_numbers(pair, network.now);
        // A fast connection's numbers outrun the clock.
        let initial_seq =
            self.time_wait.find(key, network.now).map_or(initial_seq, |it| it.next_initial_seq());
        TcbConfig {
            initial_seq,
            timestamp_offset,
            mtu: network.egress.link.mtu,
            ipv6: pair.local.is_ipv6(),
        }
    }

    pub(super) fn is_in_time_wait(&self, pair: &SocketPair, now: Instant) -> bool {
        self.time_wait.find(self.key(pair), now).is_some()
    }
}

//! A segment arrives (RFC 9293, 3.10.7.4). One that may be forged or old gets an ACK and no
//! trust (RFC 5961, and RFC 7323, 5.3).

use pinnace_time::Instant;

use super::{Machine, State};
use crate::{
    Discard, Error, Header, Micros, Pool, later,
    send::{Ack, Fin},
    sequence::{Position, narrow, widen},
};

/// The limit is each connection's own. A shared one would tell a stranger which connections exist.
const CHALLENGE_GAP: Micros = 100_000;

impl Machine {
    /// Takes in a segment whose checksum is right.
    #[inline]
    pub fn input(
        &mut self,
        header: &Header,
        data: &[u8],
        pool: &mut Pool,
        now: Instant,
    ) -> Result<(), Discard> {
        match self.state {
            State::Closed => return Err(Discard::OutsideWindow),
            State::SynSent => return self.answered(header, pool, now),
            _ => {}
        }
        let mut at = widen(header.seq, self.receiver.expected());
        let is_their_syn =
            header.syn && self.state == State::SynReceived && at + 1 == self.receiver.expected();
        if header.rst {
            return self.reset_by_peer(at, pool, now);
        } else if is_their_syn && header.ack.is_none() {
            self.handshake.due = self.handshake.due.min(now.max(self.next_challenge));
            self.next_challenge = later(now, CHALLENGE_GAP);
            return Ok(());
        } else if is_their_syn {
            // Both sides opened at once, and their SYN-ACKs have crossed.
            at += 1;
        } else if header.syn {
            return self.challenge(Discard::Challenged, now);
        }

        let stamps = self.timestamps.zip(header.stamps);
        let is_stale = stamps.is_some_and(|(ours, theirs)| ours.is_stale(theirs, now));
        let is_bare = data.is_empty() && !header.fin;
        let mut outcome = Ok(());
        if is_stale || !self.receiver.touches(&(at..at + data.len() + usize::from(header.fin))) {
            let why = if is_stale { Discard::Stale } else { Discard::OutsideWindow };
            outcome = self.challenge(why, now);
            if !is_bare {
                // The peer sends again what it thinks is lost, and needs to know better at once.
                self.receiver.note_repeat(at..at + data.len());
                self.receiver.acks.demand(false);
            }
            // Two ends that have both gone back would otherwise ignore each other's ACKs for ever.
            if is_stale || self.is_opening() || !self.receiver.has_just_passed(at) {
                return outcome;
            }
        }

        let number = header.ack.ok_or(Discard::BadAck)?;
        if self.state == State::SynReceived {
            if number != narrow(self.sender.oldest()) {
                self.reset = Some(number);
                return Err(Discard::BadAck);
            }
            self.establish(header, now);
        }
        let ack = Ack {
            number,
            at,
            window: usize::from(header.window) << if header.syn { 0 } else { self.scale },
            blocks: &header.blocks,
            echoed: stamps.and_then(|(ours, theirs)| ours.echoed(theirs, now)),
            is_bare: is_bare && outcome.is_ok(),
        };
        match self.sender.acknowledge(&ack, pool, now) {
            Ok(has_advanced) => self.heard(has_advanced, now),
            Err(why) => return self.challenge(why, now),
        }
        if let Some((ours, theirs)) = self.timestamps.as_mut().zip(header.stamps)
            && at <= self.receiver.acks.last
        {
            (ours.recent, ours.recent_at) = (theirs.value, now);
        }

        if !is_bare && outcome.is_ok() {
            outcome = self.receiver.take(at, data, header.fin, pool, now);
        }
        if self.patience.is_orphan {
            self.discard(pool);
        }
        if self.state != State::Established || self.receiver.has_ended() {
            self.follow_fins(pool);
        }
        outcome
    }

    fn follow_fins(&mut self, pool: &mut Pool) {
        self.state =
            match (self.state, self.receiver.has_ended(), self.sender.fin == Fin::Acknowledged) {
                (State::Established, true, _) => State::CloseWait,
                (State::FinWait1, false, true) => State::FinWait2,
                (State::FinWait1, true, false) => State::Closing,
                (State::FinWait1 | State::FinWait2 | State::Closing, true, true) => State::TimeWait,
                (State::LastAck, _, true) => return self.end(None, pool),
                (state, ..) => state,
            };
    }

    fn reset_by_peer(
        &mut self,
        at: Position,
        pool: &mut Pool,
        now: Instant,
    ) -> Result<(), Discard> {
        if !self.receiver.touches(&(at..at)) || self.state == State::TimeWait {
            return Err(Discard::OutsideWindow);
        } else if at != self.receiver.expected() {
            return self.challenge(Discard::Challenged, now);
        }
        self.end(Some(if self.is_opening() { Error::Refused } else { Error::Reset }), pool);
        Ok(())
    }

    fn challenge(&mut self, why: Discard, now: Instant) -> Result<(), Discard> {
        if self.next_challenge <= now {
            self.next_challenge = later(now, CHALLENGE_GAP);
            self.receiver.acks.demand(false);
        }
        Err(why)
    }

    /// Takes in an ICMP error that says that the packet with the segment at `seq` was longer than
    /// `mtu`. False if no such segment is in flight, as when the error is forged.
    pub fn too_long(&mut self, seq: u32, mtu: u16, now: Instant) -> bool {
        self.sender.too_long(seq, mtu, now)
    }

    /// The same for one that says that the peer cannot be reached. It is believed only of our
    /// first SYN, since routes come back (RFC 5927, 5.2).
    pub fn unreachable(&mut self, seq: u32, pool: &mut Pool) -> bool {
        let is_believed = self.state == State::SynSent && seq == narrow(self.sender.oldest() - 1);
        if is_believed {
            self.end(Some(Error::Unreachable), pool);
        }
        is_believed
    }
}

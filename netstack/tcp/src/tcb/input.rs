//! Processing of an incoming segment (RFC 9293, 3.10.7.4). One that may be forged or old gets only
//! a challenge ACK (RFC 5961, and RFC 7323, 5.3).

use pinnace_time::Instant;

use super::{State, Tcb};
use crate::{
    BufferPool, DiscardReason, Error, Header,
    micros::{Micros, add_micros},
    send::{Ack, Fin},
    sequence::{Position, narrow, widen},
};

/// The least time between challenge ACKs. The limit is per connection, since a shared one would let
/// an off-path attacker learn which connections exist.
const CHALLENGE_INTERVAL: Micros = 100_000;

impl Tcb {
    /// Processes a segment whose checksum has been verified.
    #[inline]
    pub fn input(
        &mut self,
        header: &Header,
        data: &[u8],
        pool: &mut BufferPool,
        now: Instant,
    ) -> Result<(), DiscardReason> {
        match self.state {
            State::Closed => return Err(DiscardReason::OutsideWindow),
            State::SynSent => return self.input_syn_sent(header, pool, now),
            _ => {}
        }
        let mut at = widen(header.seq, self.receiver.expected());
        let is_their_syn =
            header.syn && self.state == State::SynReceived && at + 1 == self.receiver.expected();
        if header.rst {
            return self.reset_by_peer(at, pool, now);
        } else if is_their_syn && header.ack.is_none() {
            self.handshake.due = self.handshake.due.min(now.max(self.next_challenge));
            self.next_challenge = add_micros(now, CHALLENGE_INTERVAL);
            return Ok(());
        } else if is_their_syn {
            // Both sides opened at once, and their SYN-ACKs have crossed.
            at += 1;
        } else if header.syn {
            return self.challenge(DiscardReason::Challenged, now);
        }

        let timestamp = self.timestamps.zip(header.timestamp);
        let fails_paws = timestamp.is_some_and(|(ours, theirs)| ours.fails_paws(theirs, now));
        let is_pure_ack = data.is_empty() && !header.fin;
        let mut outcome = Ok(());
        if fails_paws
            || !self.receiver.overlaps_window(&(at..at + data.len() + usize::from(header.fin)))
        {
            let why = if fails_paws { DiscardReason::Stale } else { DiscardReason::OutsideWindow };
            outcome = self.challenge(why, now);
            if !is_pure_ack {
                // The peer is retransmitting data that has arrived, so it gets an ACK without the
                // rate limit.
                self.receiver.note_duplicate(at..at + data.len());
                self.receiver.acks.send_now(false);
            }
            // The ACK of a slightly old segment still counts. Otherwise two peers that are both
            // retransmitting would ignore each other's ACKs for ever.
            if fails_paws || self.is_handshaking() || !self.receiver.is_recently_received(at) {
                return outcome;
            }
        }

        let number = header.ack.ok_or(DiscardReason::BadAck)?;
        if self.state == State::SynReceived {
            if number != narrow(self.sender.snd_una()) {
                self.reset = Some(number);
                return Err(DiscardReason::BadAck);
            }
            self.establish(header, now);
        }
        let ack = Ack {
            number,
            at,
            window: usize::from(header.window) << if header.syn { 0 } else { self.scale },
            sack_blocks: &header.sack_blocks,
            echoed: timestamp.and_then(|(ours, theirs)| ours.echoed(theirs, now)),
            is_pure_ack: is_pure_ack && outcome.is_ok(),
        };
        let before = self.sender.snd_una();
        match self.sender.acknowledge(&ack, pool, now) {
            Ok(has_advanced) => self.on_ack(has_advanced, self.sender.snd_una() - before, now),
            Err(why) => return self.challenge(why, now),
        }
        if let Some((ours, theirs)) = self.timestamps.as_mut().zip(header.timestamp)
            && at <= self.receiver.acks.last
        {
            (ours.recent, ours.recent_at) = (theirs.value, now);
        }

        if !is_pure_ack && outcome.is_ok() {
            if self.receiver.unread() == 0 {
                // The time without data must not count as slow reading.
                self.receiver.autotune(self.sender.rtt.smoothed, pool, now);
            }
            outcome = self.receiver.input(at, data, header.fin, pool, now);
        }
        if self.timeouts.is_orphan {
            self.discard(pool);
        }
        if self.state != State::Established || self.receiver.has_ended() {
            self.advance_close_state(pool);
        }
        outcome
    }

    /// Moves through the closing states, according to which FINs have been received and
    /// acknowledged.
    fn advance_close_state(&mut self, pool: &mut BufferPool) {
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

    /// Processes a reset. Only one at exactly RCV.NXT closes the connection (RFC 5961, section 3).
    fn reset_by_peer(
        &mut self,
        at: Position,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Result<(), DiscardReason> {
        if !self.receiver.overlaps_window(&(at..at)) || self.state == State::TimeWait {
            return Err(DiscardReason::OutsideWindow);
        } else if at != self.receiver.expected() {
            return self.challenge(DiscardReason::Challenged, now);
        }
        self.end(Some(if self.is_handshaking() { Error::Refused } else { Error::Reset }), pool);
        Ok(())
    }

    /// Makes a challenge ACK due if the rate limit allows, and returns `why` as the error.
    fn challenge(&mut self, why: DiscardReason, now: Instant) -> Result<(), DiscardReason> {
        if self.next_challenge <= now {
            self.next_challenge = add_micros(now, CHALLENGE_INTERVAL);
            self.receiver.acks.send_now(false);
        }
        Err(why)
    }

    /// Processes an ICMP "packet too big" that quotes the segment at `seq`. Returns false if no
    /// such segment is in flight, as when the error is forged.
    pub fn on_packet_too_big(&mut self, seq: u32, mtu: u16, now: Instant) -> bool {
        self.sender.on_packet_too_big(seq, mtu, now)
    }

    /// Processes an ICMP "destination unreachable" that quotes the segment at `seq`. It ends only a
    /// connection in SYN-SENT, since routes come back (RFC 5927, 5.2). Returns whether it did.
    pub fn on_unreachable(&mut self, seq: u32, pool: &mut BufferPool) -> bool {
        let is_valid = self.state == State::SynSent && seq == narrow(self.sender.snd_una() - 1);
        if is_valid {
            self.end(Some(Error::Unreachable), pool);
        }
        is_valid
    }
}

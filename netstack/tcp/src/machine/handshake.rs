//! Opening a connection, from either side or from both (RFC 9293, 3.5, 3.10.7.2 and 3.10.7.3),
//! and agreeing on its options (RFC 2018 and 7323).

use pinnace_time::Instant;

use super::{Machine, State, patience::Timeouts};
use crate::{
    Discard, Error, Header, Offer, Options, Pool, between, later,
    receive::{Receiver, SCALE},
    send::{Ack, Fin, Sender, path::Path},
    sequence::{narrow, origin},
    timestamps::Timestamps,
};

const MAX_SCALE: u8 = 14;
const STAMPS_LEN: u16 = 12;

/// What a machine must be told at its start.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    /// The initial sequence number.
    pub sequence: u32,
    /// The offset of the timestamp clock.
    pub clock: u32,
    /// The longest IP packet that the link carries.
    pub mtu: u16,
    /// Whether those packets are IPv6.
    pub ipv6: bool,
}

#[derive(Clone, Copy)]
pub struct Handshake {
    pub offer: Offer,
    pub is_passive: bool,
    /// How many SYNs have been sent, when the last was, and when the next is due.
    syns: u8,
    sent_at: Instant,
    pub due: Instant,
}

impl Machine {
    /// Opens actively.
    pub fn connect(start: Start, now: Instant) -> Self {
        let path = Path::new(start.mtu, start.ipv6);
        let offer = Offer { mss: u16::try_from(path.mss()).ok(), scale: Some(SCALE), sack: true };
        Self {
            state: State::SynSent,
            failure: None,
            options: Options::default(),
            sender: Sender::new(origin(start.sequence) + 1, path),
            receiver: Receiver::new(origin(0), now),
            scale: 0,
            timestamps: Some(Timestamps { offset: start.clock, recent: 0, recent_at: now }),
            handshake: Handshake { offer, is_passive: false, syns: 0, sent_at: now, due: now },
            patience: Timeouts::new(now),
            reset: None,
            next_challenge: now,
        }
    }

    /// Opens in answer to `syn`. Any data in it is left for the peer to send again.
    pub fn accept(start: Start, syn: &Header, now: Instant) -> Self {
        let mut machine = Self::connect(start, now);
        (machine.state, machine.handshake.is_passive) = (State::SynReceived, true);
        machine.agree(syn, now);
        machine
    }

    /// The same for a SYN that a cookie has answered already. Its next input is the ACK.
    pub fn resume(start: Start, syn: &Header, pool: &mut Pool, now: Instant) -> Self {
        let mut machine = Self::accept(start, syn, now);
        machine.syn(pool, now);
        machine.handshake.syns = 0;
        machine
    }

    fn agree(&mut self, syn: &Header, now: Instant) {
        let Offer { mss, scale, sack } = syn.offer;
        self.receiver = Receiver::new(origin(syn.seq) + 1, now);
        (self.receiver.scale, self.scale) = scale.map_or((0, 0), |it| (SCALE, it.min(MAX_SCALE)));
        self.timestamps = self.timestamps.zip(syn.stamps).map(|(ours, theirs)| Timestamps {
            recent: theirs.value,
            recent_at: now,
            ..ours
        });
        self.sender.path.agree(mss, if self.timestamps.is_some() { STAMPS_LEN } else { 0 });
        self.sender.sack = sack;
        self.handshake.offer =
            Offer { scale: scale.and(Some(SCALE)), sack, ..self.handshake.offer };
    }

    /// Our SYN, if it is due.
    pub(super) fn syn(&mut self, pool: &Pool, now: Instant) -> Option<Header> {
        let handshake = &mut self.handshake;
        if now < handshake.due {
            return None;
        }
        handshake.due = later(now, self.sender.rtt.timeout());
        (handshake.syns, handshake.sent_at) = (handshake.syns.saturating_add(1), now);
        self.sender.rtt.back_off();
        let (seq, offer) = (narrow(self.sender.oldest() - 1), handshake.offer);
        let mut header = Header { seq, syn: true, offer, ..Header::default() };
        self.describe(&mut header, false, pool, now);
        header.ack = header.ack.filter(|_| self.state == State::SynReceived);
        Some(header)
    }

    /// Takes in a segment in SYN-SENT.
    pub(super) fn answered(
        &mut self,
        header: &Header,
        pool: &mut Pool,
        now: Instant,
    ) -> Result<(), Discard> {
        if header.ack.is_some_and(|ack| ack != narrow(self.sender.oldest())) {
            self.reset = header.ack.filter(|_| !header.rst);
            return Err(Discard::BadAck);
        }
        match (header.rst, header.syn, header.ack) {
            (true, _, Some(_)) => self.end(Some(Error::Refused), pool),
            (false, true, None) => {
                self.agree(header, now);
                (self.state, self.handshake.due) = (State::SynReceived, now);
            }
            (false, true, Some(number)) => {
                self.agree(header, now);
                self.establish(header, now);
                self.receiver.acks.demand(false);
                let (at, window) = (self.receiver.expected(), header.window.into());
                let ack =
                    Ack { number, at, window, blocks: &[None; _], echoed: None, is_bare: false };
                self.sender.acknowledge(&ack, pool, now)?;
            }
            _ => return Err(Discard::BadAck),
        }
        Ok(())
    }

    /// For the segment that acknowledges our SYN.
    pub(super) fn establish(&mut self, header: &Header, now: Instant) {
        let (Handshake { syns, sent_at, .. }, rtt) = (self.handshake, &mut self.sender.rtt);
        // With no sample after a lost SYN, the timeout starts at four seconds (RFC 6298, 5.7).
        rtt.doublings = if syns > 1 { 2 } else { 0 };
        match self.timestamps.zip(header.stamps).and_then(|(ours, theirs)| ours.echoed(theirs, now))
        {
            _ if syns == 1 => rtt.sample(between(sent_at, now), true),
            Some(echoed) => rtt.sample(between(echoed, now) + 1000, false),
            None => {}
        }
        self.sender.start(syns);
        self.state = if self.sender.fin == Fin::No { State::Established } else { State::FinWait1 };
        (self.handshake.due, self.patience) =
            (Instant::NEVER, Timeouts { progress: now, heard: now, ..self.patience });
    }
}

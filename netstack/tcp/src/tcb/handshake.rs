//! Active, passive and simultaneous opens (RFC 9293, 3.5, 3.10.7.2 and 3.10.7.3), and the
//! negotiation of options (RFC 2018 and 7323).

use pinnace_time::Instant;

use super::{State, Tcb, timeouts::Timeouts};
use crate::{
    BufferPool, DiscardReason, Error, Header, Options, SynOptions,
    micros::{add_micros, micros_between},
    receive::{Receiver, SCALE},
    send::{Ack, Fin, Sender, mss::PathMss},
    sequence::{narrow, origin},
    timestamps::Timestamps,
};

const MAX_SCALE: u8 = 14;
const TIMESTAMP_LEN: u16 = 12;

/// The parameters of a new connection.
#[derive(Clone, Copy, Debug)]
pub struct TcbConfig {
    /// The initial sequence number.
    pub initial_seq: u32,
    /// The offset of the timestamp clock.
    pub timestamp_offset: u32,
    /// The link's MTU.
    pub mtu: u16,
    /// Whether the connection runs over IPv6.
    pub ipv6: bool,
}

/// The options in our SYN, and the state of its retransmission.
#[derive(Clone, Copy)]
pub struct Handshake {
    pub syn_options: SynOptions,
    pub is_passive: bool,
    /// The number of SYNs sent. The last left at `sent_at`, and the next is `due`.
    syns: u8,
    sent_at: Instant,
    pub due: Instant,
}

impl Tcb {
    /// Starts an active open.
    pub fn connect(config: TcbConfig, now: Instant) -> Self {
        let path = PathMss::new(config.mtu, config.ipv6);
        let syn_options =
            SynOptions { mss: u16::try_from(path.mss()).ok(), scale: Some(SCALE), sack: true };
        Self {
            state: State::SynSent,
            failure: None,
            options: Options::default(),
            sender: Sender::new(origin(config.initial_seq) + 1, path),
            receiver: Receiver::new(origin(0), now),
            scale: 0,
            timestamps: Some(Timestamps {
                offset: config.timestamp_offset,
                recent: 0,
                recent_at: now,
            }),
            handshake: Handshake {
                syn_options,
                is_passive: false,
                syns: 0,
                sent_at: now,
                due: now,
            },
            timeouts: Timeouts::new(now),
            reset: None,
            next_challenge: now,
        }
    }

    /// Starts a passive open for `syn`. Any data in the SYN is left for the peer to retransmit.
    pub fn accept(config: TcbConfig, syn: &Header, now: Instant) -> Self {
        let mut tcb = Self::connect(config, now);
        (tcb.state, tcb.handshake.is_passive) = (State::SynReceived, true);
        tcb.negotiate(syn, now);
        tcb
    }

    /// Starts a passive open for a SYN that was answered with a cookie, so no SYN-ACK is sent. Pass
    /// the ACK that carried the cookie to [`input`](Self::input) next.
    pub fn resume(config: TcbConfig, syn: &Header, pool: &mut BufferPool, now: Instant) -> Self {
        let mut tcb = Self::accept(config, syn, now);
        tcb.syn(pool, now);
        tcb.handshake.syns = 0;
        tcb
    }

    /// Sends the SYN or the SYN-ACK again at once, since it never left this machine.
    pub fn repeat_handshake(&mut self, now: Instant) {
        self.handshake.due = self.handshake.due.min(now);
    }

    /// Applies the sequence number and the options of the peer's SYN.
    fn negotiate(&mut self, syn: &Header, now: Instant) {
        let SynOptions { mss, scale, sack } = syn.syn_options;
        self.receiver = Receiver::new(origin(syn.seq) + 1, now);
        (self.receiver.scale, self.scale) = scale.map_or((0, 0), |it| (SCALE, it.min(MAX_SCALE)));
        self.timestamps = self.timestamps.zip(syn.timestamp).map(|(ours, theirs)| Timestamps {
            recent: theirs.value,
            recent_at: now,
            ..ours
        });
        self.sender.path.negotiate(mss, if self.timestamps.is_some() { TIMESTAMP_LEN } else { 0 });
        self.sender.sack = sack;
        self.handshake.syn_options =
            SynOptions { scale: scale.and(Some(SCALE)), sack, ..self.handshake.syn_options };
    }

    /// The header of our SYN or SYN-ACK, if one is due.
    pub(super) fn syn(&mut self, pool: &BufferPool, now: Instant) -> Option<Header> {
        let handshake = &mut self.handshake;
        if now < handshake.due {
            return None;
        }
        handshake.due = add_micros(now, self.sender.rtt.timeout());
        (handshake.syns, handshake.sent_at) = (handshake.syns.saturating_add(1), now);
        self.sender.rtt.back_off();
        let (seq, syn_options) = (narrow(self.sender.snd_una() - 1), handshake.syn_options);
        let mut header = Header { seq, syn: true, syn_options, ..Header::default() };
        self.fill_header(&mut header, false, pool, now);
        header.ack = header.ack.filter(|_| self.state == State::SynReceived);
        Some(header)
    }

    /// Processes a segment in SYN-SENT.
    pub(super) fn input_syn_sent(
        &mut self,
        header: &Header,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Result<(), DiscardReason> {
        if header.ack.is_some_and(|ack| ack != narrow(self.sender.snd_una())) {
            self.reset = header.ack.filter(|_| !header.rst);
            return Err(DiscardReason::BadAck);
        }
        match (header.rst, header.syn, header.ack) {
            (true, _, Some(ack)) if ack == header.seq && ack != 0 => {
                self.end(Some(Error::PortTaken), pool)
            }
            (true, _, Some(_)) => self.end(Some(Error::Refused), pool),
            (false, true, None) => {
                self.negotiate(header, now);
                (self.state, self.handshake.due) = (State::SynReceived, now);
            }
            (false, true, Some(number)) => {
                self.negotiate(header, now);
                self.establish(header, now);
                self.receiver.acks.send_now(false);
                let (at, window) = (self.receiver.expected(), header.window.into());
                let ack = Ack {
                    number,
                    at,
                    window,
                    sack_blocks: &[None; _],
                    echoed: None,
                    is_pure_ack: false,
                };
                self.sender.acknowledge(&ack, pool, now)?;
            }
            _ => return Err(DiscardReason::BadAck),
        }
        Ok(())
    }

    /// Completes the handshake, given the segment that acknowledges our SYN.
    pub(super) fn establish(&mut self, header: &Header, now: Instant) {
        let (Handshake { syns, sent_at, .. }, rtt) = (self.handshake, &mut self.sender.rtt);
        // With no sample after a lost SYN, the timeout starts at four seconds (RFC 6298, 5.7).
        rtt.backoff = if syns > 1 { 2 } else { 0 };
        match self
            .timestamps
            .zip(header.timestamp)
            .and_then(|(ours, theirs)| ours.echoed(theirs, now))
        {
            _ if syns == 1 => rtt.sample(micros_between(sent_at, now), true),
            Some(echoed) => rtt.sample(micros_between(echoed, now) + 1000, false),
            None => {}
        }
        self.sender.start(syns);
        self.state = if self.sender.fin == Fin::No { State::Established } else { State::FinWait1 };
        (self.handshake.due, self.timeouts) =
            (Instant::NEVER, Timeouts { progress: now, last_heard: now, ..self.timeouts });
    }
}

//! The state of one flow, and how long it lasts.

use alloc::boxed::Box;
use core::{net::SocketAddr, time::Duration};

use pinnace_dma::Mac;
use pinnace_time::Instant;
use serde::{Deserialize, Serialize};

use crate::{
    Protocol,
    packet::{
        FiveTuple,
        transport::{ACK, FIN, PacketKind, RST, SYN},
    },
};

/// The idle timeouts. TCP's follow RFC 5382, except that a closed flow expires sooner, which is
/// safe because a later packet from the endpoint opens it again.
const UNANSWERED_TIMEOUT: Duration = Duration::from_secs(30);
const ESTABLISHED_TIMEOUT: Duration = Duration::from_secs(7440);
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(900);
const CLOSED_TIMEOUT: Duration = Duration::from_secs(5);
/// A closed flow that is translated outlasts Linux's TIME-WAIT of 60 s. The peer would ignore a SYN
/// from another stack on that port meanwhile.
const TIME_WAIT_TIMEOUT: Duration = Duration::from_secs(65);
const DATAGRAM_TIMEOUT: Duration = Duration::from_secs(180);

/// The bits of `Flow::seen`. "Sent" and "received" are from the endpoint's point of view.
const SENT: u8 = 1;
const RECEIVED: u8 = 1 << 1;
const SENT_FIN: u8 = 1 << 2;
const RECEIVED_FIN: u8 = 1 << 3;
const RESET: u8 = 1 << 4;
/// The endpoint has sent a TCP segment without SYN.
const SYNCHRONISED: u8 = 1 << 5;

/// One tracked connection, UDP exchange or ping.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    /// The 5-tuple of an outgoing packet after translation, as the peer sees it.
    pub outside: FiveTuple,
    /// The 5-tuple of an outgoing packet as the endpoint sends it, if the flow is translated.
    pub inside: Option<Box<FiveTuple>>,
    /// Whether the peer opened the flow, through a listening rule.
    pub accepted: bool,
    /// Whether the flow is of a socket that the host has bound to the uplink's own interface.
    pub is_bound: bool,
    /// The sequence number of the last TCP segment that the endpoint sent.
    pub sequence: u32,
    /// The last acknowledgement number that the peer sent.
    acknowledged: Option<u32>,
    /// The destination MAC address of the endpoint's last frame.
    pub next_hop: [u8; 6],
    seen: u8,
    #[serde(skip)]
    pub(super) hash: u64,
    #[serde(skip)]
    pub(super) expires: Instant,
}

impl Flow {
    /// A flow that counts as expired until the first call of [`observe`](Self::observe).
    pub fn new(inside: &FiveTuple, outside: &FiveTuple, accepted: bool) -> Self {
        Self {
            outside: *outside,
            inside: (inside != outside).then(|| Box::new(*inside)),
            accepted,
            is_bound: false,
            sequence: 0,
            acknowledged: None,
            next_hop: Mac::BROADCAST.0,
            // Only a peer's packet can have made a listener send.
            seen: if accepted { RECEIVED } else { 0 },
            hash: 0,
            expires: Instant::default(),
        }
    }

    /// Whether the connection has been reset, or has seen a FIN in each direction.
    pub fn is_closed(&self) -> bool {
        self.seen & RESET != 0 || self.seen & (SENT_FIN | RECEIVED_FIN) == SENT_FIN | RECEIVED_FIN
    }

    /// Whether an incoming packet may be of another connection with the same tuple. A stray SYN can
    /// open a second flow on another worker, whose handshake the real peer never completes.
    pub fn is_doubtful_for(&self, kind: PacketKind) -> bool {
        let PacketKind::Tcp { flags, acknowledged, .. } = kind else { return false };
        self.accepted
            && self.seen & (SYNCHRONISED | RESET) != SYNCHRONISED
            && flags & SYN == 0
            && acknowledged != self.sequence.wrapping_add(1)
    }

    /// The sequence number that the peer most likely expects next, if this is an open TCP
    /// connection whose peer has not been sent a FIN.
    pub fn reset_sequence(&self) -> Option<u32> {
        let is_ahead = |it: &u32| it.wrapping_sub(self.sequence).cast_signed() > 0;
        (self.seen & (SYNCHRONISED | RESET | SENT_FIN) == SYNCHRONISED)
            .then(|| self.acknowledged.filter(is_ahead).unwrap_or(self.sequence))
    }

    /// Updates the flow's state and its expiry for one packet.
    #[inline(always)]
    pub fn observe(&mut self, kind: PacketKind, outgoing: bool, now: Instant) {
        let (passed, finished) = if outgoing { (SENT, SENT_FIN) } else { (RECEIVED, RECEIVED_FIN) };
        if let PacketKind::Tcp { flags, sequence, acknowledged } = kind {
            if kind.is_syn() && self.is_closed() {
                (self.seen, self.acknowledged) = (0, None);
            }
            // A reset can be forged. If the endpoint goes on sending, it has rejected the reset.
            if outgoing {
                (self.sequence, self.seen) = (sequence, self.seen & !RESET);
            } else if flags & ACK != 0 {
                self.acknowledged = Some(acknowledged);
            }
            let has = |flag, bit| if flags & flag != 0 { bit } else { 0 };
            let synchronised = if outgoing { SYNCHRONISED ^ has(SYN, SYNCHRONISED) } else { 0 };
            self.seen |= has(FIN, finished) | has(RST, RESET) | synchronised;
        }
        self.seen |= passed;
        self.expires = now + self.timeout();
    }

    /// How long the flow may be idle in its present state.
    #[inline(always)]
    pub(super) fn timeout(&self) -> Duration {
        match (self.outside.protocol, self.seen) {
            (Protocol::ICMP, _) => UNANSWERED_TIMEOUT,
            (Protocol::TCP, seen) if self.is_closed() => {
                let may_be_in_time_wait = self.inside.is_some() && seen & RESET == 0;
                if may_be_in_time_wait { TIME_WAIT_TIMEOUT } else { CLOSED_TIMEOUT }
            }
            (Protocol::TCP, seen)
                if seen & (RECEIVED | SYNCHRONISED) != RECEIVED | SYNCHRONISED =>
            {
                UNANSWERED_TIMEOUT
            }
            (Protocol::TCP, seen) if seen & (SENT_FIN | RECEIVED_FIN) != 0 => HALF_CLOSED_TIMEOUT,
            (Protocol::TCP, _) => ESTABLISHED_TIMEOUT,
            (_, seen) if seen == SENT | RECEIVED => DATAGRAM_TIMEOUT,
            _ => UNANSWERED_TIMEOUT,
        }
    }
}

/// A flow on its way from one switch to the next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedFlow(pub(crate) Flow);

impl SavedFlow {
    /// The flow of a TCP connection that was opened from `local` before there was a switch.
    pub fn established(local: SocketAddr, remote: SocketAddr) -> Self {
        let tuple = FiveTuple {
            source: local.ip().into(),
            destination: remote.ip().into(),
            source_port: local.port(),
            destination_port: remote.port(),
            protocol: Protocol::TCP,
        };
        Self(Flow { seen: SENT | RECEIVED | SYNCHRONISED, ..Flow::new(&tuple, &tuple, false) })
    }
}

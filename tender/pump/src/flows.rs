//! Which guest has each connection, and how to reset it.
//!
//! Only a guest's own frames add a flow. A peer's frames can end one, but only with a sequence number
//! close to the right one.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use smoltcp::wire::TcpSeqNumber;

use crate::packet::{FlowKey, Macs, Reset, Segment};

const MAX_FLOWS: usize = 1 << 18;
/// The most flows that have had no answer from their peer, as in a SYN flood.
const MAX_UNANSWERED: usize = 1 << 14;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// How many sweeps an idle flow survives: one that is not open, one that the guest has closed, and
/// any other while the table is over half full.
const UNANSWERED_SWEEPS: u8 = 3;
const CLOSED_SWEEPS: u8 = 12;
const CROWDED_SWEEPS: u8 = 60;
/// How far from the expected sequence number a peer's reset is believed.
const RESET_WINDOW: u32 = 1 << 20;

/// Identifies a guest for as long as the pump runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuestId(pub(crate) u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// A TCP handshake that has not finished, or any UDP flow.
    Unanswered,
    Open,
    /// The guest has ended, and the peer has been sent a reset.
    Reset,
}

struct Flow {
    guest: GuestId,
    state: State,
    macs: Macs,
    /// The end of what the guest has sent, and how much of it the peer has acknowledged.
    sent: TcpSeqNumber,
    acknowledged: TcpSeqNumber,
    /// The peer's next sequence number.
    expected: TcpSeqNumber,
    has_guest_closed: bool,
    has_peer_closed: bool,
    idle_sweeps: u8,
}

/// What to do with a frame from the TAP.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It belongs to no flow, so it goes to the guest that takes new clients.
    New,
    Deliver(GuestId),
    Answer(Reset),
}

/// The flows of all guests, by the key of their outgoing frames.
pub struct Flows {
    table: HashMap<FlowKey, Flow>,
    /// The size from which the table takes no unanswered flow.
    unanswered_limit: usize,
    next_sweep: Instant,
}

impl Flows {
    pub fn new(now: Instant) -> Self {
        Self { table: HashMap::new(), unanswered_limit: MAX_UNANSWERED, next_sweep: now }
    }

    /// The reset that tells a guest to choose another port, if its SYN is for another guest's connection.
    pub fn conflict(&self, guest: GuestId, key: FlowKey, segment: &Segment) -> Option<Reset> {
        let flow =
            (segment.is_syn && segment.acknowledged.is_none()).then(|| self.table.get(&key))??;
        let ([peer, own], sequence) = (segment.macs, segment.end());
        let reset = Reset { key: key.reversed(), macs: [own, peer], sequence, is_conflict: true };
        (flow.guest != guest && flow.state != State::Reset).then_some(reset)
    }

    /// Records a segment that a guest sends. `now` is called only for a new flow.
    pub fn sent(
        &mut self,
        guest: GuestId,
        key: FlowKey,
        segment: &Segment,
        now: impl FnOnce() -> Instant,
    ) {
        let is_opening = segment.is_syn || !key.is_tcp;
        match self.table.get_mut(&key).filter(|flow| flow.guest == guest) {
            Some(_) if segment.is_reset => drop(self.table.remove(&key)),
            Some(flow) if !segment.is_syn => {
                (flow.macs, flow.idle_sweeps) = (segment.macs, 0);
                flow.sent = flow.sent.max(segment.end());
                flow.expected = flow.expected.max(segment.acknowledged.unwrap_or(flow.expected));
                flow.has_guest_closed |= segment.is_fin;
            }
            // A bare ACK may come from a connection that has closed.
            _ if is_opening || segment.data_len > 0 => {
                self.sweep(now());
                let limit = if is_opening { self.unanswered_limit } else { MAX_FLOWS };
                if self.table.len() < limit {
                    self.table.insert(key, Flow::new(guest, segment, is_opening));
                } else {
                    self.table.remove(&key);
                }
            }
            _ => {}
        }
    }

    /// Records a segment from the TAP, and says who gets it.
    pub fn received(&mut self, key: FlowKey, segment: &Segment) -> Verdict {
        let key = key.reversed();
        let Some(flow) = self.table.get_mut(&key) else { return Verdict::New };
        let (guest, is_closed) = (flow.guest, flow.has_guest_closed || flow.has_peer_closed);
        match (flow.state, segment.acknowledged) {
            // This is the ACK that a reset with an inexact number causes (RFC 5961).
            (State::Reset, Some(sequence)) if !segment.is_reset => {
                return Verdict::Answer(Reset {
                    key,
                    macs: flow.macs,
                    sequence,
                    is_conflict: false,
                });
            }
            (State::Reset, _) => return Verdict::New,
            // If two guests answered a SYN that is repeated, the client would reset one of them.
            (State::Unanswered, None) if segment.is_syn && segment.end() == flow.expected => {}
            (state, None) if segment.is_syn && (state != State::Open || is_closed) => {
                return Verdict::New;
            }
            _ => {}
        }
        let was_unanswered = flow.state == State::Unanswered;
        if key.is_tcp && flow.receive(segment) {
            self.table.remove(&key);
            self.unanswered_limit -= usize::from(self.unanswered_limit > MAX_UNANSWERED);
        } else if was_unanswered && flow.state == State::Open {
            self.unanswered_limit = MAX_FLOWS.min(self.unanswered_limit + 1);
        }
        Verdict::Deliver(guest)
    }

    /// Calls `send` with the resets for a guest that has ended. Returns whether a peer may answer them.
    pub fn reset(&mut self, guest: GuestId, mut send: impl FnMut(Reset)) -> bool {
        let mut is_inexact = false;
        self.table.retain(|&key, flow| {
            // A reset could make the peer discard a whole response that it has not read yet.
            let is_delivered = flow.has_guest_closed && flow.acknowledged + 1 >= flow.sent;
            if flow.guest != guest || !key.is_tcp || is_delivered {
                return flow.guest != guest;
            }
            // The peer expects one of these two numbers, or one between them.
            send(Reset { key, macs: flow.macs, sequence: flow.sent, is_conflict: false });
            if flow.acknowledged != flow.sent {
                send(Reset {
                    key,
                    macs: flow.macs,
                    sequence: flow.acknowledged,
                    is_conflict: false,
                });
                is_inexact = true;
            }
            (flow.state, flow.idle_sweeps) = (State::Reset, 0);
            true
        });
        is_inexact
    }

    /// Removes the flows that have been idle for too long, unless that has been done lately.
    fn sweep(&mut self, now: Instant) {
        if now < self.next_sweep {
            return;
        }
        let (is_crowded, mut open) = (self.table.len() > MAX_FLOWS / 2, 0);
        self.table.retain(|_, flow| {
            flow.idle_sweeps = flow.idle_sweeps.saturating_add(1);
            let is_kept = match flow.state {
                State::Unanswered | State::Reset => flow.idle_sweeps <= UNANSWERED_SWEEPS,
                State::Open if flow.has_guest_closed => flow.idle_sweeps <= CLOSED_SWEEPS,
                State::Open => !is_crowded || flow.idle_sweeps <= CROWDED_SWEEPS,
            };
            open += usize::from(is_kept && flow.state != State::Unanswered);
            is_kept
        });
        self.table.shrink_to(2 * self.table.len());
        self.unanswered_limit = MAX_FLOWS.min(open + MAX_UNANSWERED);
        self.next_sweep = now + SWEEP_INTERVAL;
    }
}

impl Flow {
    fn new(guest: GuestId, segment: &Segment, is_opening: bool) -> Self {
        Self {
            guest,
            state: if is_opening { State::Unanswered } else { State::Open },
            macs: segment.macs,
            sent: segment.end(),
            acknowledged: segment.sequence,
            expected: segment.acknowledged.unwrap_or_default(),
            has_guest_closed: segment.is_fin,
            has_peer_closed: false,
            idle_sweeps: 0,
        }
    }

    /// Records a segment of the peer's, and returns whether it ends the connection.
    fn receive(&mut self, segment: &Segment) -> bool {
        let is_valid = |number| self.acknowledged <= number && number <= self.sent;
        let acknowledged = segment.acknowledged.filter(|&it| is_valid(it));
        if segment.is_reset {
            let distance = segment.sequence.0.wrapping_sub(self.expected.0).unsigned_abs();
            return distance < RESET_WINDOW || acknowledged.is_some();
        }
        let Some(acknowledged) = acknowledged else { return false };
        if segment.sequence == self.expected || segment.is_syn && self.state == State::Unanswered {
            self.expected = segment.end();
            self.has_peer_closed |= segment.is_fin;
        }
        (self.state, self.acknowledged, self.idle_sweeps) = (State::Open, acknowledged, 0);
        self.has_guest_closed && self.has_peer_closed && acknowledged == self.sent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: GuestId = GuestId(1);

    fn key(port: u16) -> FlowKey {
        let (source, destination) = (([10, 0, 0, 2], 80).into(), ([10, 0, 0, 1], port).into());
        FlowKey { source, destination, is_tcp: true }
    }

    /// A segment with the flags that are named by their first letters.
    fn segment(flags: &str, sequence: i32, acknowledged: i32, data_len: usize) -> Segment {
        Segment {
            sequence: TcpSeqNumber(sequence),
            acknowledged: flags.contains('A').then_some(TcpSeqNumber(acknowledged)),
            data_len,
            is_syn: flags.contains('S'),
            is_fin: flags.contains('F'),
            is_reset: flags.contains('R'),
            ..Segment::default()
        }
    }

    /// A table with one open connection. The guest's next number is 101, and the peer's 501.
    fn open() -> Flows {
        let mut flows = Flows::new(Instant::now());
        assert_eq!(receive(&mut flows, segment("S", 500, 0, 0)), Verdict::New);
        send(&mut flows, segment("SA", 100, 501, 0));
        assert_eq!(receive(&mut flows, segment("S", 500, 0, 0)), Verdict::Deliver(OLD));
        assert_eq!(receive(&mut flows, segment("A", 501, 101, 0)), Verdict::Deliver(OLD));
        flows
    }

    fn send(flows: &mut Flows, segment: Segment) {
        flows.sent(OLD, key(1), &segment, Instant::now);
    }

    fn receive(flows: &mut Flows, segment: Segment) -> Verdict {
        flows.received(key(1).reversed(), &segment)
    }

    fn resets(flows: &mut Flows) -> Vec<i32> {
        let mut numbers = Vec::new();
        flows.reset(OLD, |reset| numbers.push(reset.sequence.0));
        numbers
    }

    #[test]
    fn a_connection_stays_with_its_guest_until_both_sides_have_closed() {
        let mut flows = open();
        assert_eq!(receive(&mut flows, segment("S", 9000, 0, 0)), Verdict::Deliver(OLD));
        assert_eq!(receive(&mut flows, segment("R", 1 << 30, 0, 0)), Verdict::Deliver(OLD));
        send(&mut flows, segment("FA", 101, 501, 10));
        assert_eq!(receive(&mut flows, segment("A", 501, 112, 0)), Verdict::Deliver(OLD));
        assert_eq!(receive(&mut flows, segment("FA", 501, 112, 0)), Verdict::Deliver(OLD));
        send(&mut flows, segment("A", 112, 502, 0));
        assert!(flows.table.is_empty());
    }

    #[test]
    fn a_guest_cannot_open_a_connection_that_another_has() {
        let (mut flows, syn, new) = (open(), segment("S", 7, 0, 0), GuestId(2));
        assert_eq!(flows.conflict(new, key(1), &syn).map(|it| it.sequence.0), Some(8));
        assert_eq!(
            [flows.conflict(OLD, key(1), &syn), flows.conflict(new, key(2), &syn)],
            [None; 2]
        );
        resets(&mut flows);
        assert_eq!(flows.conflict(new, key(1), &syn), None);
    }

    #[test]
    fn a_reset_from_either_side_ends_a_flow() {
        let (mut one, mut other) = (open(), open());
        send(&mut one, segment("R", 101, 0, 0));
        receive(&mut other, segment("R", 501, 0, 0));
        assert!(one.table.is_empty() && other.table.is_empty());
    }

    #[test]
    fn the_peers_of_a_guest_that_has_ended_are_reset_unless_they_have_all_of_its_data() {
        assert_eq!(resets(&mut open()), [101]);

        let mut flows = open();
        send(&mut flows, segment("FA", 101, 501, 1000));
        assert_eq!(resets(&mut flows), [1102, 101]);
        let Verdict::Answer(reset) = receive(&mut flows, segment("A", 501, 600, 0)) else {
            panic!()
        };
        assert_eq!((reset.key, reset.sequence.0), (key(1), 600));
        assert_eq!(receive(&mut flows, segment("S", 9000, 0, 0)), Verdict::New);

        let mut flows = open();
        send(&mut flows, segment("FA", 101, 501, 1000));
        receive(&mut flows, segment("A", 501, 1101, 0));
        assert_eq!(resets(&mut flows), []);
    }

    #[test]
    fn a_syn_flood_is_bounded_and_expires_and_an_idle_connection_outlasts_it() {
        let (mut flows, start) = (open(), Instant::now());
        for port in 2..=u16::MAX {
            flows.sent(OLD, key(port), &segment("SA", 0, 0, 0), || start);
        }
        assert_eq!(flows.table.len(), MAX_UNANSWERED + 1);
        (1..1000).for_each(|count| flows.sweep(start + SWEEP_INTERVAL * count));
        assert_eq!(Vec::from_iter(flows.table.keys()), [&key(1)]);
    }
}

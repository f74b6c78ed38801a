//! Seeded transfers in both directions at once, over a wire that loses, reorders, repeats,
//! corrupts and delays. The bytes arrive whole, nothing stalls, and every resource returns.

use std::{collections::BTreeMap, time::Duration};

use pinnace_stack::{ConnectionId, ListenerId};
use pinnace_time::Instant;

use crate::{
    bed::{NOOP, Node, SERVER, SeededRng, ready, seeds},
    smoltcp_peer::SmoltcpPeer,
};

/// One side of a transfer: a host with one connection.
pub trait TransferPeer {
    /// Processes incoming frames. Returns the frames to send, and the next deadline.
    fn exchange(&mut self, frames: Vec<Vec<u8>>, now: Instant) -> (Vec<Vec<u8>>, Instant);
    /// Returns how many bytes were written, or `None` before the connection is established.
    fn write(&mut self, bytes: &[u8], is_last: bool) -> Option<usize>;
    /// Appends the received bytes to `into`. Returns true at the end of the stream.
    fn read(&mut self, into: &mut Vec<u8>) -> bool;
    /// Closes the connection. Returns true once all its resources are freed.
    fn finish(&mut self) -> bool;
    /// Whether a stall, in which neither side has a deadline, is due to a known bug in this peer.
    fn has_lost_its_timer(&self) -> bool {
        false
    }
}

struct PinnacePeer {
    node: Node,
    listener: Option<ListenerId>,
    connection: Option<ConnectionId>,
    /// How far this host's clock is ahead of the simulation's.
    skew: Duration,
    nagle: bool,
    lends: bool,
}

impl PinnacePeer {
    fn new(host: u8, skew: Duration, mut rng: SeededRng) -> Self {
        // Router solicitations would never let the simulation run out of deadlines.
        let mut node = Node::configured(host, rng.below(2) == 0, |config| config.slaac = false);
        node.now = Instant::default() + skew;
        node.step(Duration::ZERO);
        let mut tcp = node.stack.tcp();
        tcp.set_limits(8, [12 << 10, 200 << 10, 8 << 20][rng.below(3)]);
        let listener =
            (host == 1).then(|| tcp.listen(SERVER.port(), [1, 4][rng.below(2)]).unwrap());
        let connection = (host != 1).then(|| tcp.connect(SERVER).unwrap());
        Self {
            node,
            listener,
            connection,
            skew,
            nagle: rng.below(2) == 0,
            lends: rng.below(2) == 0,
        }
    }
}

impl TransferPeer for PinnacePeer {
    fn exchange(&mut self, frames: Vec<Vec<u8>>, now: Instant) -> (Vec<Vec<u8>>, Instant) {
        self.node.wire.inbox.extend(frames);
        self.node.step((now + self.skew).since(self.node.now));
        if let Some(id) = self.listener.and_then(|listener| self.node.accept(listener)) {
            assert_eq!(self.connection.replace(id), None);
        }
        (
            std::mem::take(&mut self.node.wire.outbox),
            match self.node.stack.deadline() {
                Instant::NEVER => Instant::NEVER,
                due => now + due.since(self.node.now),
            },
        )
    }

    fn write(&mut self, bytes: &[u8], is_last: bool) -> Option<usize> {
        let (id, mut tcp) = (self.connection?, self.node.stack.tcp());
        ready(tcp.connected(id, NOOP))?.unwrap();
        tcp.options(id).nagle = self.nagle;
        // A bad enough wire can keep a peer silent for any time.
        tcp.options(id).user_timeout = Some(TIME_LIMIT);
        let sent = match self.lends && bytes.len().is_multiple_of(2) {
            true => ready(tcp.send_static(id, NOOP, static_slice(bytes))).map_or(0, Result::unwrap),
            false => self.node.write(id, bytes),
        };
        if is_last && sent == bytes.len() {
            self.node.stack.tcp().shut_down(id);
        }
        Some(sent)
    }

    fn read(&mut self, into: &mut Vec<u8>) -> bool {
        self.connection.is_some_and(|id| self.node.read(id, into).unwrap())
    }

    fn finish(&mut self) -> bool {
        let mut tcp = self.node.stack.tcp();
        self.connection.take().into_iter().for_each(|id| tcp.close(id));
        assert!(tcp.connections() > 0 || tcp.buffered() == 0);
        tcp.connections() == 0
    }
}

/// Simulated time. smoltcp needs much of it, with timeouts of a second and more.
const TIME_LIMIT: Duration = Duration::from_secs(7200);
const MAX_LEN: usize = 400_000;

static DATA: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
    let mut rng = SeededRng(0);
    (0..2 * MAX_LEN).map(|_| u8::try_from(rng.below(256)).unwrap()).collect()
});

fn static_slice(bytes: &[u8]) -> &'static [u8] {
    &DATA[bytes.as_ptr().addr() - DATA.as_ptr().addr()..][..bytes.len()]
}

/// The faults of the simulated wire. Probabilities are percentages, and times are microseconds.
#[derive(Debug)]
struct Impairments {
    loss: usize,
    repeats: usize,
    corruption: usize,
    delay: usize,
    late: usize,
    /// How long a reader may pause, which closes the receive window.
    pause: usize,
}

impl Impairments {
    fn new(rng: &mut SeededRng) -> Self {
        let mut pick = |choices: &[usize]| choices[rng.below(choices.len())];
        Self {
            loss: pick(&[0, 1, 5, 15]),
            repeats: pick(&[0, 5]),
            corruption: pick(&[0, 2]),
            delay: pick(&[20, 1000, 10_000, 150_000]),
            late: pick(&[0, 3, 30]),
            pause: pick(&[0, 0, 5000, 1_000_000]),
        }
    }

    /// Applies the faults to `frame`. Returns each copy that arrives, with its delay.
    fn carry(&self, mut frame: Vec<u8>, rng: &mut SeededRng) -> Vec<(Duration, Vec<u8>)> {
        let mut chance = |hundredths| rng.below(100) < hundredths;
        let copies = if chance(self.loss) { 0 } else { 1 + usize::from(chance(self.repeats)) };
        // Nothing but the Ethernet checksum covers ARP.
        if chance(self.corruption) && frame[12..14] == [8, 0] {
            let at = 14 + rng.below(frame.len() - 14);
            frame[at] ^= 1 << rng.below(8);
        }
        let delay = |_| {
            let extra = if rng.below(100) < self.late { rng.below(4 * self.delay) } else { 0 };
            (Duration::from_micros((self.delay + extra) as u64), frame.clone())
        };
        (0..copies).map(delay).collect()
    }
}

/// The data and the progress of one side of a transfer.
struct Side {
    end: Box<dyn TransferPeer>,
    unwritten: Option<&'static [u8]>,
    expected: &'static [u8],
    received: Vec<u8>,
    has_ended: bool,
    reads_at: Instant,
}

/// Returns each end's first sequence number, and the bytes that it sent, unless smoltcp stopped.
fn transfer(
    seed: u64,
    ends: [Box<dyn TransferPeer>; 2],
    handshake_only: bool,
) -> Option<[(u32, usize); 2]> {
    let mut rng = SeededRng(seed);
    let impairments = Impairments::new(&mut rng);
    let data =
        [0, MAX_LEN].map(|from| &DATA[from..][..[0, 1, 3000, 60_000, MAX_LEN][rng.below(5)]]);
    let mut index = 0..;
    let mut sides = ends.map(|end| {
        let (index, reads_at) = (index.next().unwrap(), Instant::default());
        Side {
            end,
            unwritten: Some(data[index]),
            expected: data[1 - index],
            received: Vec::new(),
            has_ended: false,
            reads_at,
        }
    });
    let (mut flying, mut serial, mut now) = (BTreeMap::new(), 0, Instant::default());
    let mut firsts = [None; 2];
    for _ in 0..2_000_000 {
        let (mut next, mut is_over) = (Instant::NEVER, true);
        let all_read = sides.iter().all(|it| it.has_ended);
        for (index, side) in sides.iter_mut().enumerate() {
            let due = flying
                .extract_if((index, Instant::default(), 0)..=(index, now, u64::MAX), |_, _| true);
            let (mut sent, _) = side.end.exchange(due.map(|(_, frame)| frame).collect(), now);
            while let Some(rest) = side.unwritten {
                let len = rest.len().min(1 + rng.below(30_000));
                match side.end.write(&rest[..len], len == rest.len()) {
                    Some(taken) if taken == rest.len() => side.unwritten = None,
                    Some(taken @ 1..) => side.unwritten = Some(&rest[taken..]),
                    _ => break,
                }
            }
            if !side.has_ended && side.reads_at <= now {
                let before = side.received.len();
                side.has_ended = side.end.read(&mut side.received);
                if side.has_ended {
                    assert!(side.received == side.expected, "seed {seed}: {impairments:?}");
                    next = now;
                } else if side.received.len() > before && impairments.pause > 0 {
                    side.reads_at =
                        now + Duration::from_micros(rng.below(impairments.pause) as u64);
                }
            }
            is_over &= all_read && side.end.finish();
            let (more, deadline) = side.end.exchange(Vec::new(), now);
            sent.extend(more);
            for frame in sent {
                if frame[12..14] == [8, 0] && frame[23] == 6 && frame[47] & 2 != 0 {
                    firsts[index] = frame[38..].first_chunk().copied().map(u32::from_be_bytes);
                }
                for (delay, copy) in impairments.carry(frame, &mut rng) {
                    serial += 1;
                    flying.insert((1 - index, now + delay, serial), copy);
                }
            }
            next = next.min(deadline).min(if now < side.reads_at {
                side.reads_at
            } else {
                Instant::NEVER
            });
        }
        if is_over || handshake_only && firsts.iter().all(Option::is_some) {
            return Some([0, 1].map(|index| (firsts[index].unwrap(), data[index].len())));
        }
        for index in 0..2 {
            next = next.min(
                flying
                    .range((index, now, 0)..(index + 1, Instant::default(), 0))
                    .next()
                    .map_or(next, |it| it.0.1),
            );
        }
        if next == Instant::NEVER && sides.iter().any(|it| it.end.has_lost_its_timer()) {
            assert!(sides.iter().all(|it| it.expected.starts_with(&it.received)), "seed {seed}");
            return None;
        }
        next = if all_read { next.min(now + Duration::from_secs(1)) } else { next };
        now = next.max(now + Duration::from_micros(1));
        let progress =
            sides.each_ref().map(|it| (it.received.len(), it.expected.len(), it.has_ended));
        assert!(
            now < Instant::default() + TIME_LIMIT,
            "seed {seed} stalls at {progress:?}: {impairments:?}"
        );
    }
    panic!("seed {seed} spins: {impairments:?}");
}

/// Host 1 listens and host 2 connects. Returns how many of our streams crossed the wrap.
fn run(seed: u64, is_ours: [bool; 2]) -> Option<u64> {
    let ends = |skews: [Duration; 2]| {
        [1, 2].map(|host| -> Box<dyn TransferPeer> {
            let (index, mut rng) = (usize::from(host - 1), SeededRng(seed << 8 | u64::from(host)));
            match is_ours[index] {
                true => Box::new(PinnacePeer::new(host, skews[index], rng)),
                false => Box::new(SmoltcpPeer::new(
                    host,
                    [2000, 64 << 10, 256 << 10][rng.below(3)],
                    seed,
                )),
            }
        })
    };
    // Initial sequence numbers rise with the clock, so a trial handshake shows which clock offsets
    // start them near the wrap.
    let rehearsal = transfer(seed, ends([Duration::ZERO; 2]), true)?;
    let skews = rehearsal.map(|(first, len)| {
        let wanted = 0u32.wrapping_sub(u32::try_from(len / 2).unwrap());
        Duration::from_micros(4 * u64::from(wanted.wrapping_sub(first)))
    });
    let outcome = transfer(seed, ends(skews), false)?;
    let wraps =
        |&index: &usize| u64::from(outcome[index].0) + outcome[index].1 as u64 > u32::MAX.into();
    Some((0..2).filter(|&index| is_ours[index]).filter(wraps).count() as u64)
}

#[test]
fn against_itself() {
    let wraps: u64 = seeds(400).map(|seed| run(seed, [true; 2]).unwrap()).sum();
    assert!(wraps > seeds(400).end / 2);
}

#[test]
fn against_smoltcp() {
    let whole: Vec<_> =
        seeds(400).filter_map(|seed| run(seed, [seed % 2 == 0, seed % 2 == 1])).collect();
    let (count, seeds) = (whole.len() as u64, seeds(400).end);
    println!("smoltcp lost its timer in {} of {seeds} transfers", seeds - count);
    assert!(count > seeds * 9 / 10 && whole.iter().sum::<u64>() > seeds / 4);
}

//! The 5-tuple rules that the switch learns, and when they end.

use alloc::{boxed::Box, vec, vec::Vec};
use core::{
    hash::{BuildHasher, Hasher},
    time::Duration,
};

use hashbrown::HashTable;
use pinnace_time::Instant;
use slab::Slab;

use crate::{
    PortId, Protocol,
    hash::{HashMap, KeyedHasher},
    packet::{
        FiveTuple, PackedIp, SERVICE_COUNT, service,
        transport::{FIN, PacketKind, RST, SYN},
    },
    port::MAX_PORTS,
};

/// TCP's are those of RFC 5382, but for the closed one: a packet that the endpoint sends
/// later makes the flow again.
const UNANSWERED_TIMEOUT: Duration = Duration::from_secs(30);
const ESTABLISHED_TIMEOUT: Duration = Duration::from_secs(7440);
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(900);
const CLOSED_TIMEOUT: Duration = Duration::from_secs(5);
const DATAGRAM_TIMEOUT: Duration = Duration::from_secs(180);
/// Each endpoint's table is swept in so many steps.
const SWEEP_STEPS: usize = 8;

/// What has been seen of a flow.
const SENT: u8 = 1;
const RECEIVED: u8 = 1 << 1;
const SENT_FIN: u8 = 1 << 2;
const RECEIVED_FIN: u8 = 1 << 3;
const RESET: u8 = 1 << 4;
/// A TCP packet after the handshake's first.
const SYNCHRONISED: u8 = 1 << 5;

pub struct Flow {
    /// An outgoing packet's ends, as the rest of the world sees them.
    pub outside: FiveTuple,
    /// The same as its endpoint sees them, if they are translated.
    pub inside: Option<Box<FiveTuple>>,
    /// It came in by a listening rule.
    pub accepted: bool,
    /// Of the last TCP segment sent.
    pub sequence: u32,
    seen: u8,
    hash: u64,
    expires: Instant,
}

impl Flow {
    pub fn is_closed(&self) -> bool {
        self.seen & RESET != 0 || self.seen & (SENT_FIN | RECEIVED_FIN) == SENT_FIN | RECEIVED_FIN
    }

    /// Notes a packet, and renews the flow.
    #[inline(always)]
    pub fn observe(&mut self, kind: PacketKind, outgoing: bool, now: Instant) {
        let (passed, finished) = if outgoing { (SENT, SENT_FIN) } else { (RECEIVED, RECEIVED_FIN) };
        let span = if let PacketKind::Tcp { flags, sequence } = kind {
            // A stranger can forge a reset. An endpoint that goes on sending has not believed it.
            if outgoing {
                (self.sequence, self.seen) = (sequence, self.seen & !RESET);
            }
            if kind.is_syn() && self.is_closed() {
                self.seen = 0;
            }
            let has = |flag, bit| if flags & flag != 0 { bit } else { 0 };
            let synchronised = if outgoing { SYNCHRONISED ^ has(SYN, SYNCHRONISED) } else { 0 };
            self.seen |= passed | has(FIN, finished) | has(RST, RESET) | synchronised;
            match self.seen {
                _ if self.is_closed() => CLOSED_TIMEOUT,
                seen if seen & (RECEIVED | SYNCHRONISED) != RECEIVED | SYNCHRONISED => {
                    UNANSWERED_TIMEOUT
                }
                seen if seen & (SENT_FIN | RECEIVED_FIN) != 0 => HALF_CLOSED_TIMEOUT,
                _ => ESTABLISHED_TIMEOUT,
            }
        } else {
            self.seen |= passed;
            if self.seen == SENT | RECEIVED && self.outside.protocol != Protocol::ICMP {
                DATAGRAM_TIMEOUT
            } else {
                UNANSWERED_TIMEOUT
            }
        };
        self.expires = now + span;
    }
}

/// Where a flow is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowHandle {
    pub port: PortId,
    key: u32,
}

/// One endpoint's flows.
struct EndpointFlows {
    flows: Slab<Flow>,
    /// By their inside ends.
    translated: HashMap<FiveTuple, u32>,
    /// How many that it opened there are from each address and service.
    sources: HashMap<(PackedIp, usize), u32>,
    swept: usize,
}

impl EndpointFlows {
    fn new(hasher: KeyedHasher) -> Self {
        let (translated, sources) = (HashMap::with_hasher(hasher), HashMap::with_hasher(hasher));
        Self { flows: Slab::new(), translated, sources, swept: 0 }
    }
}

/// The flows of all endpoints, with one index over their outside tuples.
pub struct Flows {
    index: HashTable<FlowHandle>,
    owned: Vec<EndpointFlows>,
    /// How many flows each service has. Most packets for a listener need no lookup.
    counts: Vec<u32>,
    /// The last that was found for a packet coming in, and for one going out.
    recent: [Option<FlowHandle>; 2],
    /// Each port's account, and how many flows each account has.
    owners: Vec<Option<u32>>,
    owner_flows: HashMap<Option<u32>, usize>,
    hasher: KeyedHasher,
    limit: usize,
}

impl Flows {
    pub fn new(hasher: KeyedHasher, limit: usize) -> Self {
        Self {
            index: HashTable::new(),
            owned: (0..MAX_PORTS).map(|_| EndpointFlows::new(hasher)).collect(),
            counts: vec![0; SERVICE_COUNT],
            recent: [None; 2],
            owners: vec![None; MAX_PORTS],
            owner_flows: HashMap::with_hasher(hasher),
            hasher,
            limit,
        }
    }

    #[inline]
    pub fn hash(&self, tuple: &FiveTuple) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        let [(source_high, source), (destination_high, destination)] =
            [tuple.source, tuple.destination]
                .map(|it| ((it.0 >> 64) as u64, (it.0 & 0xffff_ffff_ffff_ffff) as u64));
        if tuple.source.is_v4() {
            hasher.write_u64(source << 32 | destination & 0xffff_ffff);
        } else {
            [source_high, source, destination_high, destination]
                .into_iter()
                .for_each(|it| hasher.write_u64(it));
        }
        let ports = u64::from(tuple.source_port) << 16 | u64::from(tuple.destination_port);
        hasher.write_u64(ports << 8 | u64::from(tuple.protocol.0));
        hasher.finish()
    }

    /// The live flow with these outside ends. `outgoing` only helps to guess.
    #[inline(always)]
    pub fn find(
        &mut self,
        outside: &FiveTuple,
        outgoing: bool,
        now: Instant,
    ) -> Option<FlowHandle> {
        if self.counts[service(outside.protocol, outside.source_port)] == 0 {
            return None;
        }
        let handle = match self.recent[usize::from(outgoing)] {
            Some(recent) if self.has_tuple(recent, outside) => recent,
            _ => self.search(*outside)?,
        };
        self.recent[usize::from(outgoing)] = Some(handle);
        self.alive(handle, now)
    }

    #[inline(never)]
    fn search(&self, outside: FiveTuple) -> Option<FlowHandle> {
        self.index.find(self.hash(&outside), |&it| self.has_tuple(it, &outside)).copied()
    }

    #[inline(always)]
    fn has_tuple(&self, handle: FlowHandle, outside: &FiveTuple) -> bool {
        matches!(self.owned[handle.port.index()].flows.get(handle.key as usize), Some(flow) if flow.outside == *outside)
    }

    /// An endpoint's live flow that is translated from these ends.
    #[inline(always)]
    pub fn find_translated(
        &mut self,
        port: PortId,
        inside: &FiveTuple,
        now: Instant,
    ) -> Option<FlowHandle> {
        let translated = Some(&self.owned[port.index()].translated).filter(|it| !it.is_empty())?;
        self.alive(FlowHandle { port, key: *translated.get(inside)? }, now)
    }

    #[inline(always)]
    fn alive(&mut self, handle: FlowHandle, now: Instant) -> Option<FlowHandle> {
        if self.get(handle).expires > now {
            return Some(handle);
        }
        self.remove(handle);
        None
    }

    #[inline]
    pub fn get(&mut self, handle: FlowHandle) -> &mut Flow {
        &mut self.owned[handle.port.index()].flows[handle.key as usize]
    }

    pub fn count(&self, port: PortId) -> usize {
        self.owned[port.index()].flows.len()
    }

    /// Charges a new endpoint's flows to a user, or with `None` to the host.
    pub fn set_owner(&mut self, port: PortId, user: Option<u32>) {
        self.owners[port.index()] = user;
        self.owner_flows.retain(|_, count| *count > 0);
    }

    /// A user may have a quarter of the table. The last quarter is kept in equal shares
    /// for the endpoints, so that several users together cannot shut one out. Strangers
    /// can start `accepted` flows, so those stop at half of each.
    fn has_room(&self, port: PortId, accepted: bool) -> bool {
        let owner_flows = self.owner_flows.get(&self.owners[port.index()]).copied().unwrap_or(0);
        let (quarter, [own, owner_flows]) =
            (self.limit / 4, [self.count(port), owner_flows].map(|it| it << u8::from(accepted)));
        own < quarter / MAX_PORTS || owner_flows < quarter && self.index.len() < 3 * quarter
    }

    /// Adds a flow whose outside ends are free. It lives once it has [seen](Flow::see) a packet.
    pub fn insert(
        &mut self,
        port: PortId,
        inside: &FiveTuple,
        outside: &FiveTuple,
        accepted: bool,
    ) -> Option<FlowHandle> {
        if !self.has_room(port, accepted) {
            return None;
        }
        let (hash, service) = (self.hash(outside), service(outside.protocol, outside.source_port));
        let owned = &mut self.owned[port.index()];
        let handle = FlowHandle { port, key: u32::try_from(owned.flows.vacant_key()).ok()? };
        let inside = (inside != outside).then(|| Box::new(*inside));
        owned.translated.extend(inside.as_deref().map(|&inside| (inside, handle.key)));
        if !accepted {
            *owned.sources.entry((outside.source, service)).or_default() += 1;
        }
        owned.flows.insert(Flow {
            outside: *outside,
            inside,
            accepted,
            sequence: 0,
            seen: 0,
            hash,
            expires: Instant::default(),
        });
        self.counts[service] += 1;
        *self.owner_flows.entry(self.owners[port.index()]).or_default() += 1;
        self.index.insert_unique(hash, handle, |it| {
            self.owned[it.port.index()].flows[it.key as usize].hash
        });
        Some(handle)
    }

    pub fn remove(&mut self, handle: FlowHandle) {
        let owned = &mut self.owned[handle.port.index()];
        let Flow { outside, inside, accepted, hash, .. } = owned.flows.remove(handle.key as usize);
        let source = (outside.source, service(outside.protocol, outside.source_port));
        self.counts[source.1] -= 1;
        self.owner_flows.entry(self.owners[handle.port.index()]).and_modify(|count| *count -= 1);
        inside.and_then(|inside| owned.translated.remove(&*inside));
        match owned.sources.get_mut(&source).filter(|_| !accepted) {
            Some(1) => drop(owned.sources.remove(&source)),
            Some(count) => *count -= 1,
            None => {}
        }
        if let Ok(entry) = self.index.find_entry(hash, |it| *it == handle) {
            entry.remove();
        }
    }

    /// Whether an endpoint has opened flows from this address and service.
    pub fn uses(&self, port: PortId, address: PackedIp, service: usize) -> bool {
        self.owned[port.index()].sources.contains_key(&(address, service))
    }

    /// The outside ends of an endpoint's flows.
    pub fn opened(&self, port: PortId) -> impl Iterator<Item = &FiveTuple> {
        self.owned[port.index()]
            .flows
            .iter()
            .filter(|(_, it)| !it.accepted)
            .map(|(_, it)| &it.outside)
    }

    /// Removes those of an endpoint's flows that `should_remove` picks.
    pub fn remove_where(&mut self, port: PortId, should_remove: impl Fn(&Flow) -> bool) {
        self.remove_among(port, 0..self.owned[port.index()].flows.capacity(), should_remove);
    }

    fn remove_among(
        &mut self,
        port: PortId,
        keys: core::ops::Range<usize>,
        should_remove: impl Fn(&Flow) -> bool,
    ) {
        for key in keys {
            if let (Some(flow), Ok(key)) =
                (self.owned[port.index()].flows.get(key), u32::try_from(key))
                && should_remove(flow)
            {
                self.remove(FlowHandle { port, key });
            }
        }
        if self.count(port) == 0 {
            self.owned[port.index()] = EndpointFlows::new(self.hasher);
        }
    }

    /// Frees some of an endpoint's flows that have expired.
    pub fn sweep(&mut self, port: PortId, now: Instant) {
        let owned = &mut self.owned[port.index()];
        let (capacity, start) = (owned.flows.capacity(), owned.swept);
        let end = start + capacity.div_ceil(SWEEP_STEPS).max(1024);
        owned.swept = if end < capacity { end } else { 0 };
        self.remove_among(port, start..end.min(capacity), |flow| flow.expires <= now);
    }
}

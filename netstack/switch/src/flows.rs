//! Connection tracking: the flows that the switch learns from traffic, and when they expire.

mod actions;
mod flow;

use alloc::{vec, vec::Vec};
use core::hash::{BuildHasher, Hasher};

use hashbrown::HashTable;
use pinnace_time::Instant;
use slab::Slab;

use self::actions::{Action, Actions, NO_FLOW};
pub use self::flow::{Flow, SavedFlow};
use crate::{
    PortId,
    hash::{HashMap, KeyedHasher},
    nat_ports::NatPorts,
    packet::{FiveTuple, PackedIp, SERVICE_COUNT, service},
    port::MAX_PORTS,
};

/// The number of ticks over which each endpoint's table is swept.
const SWEEP_STEPS: usize = 8;

/// The ID of a flow: its endpoint, and its key in that endpoint's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowHandle {
    pub port: PortId,
    key: u32,
}

/// One endpoint's flows.
struct EndpointFlows {
    flows: Slab<Flow>,
    /// The keys of the translated flows, by inside tuple.
    translated: HashMap<FiveTuple, u32>,
    /// The number of flows that the endpoint opened from each address and [`service`].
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
    /// The number of flows of each local [`service`]. At zero, a packet needs no hash lookup.
    counts: Vec<u32>,
    /// The last flow that was found for an incoming packet, and for an outgoing one.
    recent: [Option<FlowHandle>; 2],
    /// The user that each switch port's flows count against. `None` is the host.
    owners: Vec<Option<u32>>,
    owner_flows: HashMap<Option<u32>, usize>,
    hasher: KeyedHasher,
    limit: usize,
    pub nat_ports: NatPorts,
    pub actions: Actions,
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
            nat_ports: NatPorts::new(hasher),
            actions: Actions::new([0, 1].map(|it| hasher.hash_one(it))),
        }
    }

    /// The keyed hash of a 5-tuple.
    #[inline]
    fn hash(&self, tuple: &FiveTuple) -> u64 {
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

    /// Finds the unexpired flow with this outside tuple. `outgoing` only selects a cache entry.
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

    /// Finds an endpoint's unexpired translated flow by its inside tuple.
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

    /// Returns `handle`, unless the flow has expired, in which case it is removed.
    #[inline(always)]
    fn alive(&mut self, handle: FlowHandle, now: Instant) -> Option<FlowHandle> {
        if self.unexpired(handle, now).is_some() {
            return Some(handle);
        }
        self.remove(handle);
        None
    }

    #[inline]
    pub fn get(&mut self, handle: FlowHandle) -> &mut Flow {
        &mut self.owned[handle.port.index()].flows[handle.key as usize]
    }

    /// A flow, unless it has expired.
    #[inline(always)]
    pub fn unexpired(&mut self, handle: FlowHandle, now: Instant) -> Option<&mut Flow> {
        Some(self.get(handle)).filter(|it| it.expires > now)
    }

    /// Caches that `tuple` goes from a port and a VLAN `to` another port, if the `flows` are theirs.
    pub fn add_action(
        &mut self,
        tuple: &FiveTuple,
        (from, vlan): (PortId, u16),
        to: PortId,
        flows: [Option<FlowHandle>; 2],
    ) -> Option<()> {
        let key = |handle: Option<FlowHandle>, port| {
            handle.map_or(Some(NO_FLOW), |it| (it.port == port).then_some(it.key))
        };
        let flows = [key(flows[0], from)?, key(flows[1], to)?];
        self.actions.insert(tuple, Action { from, vlan, to, flows }, self.index.len());
        Some(())
    }

    /// Starts to load the flows that the action for `tuple` names.
    #[inline(always)]
    pub fn prefetch(&self, tuple: &FiveTuple) {
        let Some([sent, received]) = self.actions.get(tuple).map(Action::handles) else { return };
        let prefetch = |handle: Option<FlowHandle>| {
            if let Some(flow) =
                handle.and_then(|it| self.owned[it.port.index()].flows.get(it.key as usize))
            {
                safe_arch::prefetch_t0(&flow.expires);
            }
        };
        prefetch(sent);
        prefetch(received);
    }

    pub fn count(&self, port: PortId) -> usize {
        self.owned[port.index()].flows.len()
    }

    /// Makes a new endpoint's flows count against a user, or with `None` against the host.
    pub fn set_owner(&mut self, port: PortId, user: Option<u32>) {
        self.owners[port.index()] = user;
        self.owner_flows.retain(|_, count| *count > 0);
    }

    /// Whether an endpoint may have another flow.
    ///
    /// A user may have a quarter of the table. The last quarter is reserved in equal shares for the
    /// endpoints, so that several users together cannot shut one out. Any remote host can open
    /// `accepted` flows, so those get only half of each quota.
    fn has_room(&self, port: PortId, accepted: bool) -> bool {
        let owner_flows = self.owner_flows.get(&self.owners[port.index()]).copied().unwrap_or(0);
        let (quarter, [own, owner_flows]) =
            (self.limit / 4, [self.count(port), owner_flows].map(|it| it << u8::from(accepted)));
        own < quarter / MAX_PORTS || owner_flows < quarter && self.index.len() < 3 * quarter
    }

    /// Adds a flow, whose outside tuple must be unused. Returns `None` if the quota is reached. The
    /// flow counts as expired until the first call of [`Flow::observe`].
    pub fn insert(
        &mut self,
        port: PortId,
        inside: &FiveTuple,
        outside: &FiveTuple,
        accepted: bool,
    ) -> Option<FlowHandle> {
        self.add(port, Flow::new(inside, outside, accepted))
    }

    /// Adds a flow that an earlier switch had, unless its tuples are in use or the quota is reached.
    pub fn restore(&mut self, port: PortId, mut flow: Flow, now: Instant) {
        let inside = flow.inside.as_deref().and_then(|it| self.find_translated(port, it, now));
        if inside.or_else(|| self.find(&flow.outside, true, now)).is_none() {
            flow.expires = now + flow.timeout();
            self.add(port, flow);
        }
    }

    #[inline]
    fn add(&mut self, port: PortId, mut flow: Flow) -> Option<FlowHandle> {
        if !self.has_room(port, flow.accepted) {
            return None;
        }
        let outside = flow.outside;
        let (hash, service) = (self.hash(&outside), service(outside.protocol, outside.source_port));
        let owned = &mut self.owned[port.index()];
        let handle = FlowHandle { port, key: u32::try_from(owned.flows.vacant_key()).ok()? };
        owned.translated.extend(flow.inside.as_deref().map(|&inside| (inside, handle.key)));
        if !flow.accepted {
            *owned.sources.entry((outside.source, service)).or_default() += 1;
            self.nat_ports.touch(outside.source_port);
        }
        flow.hash = hash;
        flow.inside.as_deref().into_iter().chain([&outside]).for_each(|it| self.actions.remove(it));
        owned.flows.insert(flow);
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
        self.actions.remove(&outside);
        self.owner_flows.entry(self.owners[handle.port.index()]).and_modify(|count| *count -= 1);
        if !accepted {
            self.nat_ports.touch(outside.source_port);
        }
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

    /// An endpoint's unexpired flows.
    pub fn of(&self, port: PortId, now: Instant) -> impl Iterator<Item = &Flow> {
        self.owned[port.index()].flows.iter().map(|(_, it)| it).filter(move |it| it.expires > now)
    }

    /// The outside tuples of the flows that an endpoint has opened itself.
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

    /// Removes the expired flows from the next part of an endpoint's table.
    pub fn sweep(&mut self, port: PortId, now: Instant) {
        let owned = &mut self.owned[port.index()];
        let (capacity, start) = (owned.flows.capacity(), owned.swept);
        let end = start + capacity.div_ceil(SWEEP_STEPS).max(1024);
        owned.swept = if end < capacity { end } else { 0 };
        self.remove_among(port, start..end.min(capacity), |flow| flow.expires <= now);
    }
}

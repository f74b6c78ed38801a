//! An exact-match cache of what was done with the last packet of each IPv4 5-tuple.
//!
//! Each key has one set of a few entries, so its hash can be a quick one: a peer that makes keys
//! collide only sends packets down the general path.

use alloc::{vec, vec::Vec};

use super::FlowHandle;
use crate::{PortId, packet::FiveTuple};

const WAYS: usize = 4;
const MIN_SETS: usize = 1 << 8;
/// The most sets in the table, which then takes 8 MiB.
const MAX_SETS: usize = 1 << 16;
/// A table with more sets than this does not stay in the processor's cache.
const CACHED_SETS: usize = 1 << 11;
/// The number of generations that fit in a key.
const GENERATIONS: u64 = 1 << 24;

/// Where the packets of one 5-tuple go, unchanged, and which flows they keep alive.
#[derive(Clone, Copy)]
pub struct Action {
    pub from: PortId,
    pub vlan: u16,
    pub to: PortId,
    /// The keys of the sender's flow and of the receiver's, or [`NO_FLOW`].
    pub(super) flows: [u32; 2],
}

pub(super) const NO_FLOW: u32 = u32::MAX;

impl Action {
    /// The sender's flow and the receiver's.
    #[inline(always)]
    pub fn handles(self) -> [Option<FlowHandle>; 2] {
        let handle = |port, key| (key != NO_FLOW).then_some(FlowHandle { port, key });
        [handle(self.from, self.flows[0]), handle(self.to, self.flows[1])]
    }
}

/// Both addresses; and both ports, the protocol and the generation. That of an empty entry is zero.
type Key = [u64; 2];

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Set {
    keys: [Key; WAYS],
    actions: [Action; WAYS],
}

const EMPTY: Set = Set {
    keys: [[0; 2]; WAYS],
    actions: [Action { from: PortId::UPLINK, vlan: 0, to: PortId::UPLINK, flows: [NO_FLOW; 2] };
        WAYS],
};

pub struct Actions {
    /// The number of sets is a power of two.
    sets: Vec<Set>,
    seed: [u64; 2],
    /// The current generation, which is never zero. Entries of another generation count as empty.
    generation: u64,
    next_victim: usize,
}

impl Actions {
    pub fn new(seed: [u64; 2]) -> Self {
        Self { sets: vec![EMPTY; MIN_SETS], seed, generation: 1, next_victim: 0 }
    }

    /// The key of an IPv4 tuple, and the index of its set.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the low bits are the ones wanted")]
    fn locate(&self, tuple: &FiveTuple) -> (Key, usize) {
        let [source, destination] =
            [tuple.source, tuple.destination].map(|it| u64::from(it.0 as u32));
        let ports = u64::from(tuple.source_port) << 16 | u64::from(tuple.destination_port);
        let key = [
            source << 32 | destination,
            ports << 32 | u64::from(tuple.protocol.0) << 24 | self.generation,
        ];
        let product = u128::from(key[0] ^ self.seed[0]) * u128::from(key[1] ^ self.seed[1]);
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(self.seed[0] | 1);
        (key, (hash >> 40) as usize & self.sets.len().wrapping_sub(1))
    }

    /// The action for an IPv4 tuple.
    #[inline(always)]
    pub fn get(&self, tuple: &FiveTuple) -> Option<Action> {
        let (key, index) = self.locate(tuple);
        let set = self.sets.get(index)?;
        set.keys.iter().position(|it| *it == key).map(|way| set.actions[way])
    }

    /// Stores the action for an IPv4 tuple. The table first grows or shrinks to suit so many `flows`.
    pub fn insert(&mut self, tuple: &FiveTuple, action: Action, flows: usize) {
        let wanted = (flows / 2).next_power_of_two().clamp(MIN_SETS, MAX_SETS);
        if !(wanted..=4 * wanted).contains(&self.sets.len()) {
            self.sets = vec![EMPTY; wanted];
        }
        let (key, index) = self.locate(tuple);
        let set = &mut self.sets[index];
        let is_free = |it: &Key| it[1] % GENERATIONS != self.generation;
        let way =
            set.keys.iter().position(|it| *it == key).or_else(|| set.keys.iter().position(is_free));
        self.next_victim = (self.next_victim + 1) % WAYS;
        let way = way.unwrap_or(self.next_victim);
        (set.keys[way], set.actions[way]) = (key, action);
    }

    /// Forgets the actions for a tuple, in both directions.
    pub fn remove(&mut self, tuple: &FiveTuple) {
        for tuple in [*tuple, tuple.reversed()].iter().filter(|it| it.source.is_v4()) {
            let (key, index) = self.locate(tuple);
            self.sets[index].keys.iter_mut().filter(|it| **it == key).for_each(|it| *it = [0; 2]);
        }
    }

    /// Forgets every action.
    pub fn clear(&mut self) {
        self.generation += 1;
        if self.generation == GENERATIONS {
            *self = Self::new(self.seed);
        }
    }

    /// Whether lookups wait for memory, unless they are prefetched.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.sets.len() > CACHED_SETS
    }

    #[inline(always)]
    pub fn prefetch(&self, tuple: &FiveTuple) {
        if let Some(set) = self.sets.get(self.locate(tuple).1) {
            safe_arch::prefetch_t0(&set.keys);
            safe_arch::prefetch_t0(&set.actions);
        }
    }
}

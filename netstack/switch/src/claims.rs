//! The listening rules of every endpoint, by port.

use alloc::{vec, vec::Vec};

use slab::Slab;

use crate::{
    PortId, Rule,
    endpoint::Endpoints,
    packet::{FiveTuple, PackedIp, SERVICE_COUNT, service},
};

#[derive(Clone, Copy)]
pub struct Claim {
    pub port: PortId,
    pub rule: Rule,
}

impl Claim {
    /// Whether it holds its port at this address, for whichever senders.
    #[inline(always)]
    pub fn covers(&self, address: PackedIp, endpoints: &Endpoints) -> bool {
        match self.rule.address {
            Some(only) => PackedIp::from(only) == address,
            None => endpoints[self.port].has(address),
        }
    }

    /// Whether it wants a packet that arrives.
    #[inline(always)]
    pub fn matches(&self, arriving: &FiveTuple, endpoints: &Endpoints) -> bool {
        self.covers(arriving.destination, endpoints)
            && self.rule.admits(|| arriving.source.ip(), arriving.source_port)
    }
}

pub struct Claims {
    /// For each service, one more than the key of its list, or 0. No hash is needed.
    slots: Vec<u32>,
    lists: Slab<Vec<Claim>>,
}

impl Claims {
    pub fn new() -> Self {
        Self { slots: vec![0; SERVICE_COUNT], lists: Slab::new() }
    }

    #[inline]
    pub fn on(&self, service: usize) -> &[Claim] {
        (self.slots[service] as usize).checked_sub(1).map_or(&[], |key| &self.lists[key])
    }

    pub fn add(&mut self, port: PortId, rule: Rule) {
        let slot = &mut self.slots[service(rule.protocol, rule.port)];
        if *slot == 0 {
            *slot = u32::try_from(self.lists.insert(Vec::new()) + 1).unwrap_or(0);
        }
        self.lists[*slot as usize - 1].push(Claim { port, rule });
    }

    pub fn remove(&mut self, port: PortId, rule: &Rule) {
        let slot = &mut self.slots[service(rule.protocol, rule.port)];
        let Some(key) = (*slot as usize).checked_sub(1) else { return };
        self.lists[key].retain(|claim| (claim.port, &claim.rule) != (port, rule));
        if self.lists[key].is_empty() {
            self.lists.remove(key);
            *slot = 0;
        }
    }
}

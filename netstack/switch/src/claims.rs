//! The listening rules of all endpoints, indexed by protocol and port.

use alloc::{vec, vec::Vec};

use slab::Slab;

use crate::{
    PortId, Rule,
    endpoint::Endpoints,
    packet::{FiveTuple, PackedIp, SERVICE_COUNT, service},
};

/// A rule, and the switch port of the endpoint that installed it.
#[derive(Clone, Copy)]
pub struct Claim {
    pub port: PortId,
    pub rule: Rule,
}

impl Claim {
    /// Whether the rule applies at this local address, whatever senders it is limited to.
    #[inline(always)]
    pub fn covers(&self, address: PackedIp, endpoints: &Endpoints) -> bool {
        match self.rule.address {
            Some(only) => PackedIp::from(only) == address,
            None => endpoints[self.port].has(address),
        }
    }

    /// Whether the rule matches an incoming packet.
    #[inline(always)]
    pub fn matches(&self, arriving: &FiveTuple, endpoints: &Endpoints) -> bool {
        self.covers(arriving.destination, endpoints)
            && self.rule.admits(|| arriving.source.ip(), arriving.source_port)
    }
}

/// The table of all claims.
pub struct Claims {
    /// For each [`service`] index, the key of its list plus one, or 0 if it has no claims.
    slots: Vec<u32>,
    lists: Slab<Vec<Claim>>,
}

impl Claims {
    pub fn new() -> Self {
        Self { slots: vec![0; SERVICE_COUNT], lists: Slab::new() }
    }

    /// The claims on one protocol and port, given by their [`service`] index.
    #[inline(always)]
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

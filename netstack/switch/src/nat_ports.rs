//! The ports that translation picks from, in the order of their last use.
//!
//! A peer may still have a port in TIME-WAIT after its flow has gone, so the port that has been
//! unused longest is the safest.

use alloc::{collections::BTreeMap, vec, vec::Vec};
use core::hash::BuildHasher;

use crate::hash::KeyedHasher;

/// The start of the dynamic range (RFC 6335).
const FIRST: u16 = 49_152;

pub struct NatPorts {
    /// The ports, by the number of their last use.
    order: BTreeMap<u64, u16>,
    /// The number of each port's last use, from [`FIRST`] on.
    last_use: Vec<u64>,
    uses: u64,
}

impl NatPorts {
    /// Starts in a secret order, so that nobody can predict a port (RFC 6056).
    pub fn new(hasher: KeyedHasher) -> Self {
        let mut ports = Vec::from_iter(FIRST..=u16::MAX);
        ports.sort_by_cached_key(|port| hasher.hash_one(port));
        let mut last_use = vec![0; ports.len()];
        (0..).zip(&ports).for_each(|(number, port)| last_use[usize::from(port - FIRST)] = number);
        Self { uses: ports.len() as u64, order: (0..).zip(ports).collect(), last_use }
    }

    /// Records a use of `port`, if it is in the range.
    pub fn touch(&mut self, port: u16) {
        let Some(index) = port.checked_sub(FIRST) else { return };
        self.order.remove(&core::mem::replace(&mut self.last_use[usize::from(index)], self.uses));
        self.order.insert(self.uses, port);
        self.uses += 1;
    }

    /// The port that has been unused longest. This counts as a use of it.
    pub fn take_oldest(&mut self) -> u16 {
        let port = self.order.first_key_value().map_or(FIRST, |(_, &port)| port);
        self.touch(port);
        port
    }
}

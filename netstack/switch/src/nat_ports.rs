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
    /// The ports that have been used, by the number of their last use.
    order: BTreeMap<u64, u16>,
    /// The number of each port's last use, from [`FIRST`] on, or 0 if it has had none.
    last_use: Vec<u64>,
    uses: u64,
    /// The ports to try before any that has been used. Their order is secret, so that nobody can
    /// predict a port (RFC 6056). Most switches never need them.
    fresh: Option<Vec<u16>>,
    hasher: KeyedHasher,
}

impl NatPorts {
    pub fn new(hasher: KeyedHasher) -> Self {
        let last_use = vec![0; (FIRST..=u16::MAX).len()];
        Self { order: BTreeMap::new(), last_use, uses: 0, fresh: None, hasher }
    }

    /// Records a use of `port`, if it is in the range.
    pub fn touch(&mut self, port: u16) {
        let Some(index) = port.checked_sub(FIRST) else { return };
        self.uses += 1;
        self.order.remove(&core::mem::replace(&mut self.last_use[usize::from(index)], self.uses));
        self.order.insert(self.uses, port);
    }

    /// The port that has been unused longest. This counts as a use of it.
    pub fn take_oldest(&mut self) -> u16 {
        let fresh = self.fresh.get_or_insert_with(|| {
            let mut ports = Vec::from_iter(FIRST..=u16::MAX);
            ports.sort_by_cached_key(|port| self.hasher.hash_one(port));
            ports
        });
        let unused = core::iter::from_fn(|| fresh.pop())
            .find(|port| self.last_use[usize::from(port - FIRST)] == 0);
        let port = unused.or(self.order.values().next().copied()).unwrap_or(FIRST);
        self.touch(port);
        port
    }
}

//! Chooses the worker that gets each endpoint's link.

use std::collections::BTreeMap;

use pinnace_switch::EndpointConfig;

use crate::packets::messages::{EndpointId, fixed_worker};

/// The workers of the endpoints that have attached at the socket.
pub struct Placement {
    workers: u8,
    /// Each endpoint's worker, and its owner and group if it has one.
    endpoints: BTreeMap<EndpointId, (u8, Option<(u32, String)>)>,
}

impl Placement {
    pub fn new(workers: u8) -> Self {
        Self { workers, endpoints: BTreeMap::new() }
    }

    /// Places a new endpoint on the worker that has gone longest without a new member of its group,
    /// or else on the one with the fewest endpoints. So as many replicas as there are workers get
    /// one each, also when they replace others.
    pub fn add(&mut self, id: EndpointId, config: &EndpointConfig) -> u8 {
        let group = config.group.clone().map(|name| (config.owner, name));
        let load = |worker: &u8| {
            let own = self.endpoints.iter().filter(|(_, (it, _))| it == worker);
            let members = own.clone().filter(|(_, (_, it))| group.is_some() && *it == group);
            (members.map(|(&id, _)| id).max(), own.count())
        };
        // The first worker comes last, since it also serves the host.
        let worker = (0..self.workers).rev().min_by_key(load).unwrap_or(0);
        self.endpoints.insert(id, (worker, group));
        worker
    }

    pub fn remove(&mut self, id: EndpointId) {
        self.endpoints.remove(&id);
    }

    /// The worker that has an endpoint's link.
    pub fn worker(&self, id: EndpointId) -> usize {
        self.endpoints.get(&id).map_or(fixed_worker(id, self.workers), |it| it.0).into()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn replicas_get_a_worker_each_in_whatever_order_they_replace_others() {
        let member = EndpointConfig { group: Some("web".into()), ..EndpointConfig::default() };
        for order in [[1, 2, 3, 4], [3, 1, 4, 2], [4, 3, 2, 1]] {
            let mut placement = Placement::new(4);
            placement.add(0, &EndpointConfig::default());
            assert_eq!(BTreeSet::from_iter((1..5).map(|id| placement.add(id, &member))).len(), 4);
            let replace = |(new, old)| {
                let worker = placement.add(new, &member);
                placement.remove(old);
                worker
            };
            assert_eq!(BTreeSet::from_iter((5..).zip(order).map(replace)).len(), 4);
        }
    }
}

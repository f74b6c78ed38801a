//! Carries flows from one switch to the next.

use core::time::Duration;

use pinnace_time::Instant;

use super::{PortId, Switch};
use crate::SavedFlow;

/// How long after its start a switch expects the endpoints of an earlier one.
const REJOIN_TIME: Duration = Duration::from_secs(3);

impl Switch {
    /// The [identity](crate::EndpointConfig::identity) that an endpoint has attached with.
    pub fn identity(&self, port: PortId) -> Option<u64> {
        self.endpoints[port].config.identity
    }

    /// An endpoint's flows.
    pub fn save_flows(&self, port: PortId) -> impl Iterator<Item = SavedFlow> {
        self.flows.of(port, self.now).cloned().map(SavedFlow)
    }

    /// Gives an endpoint a flow that it had before, unless it no longer has the flow's address.
    /// Of several workers, only the one that would have opened the flow takes it.
    pub fn restore_flow(&mut self, port: PortId, SavedFlow(flow): SavedFlow) {
        let source = flow.inside.as_deref().unwrap_or(&flow.outside).source;
        let peer = flow.outside.destination;
        let worker = if flow.is_bound || !peer.is_unicast() {
            0
        } else if flow.accepted && peer != self.alias() && self.local_vlan(peer).is_none() {
            self.worker_of(port)
        } else {
            self.worker.by_ports(&flow.outside)
        };
        // The host's list of its connections does not say which of them are bound.
        if flow.is_bound
            && let Some(listed) = self.flows.find(&flow.outside, true, self.now)
            && listed.port == port
        {
            self.flows.remove(listed);
        }
        if self.endpoints[port].has(source) && worker == self.worker.index() {
            self.flows.restore(port, flow, self.now);
        }
    }

    /// For the next few seconds, the switch does nothing that would reset a connection of an
    /// endpoint that has yet to rejoin it.
    pub fn expect_rejoins(&mut self, now: Instant) {
        self.rejoin_until = now + REJOIN_TIME;
    }

    #[inline]
    pub(super) fn is_restarting(&self) -> bool {
        self.now < self.rejoin_until
    }
}

//! Tells an endpoint's peers that it has ended, as its kernel would have told a process's peers.
//!
//! Each open connection gets a reset with the sequence number that its peer most likely expects. If
//! that is wrong, the peer sends an ACK (RFC 5961), which gets an exact reset in reply.

use alloc::collections::VecDeque;
use core::time::Duration;

use pinnace_dma::Mac;
use pinnace_time::Instant;

use super::{BATCH, PortId, Switch, replies::TcpControl};
use crate::{
    DropReason, Protocol,
    hash::{HashMap, KeyedHasher},
    packet::{
        FiveTuple,
        transport::{PacketKind, RST},
    },
};

/// How long segments to an ended endpoint's ports are answered with resets.
const ENDED_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Resets {
    unsent: VecDeque<Reset>,
    /// The TCP ports that ended endpoints had, and until when each is answered.
    ended_ports: HashMap<u16, Instant>,
}

struct Reset {
    tuple: FiveTuple,
    sequence: u32,
    vlan: u16,
    next_hop: Mac,
}

impl Resets {
    pub fn new(hasher: KeyedHasher) -> Self {
        Self { unsent: VecDeque::new(), ended_ports: HashMap::with_hasher(hasher) }
    }

    /// Whether an endpoint that had connections on this TCP port has ended lately.
    pub fn has_ended(&self, port: u16) -> bool {
        self.ended_ports.contains_key(&port)
    }

    pub fn expire(&mut self, now: Instant) {
        self.ended_ports.retain(|_, until| *until > now);
    }
}

impl Switch {
    /// Queues a reset for each open connection of an endpoint that is about to be detached.
    pub(super) fn queue_resets(&mut self, port: PortId) {
        let (endpoint, until) = (&self.endpoints[port], self.now + ENDED_TIMEOUT);
        // A client that has not been sent anything since the handshake has no flow.
        let listeners = endpoint.rules.iter().filter(|it| it.protocol == Protocol::TCP);
        self.resets.ended_ports.extend(listeners.map(|it| (it.port, until)));
        for flow in self.flows.of(port, self.now).filter(|it| it.outside.protocol == Protocol::TCP)
        {
            self.resets.ended_ports.insert(flow.outside.source_port, until);
            if let Some(sequence) = flow.reset_sequence()
                && self.resets.unsent.len() < self.config.max_flows
            {
                let (tuple, next_hop) = (flow.outside, Mac(flow.next_hop));
                self.resets.unsent.push_back(Reset {
                    tuple,
                    sequence,
                    vlan: endpoint.vlan,
                    next_hop,
                });
            }
        }
    }

    /// Sends the next batch of resets for endpoints that have been detached, unless the uplink is
    /// congested. Returns whether it sent any.
    pub fn send_resets(&mut self) -> bool {
        if self.resets.unsent.is_empty() || self.is_uplink_congested() {
            return false;
        }
        for _ in 0..BATCH {
            let Some(reset) = self.resets.unsent.pop_front() else {
                self.resets.unsent.shrink_to_fit();
                break;
            };
            let outcome = self.send_reset(&reset);
            self.count_drop(outcome);
        }
        true
    }

    fn send_reset(&mut self, reset: &Reset) -> Result<(), DropReason> {
        let &Reset { tuple, sequence, vlan, next_hop } = reset;
        let control = TcpControl { flags: RST, sequence, acknowledged: 0 };
        let (to, tuple) = if tuple.source == self.alias() {
            (self.host.ok_or(DropReason::NotGranted)?, tuple)
        } else if tuple.destination == self.alias()
            || self.local_vlan(tuple.destination) == Some(vlan)
        {
            let kind = PacketKind::Tcp { flags: RST, sequence, acknowledged: 0 };
            let (to, inside) = self.inbound(&tuple, kind)?;
            (to, inside.unwrap_or(tuple))
        } else {
            (PortId::UPLINK, tuple)
        };
        self.send_tcp(to, vlan, self.endpoint_mac(to).unwrap_or(next_hop), &tuple, control)
    }
}

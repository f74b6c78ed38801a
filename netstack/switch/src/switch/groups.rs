//! Groups: which member gets a new connection, and whether a member has finished booting.

use alloc::vec::Vec;
use core::hash::BuildHasher;

use pinnace_dma::Mac;

use super::{PortId, Switch, replies::TcpControl};
use crate::{
    DropReason, EndpointChange, Protocol,
    claims::Claim,
    hash::KeyedHasher,
    packet::{
        FiveTuple,
        transport::{ACK, PacketKind, RST, SYN},
    },
};

/// The source port of a probe. No stack opens connections from the discard port.
const PROBE_PORT: u16 = 9;

impl Switch {
    /// Chooses among several claims on one port. A member that is booting comes last, and one that
    /// is draining just before it. Where the members are spread evenly over the workers, this
    /// worker's own come first, so that a connection stays with the worker that its queue belongs to.
    #[inline(never)]
    pub(super) fn pick_group_member(&self, claims: &[Claim], tuple: FiveTuple) -> Option<PortId> {
        let candidates = claims
            .iter()
            .filter(|claim| claim.matches(&tuple, &self.endpoints))
            .map(|claim| claim.port);
        let rank = |port| {
            let member = &self.endpoints[port];
            (!member.config.is_booting, !member.is_draining)
        };
        let is_own = |port| self.worker_of(port) == self.worker.index();
        let workers = usize::from(self.worker.count());
        let prefers_own = workers > 1 && {
            let best = candidates.clone().map(rank).max();
            let serving = candidates.clone().filter(|&it| Some(rank(it)) == best);
            serving.clone().filter(|&it| is_own(it)).count() * workers
                == serving.count().max(workers)
        };
        // Rendezvous hashing: when a member joins or leaves, only its own share of connections
        // moves. The key is fixed, so that a switch chooses as the one before it did.
        let hash = KeyedHasher::new(&[0; 16]).hash_one(tuple);
        candidates.max_by_key(|&port| {
            let identity = self.endpoints[port].config.identity.unwrap_or(port.0.into());
            let mixed = (hash ^ identity.wrapping_mul(0x9e37_79b9_7f4a_7c15))
                .wrapping_mul(0xd6e8_feb8_6659_fd93);
            let score = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
            (rank(port), prefers_own && is_own(port), score)
        })
    }

    /// Sends a SYN from the alias to the first TCP port of each endpoint that is booting.
    pub(super) fn probe_booting_members(&mut self) {
        let booting = self.endpoints.iter().filter(|(_, it)| it.config.is_booting);
        for port in Vec::from_iter(booting.map(|(port, _)| port)) {
            let Some(tuple) = self.probe_tuple(port) else {
                self.endpoints[port].config.is_booting = false;
                continue;
            };
            if self.worker_of(port) != self.worker.index() {
                continue;
            }
            let syn = TcpControl { flags: SYN, sequence: 0, acknowledged: 0 };
            let mac = self.endpoints[port].mac.unwrap_or(self.config.mac);
            let outcome = self.send_tcp(port, 0, mac, &tuple, syn);
            self.count_drop(outcome);
        }
    }

    fn probe_tuple(&self, port: PortId) -> Option<FiveTuple> {
        let endpoint = &self.endpoints[port];
        Some(FiveTuple {
            source: self.alias(),
            destination: *endpoint.addresses.iter().find(|it| it.is_v4())?,
            source_port: PROBE_PORT,
            destination_port: endpoint.rules.iter().find(|it| it.protocol == Protocol::TCP)?.port,
            protocol: Protocol::TCP,
        })
    }

    /// Whether a packet from an endpoint answers the switch's probe.
    #[inline]
    pub(super) fn answers_probe(&self, from: PortId, tuple: &FiveTuple) -> bool {
        tuple.destination_port == PROBE_PORT
            && from != PortId::UPLINK
            && self.endpoints[from].config.is_booting
            && self.probe_tuple(from) == Some(tuple.reversed())
    }

    /// Ends an endpoint's boot if it has accepted the probe, and resets that connection.
    pub(super) fn handle_probe_answer(
        &mut self,
        from: PortId,
        mac: Mac,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<(), DropReason> {
        match kind {
            PacketKind::Tcp { flags, acknowledged, .. } if flags & (SYN | ACK) == SYN | ACK => {
                self.endpoints[from].config.is_booting = false;
                self.share(from, EndpointChange::Booted);
                let reset = TcpControl { flags: RST, sequence: acknowledged, acknowledged: 0 };
                self.send_tcp(from, 0, mac, &tuple.reversed(), reset)
            }
            _ => Ok(()),
        }
    }
}

//! Port translation, and the alias address by which the host and the endpoints reach each other.

use core::net::Ipv4Addr;

use super::{Origin, PortId, Switch};
use crate::{
    DropReason, Protocol,
    packet::{FiveTuple, PackedIp, service, transport::PacketKind},
};

const LOOPBACK: PackedIp = PackedIp::v4(Ipv4Addr::LOCALHOST);
const NAT_PORT_ATTEMPTS: usize = 64;

impl Switch {
    /// Returns `tuple` with the source port that has been unused longest, among those that no rule
    /// claims and no flow to that destination uses. Failing that, a closed flow gives up its port.
    /// Each worker uses only the ports that hash to it, so that no two pick the same.
    pub(super) fn with_free_port(&mut self, tuple: &FiveTuple) -> Result<FiveTuple, DropReason> {
        let mut closed = None;
        for _ in 0..NAT_PORT_ATTEMPTS * usize::from(self.worker.count()) {
            let tuple = FiveTuple { source_port: self.flows.nat_ports.take_oldest(), ..*tuple };
            if self.worker.by_ports(&tuple) != self.worker.index()
                || tuple.protocol != Protocol::ICMP
                    && !self.claims.on(service(tuple.protocol, tuple.source_port)).is_empty()
            {
                continue;
            }
            let Some(handle) = self.flows.find(&tuple, true, self.now) else { return Ok(tuple) };
            closed = closed.or(self.flows.get(handle).is_closed().then_some((handle, tuple)));
        }
        let (handle, tuple) = closed.ok_or(DropReason::FlowsFull)?;
        self.flows.remove(handle);
        Ok(tuple)
    }

    /// Routes a packet to the alias address. The host sees it arrive on its loopback from the
    /// alias, and its replies are translated back.
    pub(super) fn through_alias(
        &mut self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<(PortId, Option<FiveTuple>), DropReason> {
        let host =
            self.host.filter(|_| tuple.protocol.has_ports()).ok_or(DropReason::NotGranted)?;
        if origin.port == host {
            return self.inbound(tuple, kind).map_err(|_| DropReason::NotGranted);
        } else if !self.endpoints[origin.port].has(tuple.source) {
            return Err(DropReason::Spoofed);
        }
        // A reply on a connection that the host has opened needs no grant.
        if self.flows.find(&tuple.reversed(), false, self.now).is_some_and(|it| it.port == host) {
            return self.between_endpoints(origin, tuple, kind);
        }
        let grants = &self.endpoints[origin.port].config.grants;
        if !grants
            .iter()
            .any(|it| (it.protocol, it.port) == (tuple.protocol, tuple.destination_port))
        {
            return Err(DropReason::NotGranted);
        }
        Ok((host, Some(self.send_as_alias(origin.port, tuple, LOOPBACK, kind)?)))
    }

    /// Routes a packet that the host sends to a guest at their shared address. The guest could not
    /// answer its own address, so it sees the packet come from the alias.
    pub(super) fn host_to_guest(
        &mut self,
        origin: Origin,
        tuple: &FiveTuple,
        kind: PacketKind,
    ) -> Result<(PortId, Option<FiveTuple>), DropReason> {
        if !tuple.source.is_v4() || !self.endpoints[origin.port].has(tuple.source) {
            return Err(DropReason::Spoofed);
        }
        let outside = self.send_as_alias(origin.port, tuple, tuple.destination, kind)?;
        let (to, inside) = self.inbound(&outside, kind)?;
        Ok((to, inside.or(Some(outside))))
    }

    /// Finds or opens the flow that takes a packet from the alias to `destination`, and returns its
    /// outside tuple. The sender keeps its source port if that is free.
    fn send_as_alias(
        &mut self,
        from: PortId,
        tuple: &FiveTuple,
        destination: PackedIp,
        kind: PacketKind,
    ) -> Result<FiveTuple, DropReason> {
        let handle = match self.flows.find_translated(from, tuple, self.now) {
            Some(handle) => handle,
            None => {
                let mut outside = FiveTuple { source: self.alias(), destination, ..*tuple };
                if self.flows.find(&outside, true, self.now).is_some() {
                    outside = self.with_free_port(&outside)?;
                }
                self.flows.insert(from, tuple, &outside, false).ok_or(DropReason::FlowsFull)?
            }
        };
        let flow = self.flows.get(handle);
        flow.observe(kind, true, self.now);
        Ok(flow.outside)
    }
}

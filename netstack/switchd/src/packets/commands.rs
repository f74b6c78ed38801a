//! Carries out the control process's commands.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, OwnedFd},
};

use pinnace_dma::LinkInfo;
use pinnace_linux::{Bell, FrameLink, Framing, SharedRing};
use pinnace_ring::{Capacity, Channel, RingLink, Side};
use pinnace_switch::{EndpointConfig, PortId, Rule};

use super::{
    Forwarder,
    messages::{Command, EndpointId, LinkKind, Message},
    saved_flows,
};
use crate::error::Error;

pub const MAX_RING_CAPACITY: Capacity = Capacity::new(4 << 20).unwrap();
/// The most batches that are still forwarded from an endpoint that is being detached.
const MAX_FINAL_BATCHES: usize = 64;
/// As many addresses and ports as fit in one message.
const MAX_PORTS: usize = 2048;

type CommandResult<T> = Result<T, Box<dyn std::error::Error>>;

impl Forwarder {
    /// Receives one command and replies to it. Returns false if the control process has hung up.
    pub(super) fn handle_command(&mut self) -> Result<bool, Error> {
        let Ok((command, descriptors)) = self.control.receive() else { return Ok(false) };
        if let Command::Detach(id) = command
            && let Some(&port) = self.ports.get(&id)
        {
            for _ in 0..MAX_FINAL_BATCHES {
                let now = self.now();
                if self.forward_batch(port, now)? + self.forward_handovers(now)? == 0 {
                    break;
                }
            }
        }
        let (message, descriptor) = self
            .execute(command, descriptors)
            .unwrap_or_else(|reason| (Message::Refused(reason.to_string()), None));
        let _ = self.control.send(&message, descriptor.as_ref().map(AsFd::as_fd).as_slice());
        self.transmit_pending().map(|()| true)
    }

    fn execute(
        &mut self,
        command: Command,
        mut descriptors: Vec<OwnedFd>,
    ) -> CommandResult<(Message, Option<OwnedFd>)> {
        let port = |id| self.ports.get(&id).copied().ok_or("there is no such endpoint");
        let mut descriptor = || descriptors.pop().ok_or("the switch has run out of descriptors");
        match command {
            Command::Attach { id, config, rules, .. } if config.worker != self.worker.index() => {
                self.attach(id, config, &rules, |_, _| Ok(()))?
            }
            Command::Attach { id, config, rules, link: LinkKind::Ring { offloads } } => {
                let (wakeup, ring, bell) = (
                    descriptor()?,
                    SharedRing::adopt(descriptor()?, MAX_RING_CAPACITY)?,
                    Bell::new()?,
                );
                let echo = bell.echo()?;
                let info = LinkInfo {
                    checksum_offload: offloads,
                    segmentation_offload: offloads,
                    ..self.uplink
                };
                let link = RingLink::new(Channel::resume(ring.map()?, Side::Host, bell), info);
                self.attach(id, config, &rules, |it, port| {
                    it.set_link(port, Box::new(link), true, Some(wakeup))
                })?;
                return Ok((Message::Done, Some(echo)));
            }
            Command::Attach { id, config, rules, link: LinkKind::Datagrams } => {
                let socket = descriptor()?;
                self.attach(id, config, &rules, |it, port| {
                    it.set_descriptor_link(port, socket, Framing::Datagram)
                })?;
            }
            Command::ConnectVm(id) => {
                self.set_descriptor_link(port(id)?, descriptor()?, Framing::Stream)?
            }
            Command::Claim(id, rule) => self.switch.claim(port(id)?, rule)?,
            Command::UndoClaim(id, rule) => self.switch.undo_claim(port(id)?, &rule),
            Command::Release(id, rule) => self.switch.release(port(id)?, &rule),
            Command::Drain(id) => self.switch.drain(port(id)?),
            Command::Apply(id, change) => self.switch.apply(port(id)?, change),
            Command::Detach(id) => {
                let port = port(id)?;
                self.remove_link(port);
                self.switch.detach(port);
                self.ports.remove(&id);
            }
            Command::Report(id) => {
                return Ok((Message::Report(self.switch.report(port(id)?)), None));
            }
            Command::Totals => return Ok((self.totals(), None)),
            Command::SetNetwork(addresses, gateways) => {
                self.switch.set_network(addresses, gateways)
            }
            Command::ListeningPorts | Command::UsedPorts => {
                let sources =
                    matches!(command, Command::UsedPorts).then(|| self.switch.guest_sources());
                let ports =
                    self.switch.guest_listeners().into_iter().chain(sources.into_iter().flatten());
                return Ok((Message::Ports(ports.take(MAX_PORTS).collect()), None));
            }
            Command::SaveFlows => {
                let switch = &self.switch;
                let known =
                    self.ports.values().filter_map(|&port| Some((switch.identity(port)?, port)));
                let flows = known.flat_map(|(identity, port)| {
                    switch.save_flows(port).map(move |it| (identity, it))
                });
                saved_flows::write(descriptor()?.into(), self.worker, flows)?;
            }
            Command::LoadFlows => {
                self.waiting_flows = saved_flows::read(descriptor()?.into())?;
                Vec::from_iter(self.ports.values().copied())
                    .into_iter()
                    .for_each(|port| self.restore_flows(port));
            }
        }
        Ok((Message::Done, None))
    }

    /// Gives an endpoint the flows that it had with the previous switch.
    fn restore_flows(&mut self, port: PortId) {
        let flows = self.switch.identity(port).and_then(|it| self.waiting_flows.remove(&it));
        flows.into_iter().flatten().for_each(|flow| self.switch.restore_flow(port, flow));
    }

    fn attach(
        &mut self,
        id: EndpointId,
        config: EndpointConfig,
        rules: &[Rule],
        set_link: impl FnOnce(&mut Self, PortId) -> io::Result<()>,
    ) -> CommandResult<()> {
        let port = self.switch.attach(config, rules)?;
        set_link(self, port).inspect_err(|_| self.switch.detach(port))?;
        self.ports.insert(id, port);
        self.restore_flows(port);
        Ok(())
    }

    pub(super) fn set_descriptor_link(
        &mut self,
        port: PortId,
        file: impl AsFd + 'static,
        framing: Framing,
    ) -> io::Result<()> {
        let (LinkInfo { mac, mtu, .. }, wakeup) = (self.uplink, file.as_fd().try_clone_to_owned()?);
        self.set_link(port, Box::new(FrameLink::new(file, framing, mac, mtu)), false, Some(wakeup))
    }

    fn totals(&self) -> Message {
        let [from, to] = self.switch.frames(PortId::UPLINK);
        let mut counters =
            BTreeMap::from([("frames_from".to_owned(), from), ("frames_to".to_owned(), to)]);
        // The endpoints' links drop for the same reasons as the uplink's.
        for port_link in self.links.iter().flatten() {
            port_link
                .link
                .counters(&mut |name, value| *counters.entry(name.into()).or_default() += value);
        }
        let unfinished = self.switch.unfinished_checksums();
        counters.extend(unfinished.map(|count| ("unfinished_checksums".to_owned(), count)));
        if self.worker.count() > 1 {
            let index = self.worker.index();
            counters.extend([
                ("workers".to_owned(), 1),
                ("frames_handed_over".to_owned(), self.switch.frames_handed_over()),
                (format!("worker_{index}_frames_from"), from),
            ]);
        }
        counters.extend(self.pcap.iter().map(|it| ("pcap_bytes_lost".to_owned(), it.lost())));
        Message::Totals(
            counters,
            self.switch.drops().iter().map(|(name, value)| (name.into(), value)).collect(),
        )
    }
}

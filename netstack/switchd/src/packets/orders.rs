//! Carries out the control process's orders.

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
    Packets,
    messages::{Id, News, Order},
};
use crate::Error;

pub const LARGEST_RING: Capacity = Capacity::new(4 << 20).unwrap();
/// So many batches are still taken from an endpoint that has ended.
const LAST_BATCHES: usize = 64;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

impl Packets {
    /// False if the control process has hung up.
    pub(super) fn obey(&mut self) -> Result<bool, Error> {
        let Ok((order, descriptors)) = self.line.receive() else { return Ok(false) };
        if let Order::Detach(id) = order
            && let Some(&port) = self.ports.get(&id)
        {
            for _ in 0..LAST_BATCHES {
                if self.serve(port, self.now())? == 0 {
                    break;
                }
            }
        }
        let (news, descriptor) = self
            .carry_out(order, descriptors)
            .unwrap_or_else(|why| (News::Refused(why.to_string()), None));
        let _ = self.line.send(&news, descriptor.as_ref().map(AsFd::as_fd).as_slice());
        self.transmit_due().map(|()| true)
    }

    fn carry_out(
        &mut self,
        order: Order,
        mut descriptors: Vec<OwnedFd>,
    ) -> Outcome<(News, Option<OwnedFd>)> {
        let port = |id| self.ports.get(&id).copied().ok_or("there is no such endpoint");
        let mut descriptor = || descriptors.pop().ok_or("the switch has run out of descriptors");
        match order {
            Order::AttachRing { id, joiner, rules, offloads } => {
                let (woken_by, ring, bell) =
                    (descriptor()?, SharedRing::adopt(descriptor()?, LARGEST_RING)?, Bell::new()?);
                let echo = bell.echo()?;
                let info = LinkInfo {
                    checksum_offload: offloads,
                    segmentation_offload: offloads,
                    ..self.uplink
                };
                let link = RingLink::new(Channel::resume(ring.map()?, Side::Host, bell), info);
                self.join(id, joiner, &rules, |it, port| {
                    it.plug(port, Box::new(link), true, Some(woken_by))
                })?;
                return Ok((News::Done, Some(echo)));
            }
            Order::AttachDatagrams(id, joiner) => {
                let socket = descriptor()?;
                self.join(id, joiner, &[], |it, port| {
                    it.plug_descriptor(port, socket, Framing::Datagram)
                })?;
            }
            Order::Plug(id) => self.plug_descriptor(port(id)?, descriptor()?, Framing::Stream)?,
            Order::Claim(id, rule) => self.switch.claim(port(id)?, rule)?,
            Order::Release(id, rule) => self.switch.release(port(id)?, &rule),
            Order::Leave(id) => self.switch.drain(port(id)?),
            Order::Detach(id) => {
                let port = port(id)?;
                self.unplug(port);
                self.switch.detach(port);
                self.ports.remove(&id);
            }
            Order::Report(id) => return Ok((News::Report(self.switch.report(port(id)?)), None)),
            Order::Totals => return Ok((self.totals(), None)),
        }
        Ok((News::Done, None))
    }

    fn join(
        &mut self,
        id: Id,
        joiner: EndpointConfig,
        rules: &[Rule],
        plug: impl FnOnce(&mut Self, PortId) -> io::Result<()>,
    ) -> Outcome<()> {
        let port = self.switch.attach(joiner, rules)?;
        plug(self, port).inspect_err(|_| self.switch.detach(port))?;
        self.ports.insert(id, port);
        Ok(())
    }

    pub(super) fn plug_descriptor(
        &mut self,
        port: PortId,
        file: impl AsFd + 'static,
        framing: Framing,
    ) -> io::Result<()> {
        let (LinkInfo { mac, mtu, .. }, watched) =
            (self.uplink, file.as_fd().try_clone_to_owned()?);
        self.plug(port, Box::new(FrameLink::new(file, framing, mac, mtu)), false, Some(watched))
    }

    fn totals(&self) -> News {
        let [from, to] = self.switch.frames(PortId::UPLINK);
        let mut counters =
            BTreeMap::from([("frames_from".to_owned(), from), ("frames_to".to_owned(), to)]);
        // The endpoints' links drop for the same reasons as the uplink's.
        for wire in self.wires.iter().flatten() {
            wire.link
                .counters(&mut |name, value| *counters.entry(name.into()).or_default() += value);
        }
        counters.extend(self.pcap.iter().map(|it| ("pcap_bytes_lost".to_owned(), it.lost())));
        News::Totals(
            counters,
            self.switch.drops().iter().map(|(name, value)| (name.into(), value)).collect(),
        )
    }
}

//! smoltcp's Ethernet interface, fed one frame at a time.

use alloc::{boxed::Box, vec::Vec};
use core::net::IpAddr;

use pinnace_dma::Mac;
use pinnace_time::Instant;
use smoltcp::{
    iface::{self, PollResult, SocketSet, SocketStorage},
    phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium},
    socket::raw,
    time,
    wire::{ETHERNET_HEADER_LEN, EthernetAddress, IpCidr, IpProtocol, IpRepr},
};

use crate::{
    Error,
    addresses::Addresses,
    egress::{AddressPair, Egress},
    ingress::{self, FrameKind},
};

/// An experimental protocol number (RFC 3692), for the packets with which [`Interface::neighbour`]
/// looks up a MAC address. They are never transmitted.
const PROBE: IpProtocol = IpProtocol::Unknown(253);

fn to_smoltcp(now: Instant) -> time::Instant {
    time::Instant::from_micros(i64::try_from(now.micros()).unwrap_or(i64::MAX))
}

fn from_smoltcp(deadline: Option<time::Instant>) -> Instant {
    deadline.map_or(Instant::NEVER, |at| Instant::from_micros(at.total_micros().unsigned_abs()))
}

/// smoltcp's interface and its sockets, which handle everything but TCP.
pub struct Interface {
    /// Boxed, because moving its 30 KiB between calls could overflow a guest's small call stack.
    inner: Box<iface::Interface>,
    pub sockets: SocketSet<'static>,
}

impl Interface {
    pub fn new(egress: &mut Egress, seed: u64, now: Instant) -> Self {
        let mut config = iface::Config::new(EthernetAddress(egress.link.mac.0).into());
        config.random_seed = seed;
        let inner = iface::Interface::new(config, &mut SmoltcpDevice::new(egress), to_smoltcp(now));
        Self { inner: Box::new(inner), sockets: SocketSet::new(Vec::new()) }
    }

    /// Copies our addresses and gateways into smoltcp.
    pub fn configure(&mut self, addresses: &Addresses) {
        self.inner.update_ip_addrs(|list| {
            list.clear();
            let nets = addresses.nets().iter();
            list.extend(nets.map(|net| IpCidr::new(net.addr().into(), net.prefix_len())));
        });
        self.inner.routes_mut().update(|routes| {
            routes.clear();
            routes.extend(addresses.gateways().map(|gateway| match gateway {
                IpAddr::V4(v4) => iface::Route::new_ipv4_gateway(v4),
                IpAddr::V6(v6) => iface::Route::new_ipv6_gateway(v6),
            }));
        });
    }

    /// Joins or leaves a multicast group.
    pub fn set_membership(&mut self, group: IpAddr, is_member: bool) -> Result<(), Error> {
        match is_member {
            true => self.inner.join_multicast_group(group),
            false => self.inner.leave_multicast_group(group),
        }
        .map_err(|_| Error::Exhausted)
    }

    /// Passes one received frame to smoltcp, and queues any reply.
    pub fn input(&mut self, frame: &[u8], egress: &mut Egress, now: Instant) {
        let mut device = SmoltcpDevice { frame: Some(frame), ..SmoltcpDevice::new(egress) };
        self.inner.poll_maintenance(to_smoltcp(now));
        self.inner.poll_ingress_single(to_smoltcp(now), &mut device, &mut self.sockets);
        // smoltcp has one buffer for outgoing fragments, which the next reply would overwrite.
        self.output(egress, now);
    }

    /// Queues the frames that smoltcp has due, and returns when to call this again.
    pub fn output(&mut self, egress: &mut Egress, now: Instant) -> Instant {
        let now = to_smoltcp(now);
        loop {
            let room = egress.queue.room();
            let changed =
                self.inner.poll_egress(now, &mut SmoltcpDevice::new(egress), &mut self.sockets);
            if changed == PollResult::None && egress.queue.room() == room {
                return from_smoltcp(self.inner.poll_at(now, &self.sockets));
            }
        }
    }

    /// The MAC address that smoltcp has cached for a neighbour. smoltcp offers no lookup, so this
    /// makes it send a probe packet, reads that packet's destination, and discards it.
    pub fn neighbour(
        &mut self,
        ips: AddressPair,
        egress: &mut Egress,
        now: Instant,
    ) -> Option<Mac> {
        let header = IpRepr::new(ips.source.into(), ips.destination.into(), PROBE, 0, 1);
        let (mut slots, mut bytes) = ([raw::PacketMetadata::EMPTY], [0; 40]);
        let outgoing = raw::PacketBuffer::new(&mut slots[..], &mut bytes[..]);
        let incoming = raw::PacketBuffer::new(&mut [][..], &mut [][..]);
        let mut socket = raw::Socket::new(None, None, incoming, outgoing);
        header.emit(socket.send(header.header_len()).ok()?, &ChecksumCapabilities::default());
        let mut storage = [SocketStorage::EMPTY];
        let mut sockets = SocketSet::new(&mut storage[..]);
        sockets.add(socket);
        let mut found = None;
        let mut device = SmoltcpDevice { probe: Some(&mut found), ..SmoltcpDevice::new(egress) };
        self.inner.poll_egress(to_smoltcp(now), &mut device, &mut sockets);
        found.filter(|mac| !mac.is_multicast())
    }
}

/// The device that smoltcp sees: at most one frame to receive, and our transmit queue.
struct SmoltcpDevice<'a> {
    frame: Option<&'a [u8]>,
    egress: &'a mut Egress,
    probe: Option<&'a mut Option<Mac>>,
}

impl<'a> SmoltcpDevice<'a> {
    fn new(egress: &'a mut Egress) -> Self {
        Self { frame: None, egress, probe: None }
    }

    fn reborrow(&mut self) -> SmoltcpDevice<'_> {
        SmoltcpDevice { frame: None, egress: self.egress, probe: self.probe.as_deref_mut() }
    }
}

/// A received frame, as smoltcp's receive token.
struct Incoming<'a>(&'a [u8]);

impl phy::RxToken for Incoming<'_> {
    #[inline]
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::Device for SmoltcpDevice<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = SmoltcpDevice<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: time::Instant) -> Option<(Incoming<'_>, SmoltcpDevice<'_>)> {
        Some((Incoming(self.frame.take()?), self.reborrow()))
    }

    fn transmit(&mut self, _: time::Instant) -> Option<SmoltcpDevice<'_>> {
        (self.probe.is_some() || self.egress.queue.room() > 0).then(|| self.reborrow())
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit =
            usize::from(self.egress.link.mtu) + ETHERNET_HEADER_LEN;
        capabilities
    }
}

impl phy::TxToken for SmoltcpDevice<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let Some(mut frame) = self.egress.take(len) else { return write(&mut alloc::vec![0; len]) };
        // smoltcp leaves reserved fields as it finds them.
        frame.fill(0);
        let result = write(&mut frame);
        match (self.probe, ingress::parse(&frame).map(|parsed| parsed.kind)) {
            (Some(found), Ok(FrameKind::Other(_, Some(PROBE)))) => {
                *found = frame.first_chunk().copied().map(Mac)
            }
            // The next-hop cache sends its own requests, so one that a probe caused is dropped.
            (Some(_), Ok(FrameKind::Neighbour(_))) => {}
            _ => self.egress.push(frame),
        }
        result
    }
}

//! A frame's path, from its port to an outbox.
//!
//! An ordinary packet's is inlined whole. Passing its headers between functions
//! through memory took a third of the time.

use pinnace_dma::{Checksum, Mac, Packet};

use super::{INNER_MAC, Origin, PortId, Route, Switch, dhcp};
use crate::{
    DropReason, Protocol,
    wire::{
        ARP, ETHERNET, IPV4, IPV6, VLAN,
        ip::{Fragment, Ip},
        rewrite,
        transport::{self, Kind},
    },
};

impl Switch {
    #[inline(always)]
    pub(super) fn frame(&mut self, from: PortId, mut frame: Packet) -> Result<(), DropReason> {
        let tag = if from == PortId::UPLINK { rewrite::untag(&mut frame)? } else { 0 };
        let &[a, b, c, d, e, f, g, h, i, j, k, l, high, low] =
            frame.first_chunk().ok_or(DropReason::Malformed)?;
        let (destination, source) = (Mac([a, b, c, d, e, f]), Mac([g, h, i, j, k, l]));
        if source.is_multicast() {
            return Err(DropReason::Malformed);
        }
        let vlan = if from == PortId::UPLINK {
            if destination != self.config.mac && !destination.is_multicast() {
                return Err(DropReason::NotForUs);
            }
            tag
        } else {
            // An endpoint's word is not taken for a checksum.
            if frame.offload().checksum == Checksum::Verified {
                frame.offload_mut().checksum = Checksum::Unverified;
            }
            let endpoint = &mut self.endpoints[from];
            endpoint.mac = Some(source);
            endpoint.vlan
        };
        let origin = Origin { port: from, vlan, mac: source };
        match u16::from_be_bytes([high, low]) {
            ethertype @ (IPV4 | IPV6) => self.packet(origin, frame, ethertype == IPV6),
            ARP => self.arp(origin, &frame[ETHERNET..]),
            VLAN => Err(DropReason::WrongVlan),
            _ => Err(DropReason::Unsupported),
        }
    }

    #[inline(always)]
    fn packet(&mut self, origin: Origin, mut frame: Packet, v6: bool) -> Result<(), DropReason> {
        let ip = Ip::parse(&frame[ETHERNET..], v6)?;
        let mut offload = *frame.offload();
        let payload =
            frame.get(ETHERNET + ip.payload..ETHERNET + ip.end).ok_or(DropReason::Malformed)?;
        transport::check_offload(&ip, payload, &mut offload)?;
        *frame.offload_mut() = offload;
        frame.truncate(ETHERNET + ip.end);
        if let Some(fragment) = ip.fragment {
            return self.fragment(origin, frame, &ip, fragment);
        }
        let (tuple, kind) = transport::parse(&ip, &frame[ETHERNET + ip.payload..])?;
        match kind {
            Kind::GroupQuery | Kind::GroupReport => {
                return self.membership(origin, frame, &ip, kind);
            }
            _ if ip.router_alert => return Err(DropReason::Unsupported),
            Kind::Neighbour => return self.discovery(origin, &ip, &frame[ETHERNET + ip.payload..]),
            Kind::RouterSolicitation | Kind::RouterAdvertisement => {
                return self.routers(origin, &frame, &ip, kind);
            }
            Kind::Error => return self.icmp_error(origin, frame, &ip),
            Kind::Udp if dhcp::is_dhcp(origin, &tuple) => return self.dhcp(origin, frame, &ip),
            _ if self.is_group(ip.destination) => {
                return self.multicast(origin, frame, &ip, &tuple);
            }
            _ => {}
        }
        match self.route(origin, &tuple, kind) {
            Ok(route) => self.forward(origin, frame, &ip, &route),
            Err(DropReason::Unsolicited) => self.unwanted(origin, &frame, &ip, &tuple, kind),
            Err(reason) => Err(reason),
        }
    }

    fn fragment(
        &mut self,
        origin: Origin,
        frame: Packet,
        ip: &Ip,
        fragment: Fragment,
    ) -> Result<(), DropReason> {
        // The table is lent out, so that routing can use the rest.
        let mut fragments = std::mem::take(&mut self.ports[origin.port.index()].fragments);
        let datagram = fragments.admit(ip, fragment, self.now);
        if datagram.route.is_none() && fragment.offset == 0 {
            let header = transport::parse(ip, &frame[ETHERNET + ip.payload..]).ok().filter(
                |(tuple, kind)| {
                    let plain = matches!(
                        kind,
                        Kind::Tcp { .. }
                            | Kind::Udp
                            | Kind::EchoRequest
                            | Kind::EchoReply
                            | Kind::Other
                    );
                    plain
                        && !dhcp::is_dhcp(origin, tuple)
                        && !ip.router_alert
                        && !self.is_group(ip.destination)
                },
            );
            let header = header.ok_or(DropReason::BadFragment);
            datagram.route =
                Some(header.and_then(|(tuple, kind)| self.route(origin, &tuple, kind)));
        }
        let outcome = match datagram.route {
            None => {
                datagram.held.push(frame.to_vec());
                Ok(())
            }
            Some(route) => {
                let outcome = route.and_then(|route| self.forward(origin, frame, ip, &route));
                for held in datagram.held.drain(..) {
                    let outcome = route.and_then(|route| {
                        self.forward(
                            origin,
                            self.copy(&held)?,
                            &Ip::parse(&held[ETHERNET..], ip.is_v6())?,
                            &route,
                        )
                    });
                    self.note(outcome);
                }
                outcome
            }
        };
        self.ports[origin.port.index()].fragments = fragments;
        outcome
    }

    pub(super) fn copy(&self, bytes: &[u8]) -> Result<Packet, DropReason> {
        let mut copy = self.pool.take(bytes.len()).ok_or(DropReason::NoBuffer)?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    #[inline(always)]
    fn forward(
        &mut self,
        origin: Origin,
        mut frame: Packet,
        ip: &Ip,
        route: &Route,
    ) -> Result<(), DropReason> {
        if Some(route.to) == self.host {
            inspect(&mut frame, ip)?;
        }
        if let Some((old, new)) = &route.translation {
            let partial = matches!(frame.offload().checksum, Checksum::Partial { .. });
            rewrite::translate(&mut frame[ETHERNET..], ip, old, new, partial);
        }
        if self.endpoint_mac(route.to) == Some(Mac::BROADCAST) {
            self.probe(route.to);
        }
        self.pass(origin, route.to, frame, None)
    }

    /// Passes a frame on, to a `group` of stations or to one.
    #[inline(always)]
    pub(super) fn pass(
        &mut self,
        origin: Origin,
        to: PortId,
        mut frame: Packet,
        group: Option<Mac>,
    ) -> Result<(), DropReason> {
        // An endpoint has picked its next hop on the wire itself.
        if let Some(mac) = group.or_else(|| self.endpoint_mac(to)) {
            frame[..6].copy_from_slice(&mac.0);
        }
        let source = if origin.port == PortId::UPLINK { origin.mac } else { INNER_MAC };
        self.enqueue(to, origin.vlan, source, frame)
    }

    /// An endpoint that has never sent anything is reached by broadcast.
    #[inline]
    fn endpoint_mac(&self, port: PortId) -> Option<Mac> {
        self.endpoints.0[port.index()].as_ref().map(|it| it.mac.unwrap_or(Mac::BROADCAST))
    }

    /// Sends a frame of the switch's own making.
    pub(super) fn emit(
        &mut self,
        to: PortId,
        vlan: u16,
        destination: Mac,
        mut frame: Packet,
    ) -> Result<(), DropReason> {
        frame[..6].copy_from_slice(&destination.0);
        frame[6..12]
            .copy_from_slice(&if to == PortId::UPLINK { self.config.mac } else { INNER_MAC }.0);
        self.capture.iter_mut().for_each(|capture| capture(&frame));
        self.enqueue(to, vlan, INNER_MAC, frame)
    }

    #[inline(always)]
    fn enqueue(
        &mut self,
        to: PortId,
        vlan: u16,
        source: Mac,
        mut frame: Packet,
    ) -> Result<(), DropReason> {
        let uplink = to == PortId::UPLINK;
        frame[6..12].copy_from_slice(&if uplink { self.config.mac } else { source }.0);
        if uplink && vlan != 0 {
            rewrite::tag(&mut frame, vlan);
        }
        let outbox = &mut self.ports[to.index()].outbox;
        if outbox.is_empty() {
            self.due.push(to);
        }
        if outbox.waiting.push(frame) { Ok(()) } else { Err(DropReason::QueueFull) }
    }
}

/// The checks that only the host's kernel is spared: other stacks make their own in safe code.
pub(super) fn inspect(frame: &mut Packet, ip: &Ip) -> Result<(), DropReason> {
    let payload = &frame[ETHERNET + ip.payload..];
    if ip.protocol == Protocol::TCP && ip.fragment.is_none_or(|it| it.offset == 0) {
        transport::check_options(payload)?;
    }
    if ip.protocol.has_ports()
        && ip.fragment.is_none()
        && frame.offload().checksum == Checksum::Unverified
    {
        transport::verify(ip, payload)?;
        frame.offload_mut().checksum = Checksum::Verified;
    }
    Ok(())
}

//! The forwarding path, from a received frame to a transmit queue.
//!
//! Each path is inlined whole, since passing headers between functions through memory took a third of
//! the time. TCP and UDP over IPv4 try [`fast_path`](super::fast_path) first.

use pinnace_discovery::neighbour::Message;
use pinnace_dma::{Checksum, Mac, Packet};

use super::{INNER_MAC, Origin, PortId, Switch, dhcp};
use crate::{
    DropReason, Protocol,
    packet::{
        ARP, IP_OFFSET, IPV4, IPV6, VLAN,
        ip::IpInfo,
        rewrite,
        transport::{self, PacketKind, validate_for_host},
    },
    route::Route,
};

impl Switch {
    /// Checks a frame's Ethernet header and VLAN, and dispatches it by EtherType.
    #[inline(always)]
    pub(super) fn handle_frame(
        &mut self,
        from: PortId,
        mut frame: Packet,
    ) -> Result<(), DropReason> {
        let tag = if from == PortId::UPLINK { rewrite::untag(&mut frame)? } else { 0 };
        let &[a, b, c, d, e, f, g, h, i, j, k, l, high, low] =
            frame.first_chunk().ok_or(DropReason::Malformed)?;
        let (destination, source) = (Mac([a, b, c, d, e, f]), Mac([g, h, i, j, k, l]));
        if source.is_multicast() {
            return Err(DropReason::Malformed);
        }
        // A frame that was diverted from the host's loopback has no addresses.
        let source =
            if source.0 == [0; 6] && Some(from) == self.host { self.config.mac } else { source };
        let vlan = if from == PortId::UPLINK {
            if destination != self.config.mac && !destination.is_multicast() {
                return Err(DropReason::NotForUs);
            }
            tag
        } else {
            // An endpoint is not trusted to have verified a checksum.
            if frame.offload().checksum == Checksum::Verified {
                frame.offload_mut().checksum = Checksum::Unverified;
            }
            let endpoint = &mut self.endpoints[from];
            endpoint.mac = Some(source);
            endpoint.vlan
        };
        let is_bound = Some(from) == self.bound;
        let port = if is_bound { self.host.ok_or(DropReason::NotGranted)? } else { from };
        let origin = Origin { port, vlan, mac: source, destination, is_bound };
        match u16::from_be_bytes([high, low]) {
            IPV4 if let Some(ip) = IpInfo::ordinary(&frame[IP_OFFSET..]) => match ip.protocol {
                // Each arm gets its own copy, without what cannot apply to its protocol.
                protocol @ Protocol::TCP => {
                    self.handle_ordinary(origin, frame, IpInfo { protocol, ..ip })
                }
                protocol @ Protocol::UDP => {
                    self.handle_ordinary(origin, frame, IpInfo { protocol, ..ip })
                }
                _ => self.handle_any_packet(origin, frame, false),
            },
            ethertype @ (IPV4 | IPV6) => self.handle_any_packet(origin, frame, ethertype == IPV6),
            ARP => match self.steer_to_first_worker(origin, frame)? {
                Some(arp) => self.handle_neighbour(origin, Message::parse_arp(&arp[IP_OFFSET..])?),
                None => Ok(()),
            },
            VLAN => Err(DropReason::WrongVlan),
            _ => Err(DropReason::Unsupported),
        }
    }

    /// Validates a packet that has an [ordinary](IpInfo::ordinary) header, and sends it on.
    #[inline(always)]
    fn handle_ordinary(
        &mut self,
        origin: Origin,
        mut frame: Packet,
        ip: IpInfo,
    ) -> Result<(), DropReason> {
        self.check_frame(origin, &mut frame, &ip)?;
        let (tuple, kind) = transport::parse(&ip, &frame[IP_OFFSET + ip.payload_start..])?;
        match self.route_as_before(origin, &tuple, kind) {
            Some(to) => self.deliver(origin, to, frame, None),
            None => self.handle_cache_miss(origin, frame),
        }
    }

    /// Parsing the header again costs less than keeping it at hand would cost every other packet.
    #[inline(never)]
    fn handle_cache_miss(&mut self, origin: Origin, frame: Packet) -> Result<(), DropReason> {
        let ip = IpInfo::parse(&frame[IP_OFFSET..], false)?;
        self.dispatch(origin, frame, ip)
    }

    /// Validates any IP packet, and sends it on.
    #[inline(never)]
    fn handle_any_packet(
        &mut self,
        origin: Origin,
        mut frame: Packet,
        v6: bool,
    ) -> Result<(), DropReason> {
        let ip = IpInfo::parse(&frame[IP_OFFSET..], v6)?;
        self.check_frame(origin, &mut frame, &ip)?;
        self.dispatch(origin, frame, ip)
    }

    /// Checks a packet's length and its offloads, and removes any padding.
    #[inline(always)]
    fn check_frame(
        &mut self,
        origin: Origin,
        frame: &mut Packet,
        ip: &IpInfo,
    ) -> Result<(), DropReason> {
        let mut offload = *frame.offload();
        let payload = frame
            .get(IP_OFFSET + ip.payload_start..IP_OFFSET + ip.total_len)
            .ok_or(DropReason::Malformed)?;
        if let Some(count) = &mut self.unfinished_checksums
            && origin.port == PortId::UPLINK
            && offload.checksum == Checksum::Unverified
            && let Some(partial) = transport::unfinished_checksum(ip, payload)
        {
            (offload.checksum, *count) = (partial, *count + 1);
        }
        transport::check_offload(ip, payload, &mut offload)?;
        *frame.offload_mut() = offload;
        frame.truncate(IP_OFFSET + ip.total_len);
        Ok(())
    }

    /// Routes a packet, or passes it to the handler for its kind.
    #[inline(always)]
    fn dispatch(&mut self, origin: Origin, frame: Packet, ip: IpInfo) -> Result<(), DropReason> {
        let here =
            if self.worker.count() > 1 { self.steer(origin, frame, &ip)? } else { Some(frame) };
        let Some(frame) = here else { return Ok(()) };
        if let Some(fragment) = ip.fragment {
            return self.handle_fragment(origin, frame, &ip, fragment);
        }
        let (tuple, kind) = transport::parse(&ip, &frame[IP_OFFSET + ip.payload_start..])?;
        match kind {
            PacketKind::GroupQuery | PacketKind::GroupReport => {
                return self.handle_membership(origin, frame, &ip, kind);
            }
            _ if ip.router_alert => return Err(DropReason::Unsupported),
            PacketKind::NeighbourDiscovery => {
                let (header, message) = ip.split(&frame)?;
                return self.handle_neighbour(origin, Message::parse_v6(&header, message)?);
            }
            PacketKind::RouterSolicitation | PacketKind::RouterAdvertisement => {
                return self.handle_routers(origin, &frame, &ip, kind);
            }
            PacketKind::IcmpError => return self.handle_icmp_error(origin, frame, &ip),
            PacketKind::Udp if dhcp::is_dhcp(origin, &tuple) => {
                return self.handle_dhcp(origin, frame, &ip);
            }
            _ if self.is_multi_destination(ip.destination) => {
                return self.handle_multicast(origin, frame, &ip, &tuple);
            }
            _ if self.answers_probe(origin.port, &tuple) => {
                return self.handle_probe_answer(origin.port, origin.mac, &tuple, kind);
            }
            _ => {}
        }
        match self.route(origin, &tuple, kind) {
            Ok(route) => {
                self.remember(origin, &tuple, kind, &route);
                self.forward(origin, frame, &ip, &route)
            }
            Err(DropReason::Unsolicited) => {
                self.reply_to_unsolicited(origin, &frame, &ip, &tuple, kind)
            }
            Err(reason) => Err(reason),
        }
    }

    /// Copies a frame into a new buffer.
    pub(super) fn copy(&self, bytes: &[u8]) -> Result<Packet, DropReason> {
        let mut copy = self.pool.take(bytes.len()).ok_or(DropReason::NoBuffer)?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    /// Applies a route to a unicast packet, and delivers it.
    #[inline(always)]
    pub(super) fn forward(
        &mut self,
        origin: Origin,
        mut frame: Packet,
        ip: &IpInfo,
        route: &Route,
    ) -> Result<(), DropReason> {
        if Some(route.to) == self.host || Some(route.to) == self.bound {
            validate_for_host(&mut frame, ip)?;
        }
        if let Some((old, new)) = &route.translation {
            let partial = matches!(frame.offload().checksum, Checksum::Partial { .. });
            rewrite::translate(&mut frame[IP_OFFSET..], ip, old, new, partial);
        }
        if self.endpoint_mac(route.to) == Some(Mac::BROADCAST) {
            self.probe(route.to);
        }
        self.deliver(origin, route.to, frame, None)
    }

    /// Sets a frame's MAC addresses and queues it on a port. `group` is the destination MAC address
    /// of a multicast or broadcast.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        origin: Origin,
        to: PortId,
        mut frame: Packet,
        group: Option<Mac>,
    ) -> Result<(), DropReason> {
        let is_private =
            |port: PortId| self.endpoints.0[port.index()].as_ref().is_some_and(|it| it.is_private);
        if origin.is_bound {
            return Ok(());
        } else if !self.config.private.is_empty()
            && (to == PortId::UPLINK && is_private(origin.port)
                || origin.port == PortId::UPLINK && is_private(to))
        {
            return Err(DropReason::Private);
        }
        // A frame for the uplink keeps its destination, since the endpoint resolved the next hop
        // itself.
        let mac =
            if group.is_some() && Some(to) != self.bound { group } else { self.endpoint_mac(to) };
        if let Some(mac) = mac {
            frame[..6].copy_from_slice(&mac.0);
        }
        let source = if origin.port == PortId::UPLINK { origin.mac } else { INNER_MAC };
        self.enqueue(to, origin.vlan, source, frame)
    }

    /// An endpoint's MAC address, or broadcast if it has sent nothing yet. `None` for the uplink.
    #[inline]
    pub(super) fn endpoint_mac(&self, port: PortId) -> Option<Mac> {
        self.endpoints.0[port.index()].as_ref().map(|it| it.mac.unwrap_or(Mac::BROADCAST))
    }

    /// Queues a frame that the switch has built itself.
    pub(super) fn emit(
        &mut self,
        to: PortId,
        vlan: u16,
        destination: Mac,
        mut frame: Packet,
    ) -> Result<(), DropReason> {
        let destination = if Some(to) == self.bound { self.config.mac } else { destination };
        frame[..6].copy_from_slice(&destination.0);
        frame[6..12]
            .copy_from_slice(&if to == PortId::UPLINK { self.config.mac } else { INNER_MAC }.0);
        self.capture.iter_mut().for_each(|capture| capture(&frame));
        self.enqueue(to, vlan, INNER_MAC, frame)
    }

    /// Sets a frame's source MAC address and VLAN tag, and adds it to a port's transmit queue.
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
        self.push(to, frame)
    }

    /// Adds a finished frame to a port's transmit queue.
    #[inline(always)]
    pub(super) fn push(&mut self, to: PortId, frame: Packet) -> Result<(), DropReason> {
        let tx_queue = &mut self.ports[to.index()].tx_queue;
        if tx_queue.is_empty() {
            self.pending_ports.push(to);
        }
        if tx_queue.waiting.push(frame) { Ok(()) } else { Err(DropReason::QueueFull) }
    }
}

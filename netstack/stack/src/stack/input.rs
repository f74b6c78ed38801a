//! The receive path: hands each frame to the protocol that it is for.

use core::net::{IpAddr, SocketAddr};

use pinnace_discovery::{
    dhcp::CLIENT_PORT,
    membership::{IGMP_QUERY, MLD_QUERY, Query},
    neighbour::{self, Message},
    router::{self, Redirect},
};
use pinnace_dma::{Checksum, Mac, Packet, checksum};
use pinnace_wire::{IpHeader, Protocol, complete_checksum, transport_sum};
use smoltcp::wire::{IpProtocol, UdpPacket};

use super::Stack;
use crate::{
    DropReason,
    egress::AddressPair,
    extensions,
    icmp::{self, IcmpError, Problem},
    ingress::{self, FrameKind},
    udp,
};

/// How a packet has arrived.
#[derive(Clone, Copy)]
struct Arrival {
    /// The source of its frame.
    from: Mac,
    /// Whether its frame was addressed to us alone.
    is_unicast: bool,
    checksum: Checksum,
    /// The length of its longest fragment, if it came in fragments.
    fragment_len: Option<usize>,
}

/// Why a packet is dropped, and the ICMP error that its sender gets, if any.
struct Rejection(DropReason, Option<Problem>);

impl<T: Into<DropReason>> From<T> for Rejection {
    fn from(reason: T) -> Self {
        Self(reason.into(), None)
    }
}

impl Stack {
    /// Handles one received frame.
    #[inline]
    pub(super) fn handle_frame(&mut self, mut frame: Packet) -> Result<(), DropReason> {
        if frame.is_in_dma_memory() {
            let Some(copy) = self.handle_dma_frame(frame)? else { return Ok(()) };
            frame = copy;
        }
        match ingress::parse(&frame, self.network.egress.link.mac)? {
            FrameKind::Tcp(ips, segment) => {
                self.handle_tcp(ips, segment, None, frame.offload().checksum)
            }
            _ => self.handle_other_frame(frame),
        }
    }

    /// A faulty NIC could change this frame after it was checked, so only a copy is parsed. Of
    /// an ordinary TCP segment only the headers are copied. Any other frame is copied whole,
    /// and the copy is returned for the caller to dispatch.
    #[inline(never)]
    fn handle_dma_frame(&mut self, frame: Packet) -> Result<Option<Packet>, DropReason> {
        let mut buffer = [0; ingress::MAX_TCP_HEADERS_LEN];
        let (head, mac) = (frame.copy_head(&mut buffer), self.network.egress.link.mac);
        if let Some((ips, header, payload)) = ingress::split_tcp(head, &frame, mac) {
            return self
                .handle_tcp(ips, header, Some(payload), frame.offload().checksum)
                .map(|()| None);
        }
        self.pool.copy(&frame).ok_or(DropReason::ReceiveFull).map(Some)
    }

    /// Checks a TCP segment's addresses and checksum, and passes it to the connection table.
    /// If `payload` is given, `segment` holds only the TCP header.
    #[inline]
    fn handle_tcp(
        &mut self,
        ips: AddressPair,
        segment: &[u8],
        payload: Option<&[u8]>,
        checksum: Checksum,
    ) -> Result<(), DropReason> {
        if !self.network.addresses.is_ours(ips.destination) {
            return Err(DropReason::NotForUs);
        }
        if !self.network.addresses.is_peer(ips.source) {
            return Err(DropReason::BadSource);
        }
        if checksum == Checksum::Unverified {
            let len = segment.len() + payload.map_or(0, <[u8]>::len);
            let sums = [
                ips.pseudo_sum(IpProtocol::Tcp, len),
                checksum::data(segment),
                payload.map_or(0, checksum::data),
            ];
            if checksum::combine(&sums) != u16::MAX {
                return Err(DropReason::BadChecksum);
            }
        }
        self.table.input(segment, payload, ips, &mut self.network)
    }

    /// Handles any frame but an ordinary TCP segment.
    #[inline(never)]
    fn handle_other_frame(&mut self, mut frame: Packet) -> Result<(), DropReason> {
        complete_checksum(&mut frame);
        let (mac, checksum) = (self.network.egress.link.mac, frame.offload().checksum);
        let from = frame.get(6..).and_then(<[u8]>::first_chunk).copied().map(Mac);
        let from = from.ok_or(DropReason::Malformed)?;
        // Any of these frames may move a timer.
        self.network.maintenance_at = self.network.now;
        match ingress::parse(&frame, mac)? {
            FrameKind::Tcp(ips, segment) => self.handle_tcp(ips, segment, None, checksum),
            FrameKind::Arp(bytes) => self.handle_neighbour(Message::parse_arp(bytes)?, from),
            FrameKind::Ip(packet) => {
                let is_unicast = frame.starts_with(&mac.0);
                self.handle_packet(
                    packet,
                    Arrival { from, is_unicast, checksum, fragment_len: None },
                )
            }
        }
    }

    /// Handles an IP packet, and answers it with an ICMP error if it earns one.
    fn handle_packet(&mut self, packet: &[u8], arrival: Arrival) -> Result<(), DropReason> {
        let is_ipv6 = packet.first().is_some_and(|byte| byte >> 4 == 6);
        let header = if is_ipv6 { IpHeader::parse_v6(packet) } else { IpHeader::parse_v4(packet) }?;
        let packet = packet.get(..header.total_len).ok_or(DropReason::Malformed)?;
        self.dispatch(header, packet, arrival).map_err(|Rejection(reason, problem)| {
            if let Some(problem) = problem.filter(|it| arrival.is_unicast || it.answers_groups()) {
                icmp::send_error(&mut self.network, problem, AddressPair::of(&header), packet);
            }
            reason
        })
    }

    fn dispatch(
        &mut self,
        mut header: IpHeader,
        packet: &[u8],
        mut arrival: Arrival,
    ) -> Result<(), Rejection> {
        let (ips, is_ipv6) = (AddressPair::of(&header), header.source.is_ipv6());
        let is_for_us = self.network.accepts(ips.destination);
        // A DHCP server may send to the address that it is offering.
        let may_be_dhcp = !is_ipv6 && header.protocol == Protocol::UDP && header.fragment.is_none();
        if !is_for_us && !may_be_dhcp {
            return Err(DropReason::NotForUs.into());
        }
        let mut problem = Problem::UnknownProtocol(0);
        if is_ipv6 {
            let chain = extensions::walk(&mut header, packet)
                .map_err(|problem| Rejection(DropReason::UnknownProtocol, problem))?;
            problem = Problem::UnknownProtocol(chain.protocol_at);
            arrival.fragment_len =
                arrival.fragment_len.or(chain.has_fragment.then_some(packet.len()));
        }
        let payload = header.payload(packet)?;
        match (header.protocol, is_ipv6) {
            // A packet that was reassembled holds no further fragment.
            _ if header.fragment.is_some() && arrival.fragment_len.is_some() => {
                Err(DropReason::BadFragment.into())
            }
            _ if header.fragment.is_some() => self.handle_fragment(&header, packet, arrival),
            (Protocol::TCP, _) if !arrival.is_unicast => Err(DropReason::NotForUs.into()),
            (Protocol::TCP, _) => Ok(self.handle_tcp(ips, payload, None, arrival.checksum)?),
            (Protocol::UDP, _) => self.handle_udp(ips, payload, is_for_us, arrival.checksum),
            (Protocol::ICMP | Protocol::IGMP, false) | (Protocol::ICMPV6, true) => {
                Ok(self.handle_control(&header, payload, arrival)?)
            }
            _ => Err(Rejection(DropReason::UnknownProtocol, Some(problem))),
        }
    }

    fn handle_fragment(
        &mut self,
        header: &IpHeader,
        packet: &[u8],
        arrival: Arrival,
    ) -> Result<(), Rejection> {
        self.check_source(header.source)?;
        let whole = self.reassembly.add(header, packet, &mut self.network);
        match whole.map_err(|problem| Rejection(DropReason::BadFragment, problem))? {
            None => Ok(()),
            Some((whole, longest)) => {
                let (checksum, fragment_len) = (Checksum::Unverified, Some(longest));
                Ok(self.handle_packet(&whole, Arrival { checksum, fragment_len, ..arrival })?)
            }
        }
    }

    fn handle_udp(
        &mut self,
        ips: AddressPair,
        bytes: &[u8],
        is_for_us: bool,
        checksum: Checksum,
    ) -> Result<(), Rejection> {
        let datagram = UdpPacket::new_checked(bytes)?;
        let dhcp = self.dhcp.as_mut();
        let dhcp = dhcp.filter(|_| ips.source.is_ipv4() && datagram.dst_port() == CLIENT_PORT);
        if !is_for_us && dhcp.is_none() {
            return Err(DropReason::NotForUs.into());
        }
        let covered = &bytes[..datagram.len().into()];
        let is_intact = match datagram.checksum() {
            0 => ips.source.is_ipv4(),
            _ if checksum == Checksum::Verified => true,
            _ => transport_sum(covered, [ips.source, ips.destination], Protocol::UDP) == u16::MAX,
        };
        if !is_intact {
            return Err(DropReason::BadChecksum.into());
        } else if let Some(dhcp) = dhcp {
            return Ok(dhcp.on_message(datagram.payload(), &mut self.network)?);
        }
        self.check_source(ips.source)?;
        let from = SocketAddr::new(ips.source, datagram.src_port());
        let to = SocketAddr::new(ips.destination, datagram.dst_port());
        let is_for_group = !self.network.addresses.is_ours(ips.destination);
        udp::deliver(&mut self.udp, [from, to], is_for_group, datagram.payload()).map_err(
            |reason| {
                Rejection(reason, (reason == DropReason::ClosedPort).then_some(Problem::ClosedPort))
            },
        )
    }

    /// Handles an ICMP, ICMPv6 or IGMP message.
    fn handle_control(
        &mut self,
        header: &IpHeader,
        message: &[u8],
        arrival: Arrival,
    ) -> Result<(), DropReason> {
        let (ips, network) = (AddressPair::of(header), &mut self.network);
        let &[kind, ..] = message.first_chunk::<8>().ok_or(DropReason::Malformed)?;
        if transport_sum(message, [ips.source, ips.destination], header.protocol) != u16::MAX {
            return Err(DropReason::BadChecksum);
        }
        match (header.protocol, kind) {
            (Protocol::IGMP, IGMP_QUERY) | (Protocol::ICMPV6, MLD_QUERY) => {
                let (query, random) = (Query::parse(header, message)?, network.random());
                network.membership.on_query(&query, network.now, random);
                Ok(())
            }
            (Protocol::IGMP, _) => Err(DropReason::NotForUs),
            // Fragments would hide discovery messages from a switch's filters (RFC 6980).
            (Protocol::ICMPV6, router::ADVERTISEMENT..=router::REDIRECT)
                if arrival.fragment_len.is_some() =>
            {
                Err(DropReason::BadFragment)
            }
            (Protocol::ICMPV6, neighbour::SOLICITATION | neighbour::ADVERTISEMENT) => {
                self.handle_neighbour(Message::parse_v6(header, message)?, arrival.from)
            }
            _ if !network.addresses.is_peer(ips.source) => Err(DropReason::BadSource),
            (Protocol::ICMPV6, router::ADVERTISEMENT) => {
                let slaac = self.slaac.as_mut().ok_or(DropReason::NotForUs)?;
                slaac.on_advert(&router::Advert::parse(header, message)?, network);
                Ok(())
            }
            (Protocol::ICMPV6, router::REDIRECT) => {
                network.on_redirect(&Redirect::parse(header, message)?)
            }
            (Protocol::ICMP, icmp::ECHO_REQUEST) | (Protocol::ICMPV6, icmp::ECHO_REQUEST_V6) => {
                icmp::answer_echo(network, ips, message, arrival.fragment_len)
            }
            _ => match IcmpError::parse(message, ips.source.is_ipv6()) {
                Some(error @ IcmpError { protocol: Protocol::TCP, .. }) => {
                    self.table.on_icmp_error(&error, network.now)
                }
                Some(error @ IcmpError { protocol: Protocol::UDP, .. }) => {
                    udp::on_icmp_error(&mut self.udp, &error)
                }
                _ => Err(DropReason::BadIcmp),
            },
        }
    }

    /// Handles an ARP or neighbour discovery message, in a frame from `from`.
    fn handle_neighbour(&mut self, message: Message, from: Mac) -> Result<(), DropReason> {
        let outcome = self.network.on_neighbour_message(message, from);
        // A load balancer on the link may send a new guest a burst of connections, which must not wait for a timeout.
        if let Some(peer) = self.network.take_overflowed_hop() {
            self.tcp().repeat_handshakes(peer);
        }
        self.dhcp.iter_mut().for_each(|dhcp| dhcp.decline_if_taken(&mut self.network));
        outcome
    }

    fn check_source(&self, source: IpAddr) -> Result<(), DropReason> {
        if self.network.addresses.is_peer(source) { Ok(()) } else { Err(DropReason::BadSource) }
    }
}

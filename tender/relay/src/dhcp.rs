//! A DHCP server with one address to lease, for a guest that takes no address as an argument.

use std::net::{IpAddr, Ipv4Addr};

use pinnace_dma::{Batch, Link, LinkError, LinkInfo, Packet, Pool};
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{
        DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress,
        EthernetFrame, EthernetProtocol, EthernetRepr, IpProtocol, Ipv4Packet, Ipv4Repr, UdpPacket,
        UdpRepr,
    },
};

use crate::Addresses;

/// The length of a reply: the minimum BOOTP message, which is more than the options need.
const MESSAGE_LEN: usize = 300;
const LEASE_SECONDS: u32 = 86_400;
const BATCH: usize = 64;
const ALL_NODES: [u8; 6] = [0x33, 0x33, 0, 0, 0, 1];

/// A wrapper for the link to a guest. It answers the guest's DHCP requests, and filters out the
/// relay's IPv6 announcements.
pub struct DhcpServer<L> {
    link: L,
    addresses: Addresses,
    drops_announcements: bool,
}

impl<L: Link> DhcpServer<L> {
    /// Wraps `link`. The server offers `addresses.guest`, if that is an IPv4 address.
    pub fn new(link: L, addresses: Addresses) -> Self {
        Self { link, addresses, drops_announcements: true }
    }

    /// Like [`new`](Self::new), for a link to a real network, whose IPv6 multicasts must pass.
    pub fn unfiltered(link: L, addresses: Addresses) -> Self {
        Self { link, addresses, drops_announcements: false }
    }

    /// The reply to `frame`, if it is a DHCP discover or request.
    fn reply(&self, frame: &[u8], pool: &Pool) -> Option<Packet> {
        let Addresses { guest: IpAddr::V4(guest), router: pinnace_stack::IpNet::V4(router) } =
            self.addresses
        else {
            return None;
        };
        let frame = EthernetFrame::new_checked(frame)
            .ok()
            .filter(|it| it.ethertype() == EthernetProtocol::Ipv4)?;
        let ip = Ipv4Packet::new_checked(frame.payload())
            .ok()
            .filter(|it| it.next_header() == IpProtocol::Udp)?;
        let udp = UdpPacket::new_checked(ip.payload())
            .ok()
            .filter(|it| it.dst_port() == DHCP_SERVER_PORT)?;
        let message = DhcpPacket::new_checked(udp.payload()).ok()?;
        let request = DhcpRepr::parse(&message).ok()?;
        let message_type = match request.message_type {
            DhcpMessageType::Discover => DhcpMessageType::Offer,
            DhcpMessageType::Request
                if request.requested_ip.unwrap_or(request.client_ip) == guest =>
            {
                DhcpMessageType::Ack
            }
            DhcpMessageType::Request => DhcpMessageType::Nak,
            _ => return None,
        };
        let reply = DhcpRepr {
            message_type,
            your_ip: guest,
            server_identifier: Some(router.addr()),
            router: Some(router.addr()),
            subnet_mask: Some(router.netmask()),
            lease_duration: Some(LEASE_SECONDS),
            requested_ip: None,
            client_identifier: None,
            parameter_request_list: None,
            dns_servers: None,
            max_size: None,
            ..request
        };
        let mut bytes = [0; MESSAGE_LEN];
        reply.emit(&mut DhcpPacket::new_unchecked(&mut bytes[..])).ok()?;
        self.broadcast(router.addr(), &bytes, pool)
    }

    /// Builds the broadcast frame that carries a DHCP reply.
    fn broadcast(&self, src_addr: Ipv4Addr, message: &[u8], pool: &Pool) -> Option<Packet> {
        let udp = UdpRepr { src_port: DHCP_SERVER_PORT, dst_port: DHCP_CLIENT_PORT };
        let (dst_addr, payload_len) = (Ipv4Addr::BROADCAST, udp.header_len() + message.len());
        let ip = Ipv4Repr {
            src_addr,
            dst_addr,
            next_header: IpProtocol::Udp,
            payload_len,
            hop_limit: 64,
        };
        let ethernet = EthernetRepr {
            src_addr: EthernetAddress(self.info().mac.0),
            dst_addr: EthernetAddress::BROADCAST,
            ethertype: EthernetProtocol::Ipv4,
        };
        let (mut packet, sums) = (
            pool.take(ethernet.buffer_len() + ip.buffer_len() + payload_len)?,
            ChecksumCapabilities::default(),
        );
        let mut frame = EthernetFrame::new_unchecked(&mut packet[..]);
        ethernet.emit(&mut frame);
        let mut inner = Ipv4Packet::new_unchecked(frame.payload_mut());
        ip.emit(&mut inner, &sums);
        let fill = |payload: &mut [u8]| payload.copy_from_slice(message);
        udp.emit(
            &mut UdpPacket::new_unchecked(inner.payload_mut()),
            &src_addr.into(),
            &dst_addr.into(),
            message.len(),
            fill,
            &sums,
        );
        Some(packet)
    }
}

impl<L: Link> Link for DhcpServer<L> {
    fn info(&self) -> LinkInfo {
        self.link.info()
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        let (mut arrived, mut replies) = (Batch::new(batch.room().min(BATCH)), Batch::new(BATCH));
        self.link.receive(pool, &mut arrived)?;
        while let Some(frame) = arrived.pop() {
            match self.reply(&frame, pool) {
                Some(reply) => replies.push(reply),
                None => batch.push(frame),
            };
        }
        // If the guest has no room for a reply, it repeats its request.
        self.link.transmit(&mut replies)
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        if !self.drops_announcements {
            return self.link.transmit(batch);
        }
        // mirage-tcpip takes the announcement of any address on its network for a clash, and exits.
        let is_wanted = |frame: &Packet| !frame.starts_with(&ALL_NODES);
        let mut wanted = Batch::new(usize::MAX);
        wanted.fill(|| std::iter::from_fn(|| batch.pop()).find(is_wanted));
        batch.fill(|| wanted.pop());
        self.link.transmit(batch)
    }

    fn may_sleep(&mut self) -> bool {
        self.link.may_sleep()
    }

    fn awake(&mut self) {
        self.link.awake();
    }

    fn counters(&self, report: &mut dyn FnMut(&'static str, u64)) {
        self.link.counters(report);
    }
}

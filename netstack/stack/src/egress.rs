//! Outgoing frames: their IP and Ethernet headers, and the transmit queue.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pinnace_dma::{Batch, Checksum, LinkInfo, Mac, Packet, Pool, checksum};
use pinnace_wire::{IpHeader, address::multicast_mac, complete_checksum};
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{
        ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame,
        EthernetProtocol, IPV4_HEADER_LEN, Icmpv6Packet, Icmpv6Repr, IpProtocol, IpRepr,
        Ipv4Packet, NdiscNeighborFlags, NdiscRepr,
    },
};

use crate::{DropReason, Drops, hops::MAX_PENDING};

const QUEUE_LEN: usize = 128;
const SMALL_BUFFERS: usize = QUEUE_LEN + MAX_PENDING + 1;
const LARGE_BUFFERS: usize = 4;
/// The limit on queued tail bytes. A tail is static data that a frame refers to without a copy. It
/// takes no buffer, but a download that queued more would delay every other connection.
const MAX_TAILS_LEN: usize = LARGE_BUFFERS << 16;
pub const HOP_LIMIT: u8 = 64;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub const FOOTPRINT: usize = Pool::footprint(SMALL_BUFFERS, LARGE_BUFFERS);

/// The source and destination addresses of an IP packet. Both have the same IP version.
#[derive(Clone, Copy)]
pub struct AddressPair {
    pub source: IpAddr,
    pub destination: IpAddr,
}

impl AddressPair {
    #[inline(always)]
    pub fn of(header: &IpHeader) -> Self {
        Self { source: header.source, destination: header.destination }
    }

    /// The checksum of the pseudo-header, for a payload of `len` bytes.
    #[inline]
    pub fn pseudo_sum(self, protocol: IpProtocol, len: usize) -> u16 {
        checksum::pseudo_header([self.source, self.destination], protocol.into(), len)
    }
}

/// The transmit side of the interface: its queue, its buffers, and the stack's drop counters.
pub struct Egress {
    pub link: LinkInfo,
    pub queue: Batch,
    pub drops: Drops,
    pub pool: Pool,
    /// Whether the link does scatter-gather, so that frames may have tails.
    pub gathers: bool,
    /// The bytes of the tails that were queued since the queue was last empty.
    pub tails_len: usize,
}

impl Egress {
    pub fn new(link: LinkInfo, pool: Option<Pool>) -> Self {
        let pool = pool.unwrap_or_else(|| Pool::new(SMALL_BUFFERS, LARGE_BUFFERS));
        let (queue, drops) = (Batch::new(QUEUE_LEN), Drops::default());
        Self { link, pool, queue, drops, gathers: false, tails_len: 0 }
    }

    /// Whether a frame of any size can be made and queued.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.queue.room() > 0 && self.pool.has_every_size() && self.tails_len < MAX_TAILS_LEN
    }

    /// Attaches static data to the end of a packet, without copying it.
    #[inline]
    pub fn add_tail(&mut self, packet: &mut Packet, tail: &'static [u8]) {
        packet.set_tail(tail);
        self.tails_len += tail.len();
    }

    /// Takes a transmit buffer, or counts a drop if there is none.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<Packet> {
        let packet = self.pool.take(len);
        if packet.is_none() {
            self.drops.count(DropReason::TransmitFull);
        }
        packet
    }

    /// Queues a complete frame, or counts a drop if the queue is full.
    #[inline]
    pub fn push(&mut self, frame: Packet) {
        if !self.queue.push(frame) {
            self.drops.count(DropReason::TransmitFull);
        }
    }

    /// Fills in a frame's destination MAC address, and queues the frame.
    #[inline]
    pub fn push_to(&mut self, mut frame: Packet, destination: Mac) {
        frame[..6].copy_from_slice(&destination.0);
        self.push(frame);
    }

    /// Prepends the IP and Ethernet headers to a TCP segment or UDP datagram, and sets up its
    /// checksum. The destination MAC address is left for [`push_to`](Self::push_to).
    /// `more` bytes of data will follow the packet, which needs checksum offload.
    #[inline]
    pub fn frame_transport(
        &self,
        packet: &mut Packet,
        more: usize,
        ips: AddressPair,
        protocol: IpProtocol,
        hop_limit: u8,
    ) {
        let offset: u16 = if protocol == IpProtocol::Tcp { 16 } else { 6 };
        let sum = ips.pseudo_sum(protocol, packet.wire_len() + more);
        packet[usize::from(offset)..][..2].copy_from_slice(&sum.to_be_bytes());
        self.frame_ip(packet, more, ips, protocol, hop_limit);
        let start = if ips.source.is_ipv6() { 14 + 40 } else { 14 + 20 };
        packet.offload_mut().checksum = Checksum::Partial { start, offset };
        if let Some(segmentation) = &mut packet.offload_mut().segmentation {
            segmentation.header_len += start;
            segmentation.ipv6 = ips.source.is_ipv6();
        }
        if !self.link.checksum_offload {
            complete_checksum(packet);
        }
    }

    /// Prepends the IP and Ethernet headers.
    #[inline]
    fn frame_ip(
        &self,
        packet: &mut Packet,
        more: usize,
        ips: AddressPair,
        protocol: IpProtocol,
        hop_limit: u8,
    ) {
        let (source, destination) = (ips.source.into(), ips.destination.into());
        let header =
            IpRepr::new(source, destination, protocol, packet.wire_len() + more, hop_limit);
        let (front, ipv6) = (packet.prepend(header.header_len()), ips.source.is_ipv6());
        header.emit(&mut *front, &ChecksumCapabilities::ignored());
        if !ipv6 {
            let sum = !checksum::data(&front[..IPV4_HEADER_LEN]);
            Ipv4Packet::new_unchecked(front).set_checksum(sum);
        }
        self.frame(packet, if ipv6 { EthernetProtocol::Ipv6 } else { EthernetProtocol::Ipv4 });
    }

    /// Prepends an Ethernet header without its destination.
    #[inline]
    fn frame(&self, packet: &mut Packet, kind: EthernetProtocol) {
        let mut header = EthernetFrame::new_unchecked(packet.prepend(ETHERNET_HEADER_LEN));
        header.set_src_addr(EthernetAddress(self.link.mac.0));
        header.set_ethertype(kind);
    }

    /// Queues an ARP message. It is broadcast unless `to` is given.
    fn arp(
        &mut self,
        operation: ArpOperation,
        source: Ipv4Addr,
        target: Ipv4Addr,
        to: Option<Mac>,
    ) {
        let message = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: EthernetAddress(self.link.mac.0),
            source_protocol_addr: source,
            target_hardware_addr: EthernetAddress(to.map_or([0; 6], |mac| mac.0)),
            target_protocol_addr: target,
        };
        let Some(mut packet) = self.take(message.buffer_len()) else { return };
        message.emit(&mut ArpPacket::new_unchecked(&mut *packet));
        self.frame(&mut packet, EthernetProtocol::Arp);
        self.push_to(packet, to.unwrap_or(Mac::BROADCAST));
    }

    /// Answers an ARP probe for one of our addresses (RFC 5227).
    pub fn defend(&mut self, address: Ipv4Addr, prober: Mac) {
        self.arp(ArpOperation::Reply, address, Ipv4Addr::UNSPECIFIED, Some(prober));
    }

    /// Sends an ARP request or a neighbour solicitation for `target`.
    pub fn solicit(&mut self, source: IpAddr, target: IpAddr) {
        let mac = EthernetAddress(self.link.mac.0);
        match (source, target) {
            (IpAddr::V4(source), IpAddr::V4(target)) => {
                self.arp(ArpOperation::Request, source, target, None)
            }
            (IpAddr::V6(source), IpAddr::V6(target_addr)) => {
                let group = 0xff02 << 112 | 0x1_ff00_0000 | target_addr.to_bits() & 0xff_ffff;
                let message = NdiscRepr::NeighborSolicit { target_addr, lladdr: Some(mac.into()) };
                self.multicast(source, group.into(), message);
            }
            _ => {}
        }
    }

    /// Sends a gratuitous ARP or an unsolicited neighbour advertisement, to correct stale caches.
    pub fn announce(&mut self, address: IpAddr) {
        match address {
            IpAddr::V4(_) => self.solicit(address, address),
            IpAddr::V6(target_addr) => {
                let lladdr = Some(EthernetAddress(self.link.mac.0).into());
                let flags = NdiscNeighborFlags::OVERRIDE;
                let message = NdiscRepr::NeighborAdvert { flags, target_addr, lladdr };
                self.multicast(target_addr, ALL_NODES, message);
            }
        }
    }

    /// Sends a neighbour discovery message to a multicast group.
    pub fn multicast(&mut self, source: Ipv6Addr, group: Ipv6Addr, message: NdiscRepr<'_>) {
        let message = Icmpv6Repr::Ndisc(message);
        let Some(mut packet) = self.take(message.buffer_len()) else { return };
        packet.fill(0);
        let mut body = Icmpv6Packet::new_unchecked(&mut *packet);
        message.emit(&source, &group, &mut body, &ChecksumCapabilities::default());
        let ips = AddressPair { source: source.into(), destination: group.into() };
        self.frame_ip(&mut packet, 0, ips, IpProtocol::Icmpv6, u8::MAX);
        self.push_to(packet, multicast_mac(group.into()));
    }
}

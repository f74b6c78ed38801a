//! Outgoing frames: their IP and Ethernet headers, and the transmit queue.

use core::net::IpAddr;

use pinnace_discovery::Frame;
use pinnace_dma::{Batch, Checksum, LinkInfo, Mac, Packet, Pool, checksum};
use pinnace_wire::{IpHeader, complete_checksum};
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{
        ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, IPV4_HEADER_LEN,
        IpProtocol, IpRepr, Ipv4Packet,
    },
};

use crate::{DropReason, Drops};

const QUEUE_LEN: usize = 128;
/// The most frames that wait for their next hop to be resolved.
pub const MAX_PENDING: usize = 128;
const SMALL_BUFFERS: usize = QUEUE_LEN + MAX_PENDING + 1;
const LARGE_BUFFERS: usize = 4;
/// The limit on queued tail bytes. A tail is static data that a frame refers to without a copy. It
/// takes no buffer, but a download that queued more would delay every other connection.
const MAX_TAILS_LEN: usize = LARGE_BUFFERS << 16;
pub const HOP_LIMIT: u8 = 64;
/// The constant parts of the first two words of an IPv4 header with no options (RFC 791, 3.1).
const VERSION_AND_LEN: u32 = 0x4500_0000;
const DONT_FRAGMENT: u32 = 0x4000;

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

    /// Prepends the IP and Ethernet headers. Those for IPv4 are written as whole words.
    #[inline(always)]
    fn frame_ip(
        &self,
        packet: &mut Packet,
        more: usize,
        ips: AddressPair,
        protocol: IpProtocol,
        hop_limit: u8,
    ) {
        let len = u16::try_from(IPV4_HEADER_LEN + packet.wire_len() + more);
        let (IpAddr::V4(source), IpAddr::V4(destination), Ok(len)) =
            (ips.source, ips.destination, len)
        else {
            return self.frame_any_ip(packet, more, ips, protocol, hop_limit);
        };
        let third = u32::from(hop_limit) << 24 | u32::from(u8::from(protocol)) << 16;
        let mut words = [
            VERSION_AND_LEN | u32::from(len),
            DONT_FRAGMENT,
            third,
            source.to_bits(),
            destination.to_bits(),
        ];
        words[2] |= u32::from(!checksum::words(&words));
        packet.prepend(IPV4_HEADER_LEN).copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        self.frame(packet, EthernetProtocol::Ipv4);
    }

    /// [`frame_ip`](Self::frame_ip), for either version.
    #[inline(never)]
    fn frame_any_ip(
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

    /// Fills in the source MAC address of a control frame that was built in this pool, or counts a
    /// drop if there was no buffer for it.
    pub fn adopt(&mut self, frame: Option<Packet>) -> Option<Packet> {
        let Some(mut frame) = frame else {
            self.drops.count(DropReason::TransmitFull);
            return None;
        };
        frame[6..12].copy_from_slice(&self.link.mac.0);
        Some(frame)
    }

    /// Queues the discovery message that `build` makes with our MAC address and our pool.
    pub fn send(&mut self, build: impl FnOnce(Mac, &Pool) -> Option<Frame>) {
        let (to, frame) = build(self.link.mac, &self.pool).map(|it| (it.to, it.packet)).unzip();
        if let Some((frame, to)) = self.adopt(frame).zip(to) {
            self.push_to(frame, to);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_path_writes_the_headers_that_smoltcp_does() {
        let mac = Mac([2, 3, 4, 5, 6, 7]);
        let link = LinkInfo { mac, mtu: 1500, checksum_offload: true, segmentation_offload: true };
        let egress = Egress::new(link, None);
        for (byte, more) in (0..=255).zip((0..65_500).step_by(255)) {
            let ips = AddressPair {
                source: [byte, 1, 255, 3].into(),
                destination: [255, byte, 0, byte].into(),
            };
            let [short, any] = [Egress::frame_ip, Egress::frame_any_ip].map(|frame| {
                let mut packet = egress.pool.take(8).unwrap();
                frame(&egress, &mut packet, more, ips, IpProtocol::Tcp, byte);
                packet[6..34].to_vec()
            });
            assert_eq!(short, any);
        }
    }
}

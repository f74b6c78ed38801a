//! TCP frames to test a NIC with.

use std::{net::Ipv4Addr, num::NonZeroU16};

use pinnace_dma::{Checksum, Mac, Packet, Pool, Segmentation};
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{
        EthernetAddress, EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, Ipv4Repr,
        TcpPacket, checksum,
    },
};

/// From the range that is set aside for testing devices (RFC 2544).
const SOURCE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const DESTINATION: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const TCP_START: u16 = 14 + 20;
const HEADERS_LEN: u16 = TCP_START + 20;
const SEGMENT_LEN: NonZeroU16 = NonZeroU16::new(1460).unwrap();

/// One TCP flow from a NIC to itself.
#[derive(Clone, Copy, Debug)]
pub struct TestFlow {
    /// The NIC's address.
    pub mac: Mac,
    /// The source port, which distinguishes the flow from others.
    pub port: u16,
}

impl TestFlow {
    /// Builds a frame that needs checksum offload, and segmentation offload if it is long.
    pub fn frame(self, pool: &Pool, payload: &[u8]) -> Option<Packet> {
        let mut packet = pool.take(usize::from(HEADERS_LEN) + payload.len())?;
        packet.fill(0);
        let mut ethernet = EthernetFrame::new_unchecked(&mut *packet);
        ethernet.set_src_addr(EthernetAddress(self.mac.0));
        ethernet.set_dst_addr(EthernetAddress(self.mac.0));
        ethernet.set_ethertype(EthernetProtocol::Ipv4);
        let (mut ip, payload_len) =
            (Ipv4Packet::new_unchecked(ethernet.payload_mut()), 20 + payload.len());
        Ipv4Repr {
            src_addr: SOURCE,
            dst_addr: DESTINATION,
            next_header: IpProtocol::Tcp,
            payload_len,
            hop_limit: 1,
        }
        .emit(&mut ip, &ChecksumCapabilities::default());
        let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
        tcp.set_src_port(self.port);
        tcp.set_dst_port(9);
        tcp.set_header_len(20);
        tcp.set_ack(true);
        tcp.payload_mut().copy_from_slice(payload);
        let len = u32::try_from(payload_len).ok()?;
        tcp.set_checksum(checksum::pseudo_header(
            &SOURCE.into(),
            &DESTINATION.into(),
            IpProtocol::Tcp,
            len,
        ));
        let offload = packet.offload_mut();
        offload.checksum = Checksum::Partial { start: TCP_START, offset: 16 };
        offload.segmentation = (payload.len() > SEGMENT_LEN.get().into()).then_some(Segmentation {
            size: SEGMENT_LEN,
            header_len: HEADERS_LEN,
            ipv6: false,
        });
        Some(packet)
    }

    /// Parses a test frame into its source port, sequence number and payload. `None` if a checksum
    /// is wrong.
    pub fn read(frame: &[u8]) -> Option<(u16, usize, &[u8])> {
        let ip =
            Ipv4Packet::new_checked(frame.get(14..)?).ok().filter(Ipv4Packet::verify_checksum)?;
        let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
        let sequence = usize::try_from(tcp.seq_number().0).ok()?;
        tcp.verify_checksum(&SOURCE.into(), &DESTINATION.into())
            .then(|| (tcp.src_port(), sequence, tcp.payload()))
    }
}

//! Reads from a frame's headers what decides which guest gets it, and builds resets.

use std::net::SocketAddr;

use pinnace_dma::{Packet, Pool};
use pinnace_wire::{IpBuilder, IpHeader, Protocol};
use smoltcp::wire::{
    DHCP_CLIENT_PORT, ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol, Icmpv4Message,
    Icmpv6Message, TCP_HEADER_LEN, TcpPacket, TcpSeqNumber, UDP_HEADER_LEN, UdpPacket,
};

/// So many bytes of a frame hold all that [`classify`] reads.
pub const HEADERS_LEN: usize = 96;
const HOP_LIMIT: u8 = 64;

/// The two ends of a TCP connection or a UDP exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowKey {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub is_tcp: bool,
}

impl FlowKey {
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }
}

/// The destination and source addresses of an Ethernet header.
pub type Macs = [[u8; 6]; 2];

/// What is tracked of a TCP segment. For a UDP datagram it is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub macs: Macs,
    pub sequence: TcpSeqNumber,
    pub acknowledged: Option<TcpSeqNumber>,
    pub data_len: usize,
    pub is_syn: bool,
    pub is_fin: bool,
    pub is_reset: bool,
}

impl Segment {
    /// The sequence number that follows this segment.
    pub fn end(&self) -> TcpSeqNumber {
        self.sequence + self.data_len + usize::from(self.is_syn) + usize::from(self.is_fin)
    }
}

/// Whom a frame concerns.
#[derive(Debug)]
pub enum Class {
    /// The guest that has this flow.
    Flow(FlowKey, Segment),
    /// One guest, since each would answer it.
    Request,
    /// Every guest, as ARP, neighbour discovery, DHCP and ICMP errors do.
    Shared,
}

pub fn classify(frame: &[u8]) -> Class {
    try_classify(frame).unwrap_or(Class::Shared)
}

fn try_classify(frame: &[u8]) -> Option<Class> {
    let ethernet = EthernetFrame::new_checked(frame).ok()?;
    let ip = match ethernet.ethertype() {
        EthernetProtocol::Ipv4 => IpHeader::parse_v4(ethernet.payload()).ok()?,
        EthernetProtocol::Ipv6 => IpHeader::parse_v6(ethernet.payload()).ok()?,
        _ => return None,
    };
    let payload = ethernet.payload().get(ip.payload_start..)?;
    let flow = |source, destination, segment| {
        let (source, destination) =
            ((ip.source, source).into(), (ip.destination, destination).into());
        Class::Flow(FlowKey { source, destination, is_tcp: ip.protocol == Protocol::TCP }, segment)
    };
    Some(match ip.protocol {
        _ if ip.fragment.is_some() => Class::Request,
        Protocol::TCP => {
            let tcp = TcpPacket::new_unchecked(payload.get(..TCP_HEADER_LEN)?);
            let data_start = ip.payload_start + usize::from(tcp.header_len());
            let segment = Segment {
                macs: [ethernet.dst_addr().0, ethernet.src_addr().0],
                sequence: tcp.seq_number(),
                acknowledged: tcp.ack().then(|| tcp.ack_number()),
                data_len: ip.total_len.saturating_sub(data_start),
                is_syn: tcp.syn(),
                is_fin: tcp.fin(),
                is_reset: tcp.rst(),
            };
            flow(tcp.src_port(), tcp.dst_port(), segment)
        }
        Protocol::UDP => {
            let udp = UdpPacket::new_unchecked(payload.get(..UDP_HEADER_LEN)?);
            match [udp.src_port(), udp.dst_port()] {
                ports if ports.contains(&DHCP_CLIENT_PORT) => Class::Shared,
                [source, destination] => flow(source, destination, Segment::default()),
            }
        }
        Protocol::ICMP if *payload.first()? == u8::from(Icmpv4Message::EchoRequest) => {
            Class::Request
        }
        Protocol::ICMPV6 if *payload.first()? == u8::from(Icmpv6Message::EchoRequest) => {
            Class::Request
        }
        _ => Class::Shared,
    })
}

/// A reset to send on a guest's behalf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reset {
    pub key: FlowKey,
    pub macs: Macs,
    pub sequence: TcpSeqNumber,
    /// Whether it goes to the guest instead, to say that another has the port. It then acknowledges its own
    /// sequence number, which the guest's TCP knows as that sign.
    pub is_conflict: bool,
}

impl Reset {
    pub fn build(&self, pool: &Pool) -> Option<Packet> {
        let (FlowKey { source, destination, .. }, mut header) = (self.key, [0; TCP_HEADER_LEN]);
        let mut tcp = TcpPacket::new_unchecked(&mut header[..]);
        tcp.set_src_port(source.port());
        tcp.set_dst_port(destination.port());
        tcp.set_seq_number(self.sequence);
        tcp.set_header_len(u8::try_from(TCP_HEADER_LEN).ok()?);
        tcp.set_rst(true);
        if self.is_conflict {
            tcp.set_ack(true);
            tcp.set_ack_number(self.sequence);
        }
        let ip = IpBuilder {
            source: source.ip(),
            destination: destination.ip(),
            protocol: Protocol::TCP,
            hop_limit: HOP_LIMIT,
        };
        let mut frame = ip.build(pool, &header, &[])?;
        frame[..ETHERNET_HEADER_LEN - 2].copy_from_slice(self.macs.as_flattened());
        Some(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_reads_back_and_no_prefix_of_it_causes_a_panic() {
        for [source, destination] in [["10.0.0.2:80", "10.0.0.1:5"], ["[fd::2]:80", "[fd::1]:5"]] {
            let (source, destination) = (source.parse().unwrap(), destination.parse().unwrap());
            let key = FlowKey { source, destination, is_tcp: true };
            let reset = Reset {
                key,
                macs: [[1; 6], [2; 6]],
                sequence: TcpSeqNumber(-7),
                is_conflict: false,
            };
            let frame = reset.build(&Pool::new(1, 0)).unwrap();
            let Class::Flow(key, segment) = classify(&frame) else { panic!() };
            assert_eq!(
                Reset { key, macs: segment.macs, sequence: segment.sequence, ..reset },
                reset
            );
            assert!(segment.is_reset && segment.end() == segment.sequence);
            assert!((0..frame.len()).all(|len| matches!(classify(&frame[..len]), Class::Shared)));
        }
    }
}

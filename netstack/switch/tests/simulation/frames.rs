//! Test frames. smoltcp builds and checks them, so that the switch is not tested against itself.

use std::net::{IpAddr, SocketAddr};

use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{
        Icmpv4Packet, Icmpv6Packet, IpProtocol, IpRepr, Ipv4Packet, Ipv6Packet, TcpPacket,
        UdpPacket,
    },
};

use crate::bed::UPLINK_MAC;

pub const STATION: [u8; 6] = [2, 0, 0, 0, 0, 9];
pub const FIN: u8 = 0x11;
pub const SYN: u8 = 0x02;
pub const SYN_ACK: u8 = 0x12;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

pub fn end(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

pub fn ip(from: IpAddr, to: IpAddr, protocol: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let header = IpRepr::new(from.into(), to.into(), protocol, payload.len(), 64);
    let mut bytes = vec![0; header.header_len()];
    header.emit(&mut bytes[..], &ChecksumCapabilities::default());
    [
        &UPLINK_MAC.0[..],
        &STATION,
        if from.is_ipv4() { &[8, 0] } else { &[0x86, 0xdd] },
        &bytes,
        payload,
    ]
    .concat()
}

pub fn tcp(from: &str, to: &str, flags: u8, data: &[u8]) -> Vec<u8> {
    let (from, to) = (end(from), end(to));
    let head = [
        &from.port().to_be_bytes()[..],
        &to.port().to_be_bytes(),
        &[0, 0, 1, 0, 0, 0, 2, 0, 0x50, flags],
        &[1; 6],
    ];
    let mut segment = TcpPacket::new_unchecked([&head.concat(), data].concat());
    segment.fill_checksum(&from.ip().into(), &to.ip().into());
    ip(from.ip(), to.ip(), IpProtocol::Tcp, &segment.into_inner())
}

pub fn udp(from: &str, to: &str, data: &[u8]) -> Vec<u8> {
    let (from, to, len) = (end(from), end(to), u16::try_from(8 + data.len()).unwrap());
    let mut datagram = UdpPacket::new_unchecked(
        [[from.port(), to.port(), len, 0].map(u16::to_be_bytes).as_flattened(), data].concat(),
    );
    datagram.fill_checksum(&from.ip().into(), &to.ip().into());
    ip(from.ip(), to.ip(), IpProtocol::Udp, &datagram.into_inner())
}

/// An ICMP message of type `kind`. `rest` is the bytes after the checksum.
pub fn icmp(from: &str, to: &str, kind: u8, rest: &[u8]) -> Vec<u8> {
    let (from, to, mut message): (IpAddr, IpAddr, _) =
        (from.parse().unwrap(), to.parse().unwrap(), [&[kind, 0, 0, 0], rest].concat());
    if let (IpAddr::V6(from), IpAddr::V6(to)) = (from, to) {
        Icmpv6Packet::new_unchecked(&mut message).fill_checksum(&from, &to);
    } else {
        Icmpv4Packet::new_unchecked(&mut message).fill_checksum();
    }
    ip(from, to, if from.is_ipv4() { IpProtocol::Icmp } else { IpProtocol::Icmpv6 }, &message)
}

/// The source, destination and data of a TCP or UDP frame, whose checksums must be right.
#[track_caller]
pub fn read(frame: &[u8]) -> (SocketAddr, SocketAddr, Vec<u8>) {
    let (from, to, protocol, payload): (IpAddr, IpAddr, _, _) = if frame[12] == 8 {
        let packet = Ipv4Packet::new_checked(&frame[14..]).unwrap();
        assert!(packet.verify_checksum());
        (packet.src_addr().into(), packet.dst_addr().into(), packet.next_header(), packet.payload())
    } else {
        let packet = Ipv6Packet::new_checked(&frame[14..]).unwrap();
        (packet.src_addr().into(), packet.dst_addr().into(), packet.next_header(), packet.payload())
    };
    let (right, data) = if protocol == IpProtocol::Tcp {
        let segment = TcpPacket::new_checked(payload).unwrap();
        (segment.verify_checksum(&from.into(), &to.into()), segment.payload())
    } else {
        let datagram = UdpPacket::new_checked(payload).unwrap();
        (datagram.verify_checksum(&from.into(), &to.into()), datagram.payload())
    };
    assert!(right, "a wrong checksum in {frame:02x?}");
    let port = |at: usize| u16::from_be_bytes([payload[at], payload[at + 1]]);
    ((from, port(0)).into(), (to, port(2)).into(), data.into())
}

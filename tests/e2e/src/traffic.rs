//! Traffic from more clients than a process has descriptors: SYN floods, malformed packets and
//! idle connections.

use std::{
    io::BufReader,
    net::{Ipv4Addr, SocketAddrV4, TcpStream},
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::net::{self, AddressFamily, SendFlags, SocketType, ipproto, sockopt};
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket},
};

use crate::{Client, TIMEOUT};

/// The source network of spoofed packets. A test gives it a blackhole route.
pub const SPOOFED_NETWORK: &str = "10.77.0.0/16";

/// Sends SYNs from this thread's namespace, each from another address or port.
pub struct SynFlood {
    socket: OwnedFd,
    sent: u32,
}

impl SynFlood {
    /// Opens a raw socket in this thread's namespace.
    pub fn open() -> Self {
        Self {
            socket: net::socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::RAW)).unwrap(),
            sent: 0,
        }
    }

    /// Sends `count` SYNs.
    pub fn send(&mut self, to: SocketAddrV4, count: u32) {
        for _ in 0..count {
            self.sent += 1;
            let ([a, b, c, _], mut bytes) = (self.sent.to_le_bytes(), [0; 40]);
            let (src_addr, dst_addr) = (Ipv4Addr::new(10, 77, c, b), *to.ip());
            let ip = Ipv4Repr {
                src_addr,
                dst_addr,
                next_header: IpProtocol::Tcp,
                payload_len: 20,
                hop_limit: 64,
            };
            ip.emit(
                &mut Ipv4Packet::new_unchecked(&mut bytes[..]),
                &ChecksumCapabilities::default(),
            );
            let mut tcp = TcpPacket::new_unchecked(&mut bytes[20..]);
            tcp.set_src_port(1024 + u16::from(a));
            tcp.set_dst_port(to.port());
            tcp.set_header_len(20);
            tcp.set_syn(true);
            tcp.set_window_len(60_000);
            tcp.fill_checksum(&src_addr.into(), &dst_addr.into());
            net::sendto(&self.socket, &bytes, SendFlags::empty(), &to).unwrap();
        }
    }
}

/// Sends `count` random packets from spoofed addresses to `to`, with odd options, fragments and
/// protocols. Their TCP checksums are valid, so that they reach the parser behind that check.
/// A packet that the kernel refuses to send is skipped.
pub fn send_malformed_packets(to: SocketAddrV4, random: &mut impl Iterator<Item = u8>, count: u32) {
    let (socket, mut byte) = (SynFlood::open().socket, || random.next().unwrap());
    for _ in 0..count {
        let mut bytes = Vec::from_iter((0..44 + usize::from(byte())).map(|_| byte()));
        let (source, protocol) =
            (Ipv4Addr::new(10, 77, 0, byte()), [6, 6, 6, 17, 1, byte()][usize::from(byte() % 6)]);
        let header_len = if byte() < 16 { 24 } else { 20 };
        (bytes[0], bytes[9]) = (0x40 | (header_len / 4), protocol);
        if byte() >= 32 {
            bytes[6..8].fill(0);
        }
        bytes[12..20].copy_from_slice([source, *to.ip()].map(|it| it.octets()).as_flattened());
        let mut tcp = TcpPacket::new_unchecked(&mut bytes[header_len.into()..]);
        tcp.set_dst_port(to.port());
        tcp.fill_checksum(&source.into(), &(*to.ip()).into());
        let _ = net::sendto(&socket, &bytes, SendFlags::DONTWAIT, &to);
    }
}

/// Opens `count` connections from 10.0.0.10 onwards, which must be local, and makes a request on
/// each. Every hundredth is returned. Linux forgets the others without telling the server.
pub fn idle_clients(to: SocketAddrV4, count: u32) -> Vec<Client> {
    let connect = |index: u32| {
        let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        let [low, high, ..] = (index % 50_000).to_le_bytes();
        let address = Ipv4Addr::from_bits(0x0a00_000a + index / 50_000);
        net::bind(&socket, &SocketAddrV4::new(address, 1024 + u16::from_le_bytes([low, high])))
            .unwrap();
        net::connect(&socket, &to).unwrap();
        let stream = TcpStream::from(socket);
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut client = Client(BufReader::new(stream));
        assert_eq!(client.get("/index.html").status, 200);
        // This sends the delayed ACK at once.
        sockopt::set_tcp_quickack(client.0.get_ref(), true).unwrap();
        if index.is_multiple_of(100) {
            return Some(client);
        }
        let (socket, on) = (client.0.get_ref().as_raw_fd(), 1i32);
        // SAFETY: `setsockopt` reads only the four bytes of `on`.
        let result = unsafe {
            libc::setsockopt(socket, libc::IPPROTO_TCP, libc::TCP_REPAIR, (&raw const on).cast(), 4)
        };
        assert_eq!(result, 0);
        None
    };
    (0..count).filter_map(connect).collect()
}

/// Makes Linux put an extension header with only padding on each packet of `stream`. `option` is
/// `IPV6_HOPOPTS` or `IPV6_DSTOPTS`.
pub fn add_ipv6_padding(stream: &std::net::TcpStream, option: i32) {
    let (header, descriptor) =
        ([0u8, 0, 1, 4, 0, 0, 0, 0], std::os::fd::AsRawFd::as_raw_fd(stream));
    // SAFETY: the call only reads the eight bytes that it is given.
    let failed = unsafe {
        libc::setsockopt(descriptor, libc::IPPROTO_IPV6, option, header.as_ptr().cast(), 8)
    };
    assert_eq!(failed, 0);
}

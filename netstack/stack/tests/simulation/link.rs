//! Scripted hosts and routers on the link of the stack at 10.0.0.1 and fd00::1, for either IP version.

use std::{net::IpAddr, time::Duration};

use pinnace_dma::{Mac, checksum};
use pinnace_stack::Event;

use crate::bed::{Node, mac};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;
pub const OWN_LINK_LOCAL: &str = "fe80::ff:fe00:1";

pub fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn octets(text: &str) -> Vec<u8> {
    match address(text) {
        IpAddr::V4(it) => it.octets().into(),
        IpAddr::V6(it) => it.octets().into(),
    }
}

/// `message` with its checksum filled in.
pub fn summed([from, to]: [&str; 2], protocol: u8, message: &[u8]) -> Vec<u8> {
    let (mut message, ends) = (message.to_vec(), [from, to].map(address));
    let pseudo =
        if protocol <= 2 { 0 } else { checksum::pseudo_header(ends, protocol, message.len()) };
    let sum = !checksum::combine(&[pseudo, checksum::data(&message)]);
    let at = match protocol {
        TCP => 16,
        UDP => 6,
        _ => 2,
    };
    message[at..at + 2].copy_from_slice(&sum.to_be_bytes());
    message
}

/// A frame from the MAC address of `host`, whose payload is taken as it is.
pub fn raw(
    host: u8,
    [from, to]: [&str; 2],
    protocol: u8,
    hop_limit: u8,
    payload: &[u8],
) -> Vec<u8> {
    let len = |added| u16::try_from(payload.len() + added).unwrap().to_be_bytes();
    let mut header = match address(from) {
        IpAddr::V4(_) => {
            [&[8, 0, 0x45, 0][..], &len(20), &[0, 0, 0, 0, hop_limit, protocol, 0, 0]].concat()
        }
        IpAddr::V6(_) => {
            [&[0x86, 0xdd, 0x60, 0, 0, 0][..], &len(0), &[protocol, hop_limit]].concat()
        }
    };
    header.extend([octets(from), octets(to)].concat());
    if address(from).is_ipv4() {
        let sum = !checksum::data(&header[2..]);
        header[12..14].copy_from_slice(&sum.to_be_bytes());
    }
    [&mac(1).0[..], &mac(host).0, &header, payload].concat()
}

/// A frame with the hop limit of discovery messages, and with its checksum filled in.
pub fn packet(host: u8, ends: [&str; 2], protocol: u8, message: &[u8]) -> Vec<u8> {
    raw(host, ends, protocol, 255, &summed(ends, protocol, message))
}

/// An ARP message from the MAC address of `host`.
pub fn arp(host: u8, operation: u8, [from, to]: [&str; 2]) -> Vec<u8> {
    let fixed = [8, 6, 0, 1, 8, 0, 6, 4, 0, operation];
    [&[0xff; 6][..], &mac(host).0, &fixed, &mac(host).0, &octets(from), &[0; 6], &octets(to)]
        .concat()
}

/// A neighbour advertisement of `target` with these flags.
pub fn neighbour_advert(host: u8, [target, to]: [&str; 2], flags: u8) -> Vec<u8> {
    let message =
        [&[136, 0, 0, 0, flags, 0, 0, 0][..], &octets(target), &[2, 1], &mac(host).0].concat();
    packet(host, [target, to], ICMPV6, &message)
}

/// A SYN to port 80 that offers a large MSS.
pub fn syn() -> [u8; 24] {
    [9, 9, 0, 80, 0, 0, 0, 9, 0, 0, 0, 0, 0x60, 2, 255, 0, 0, 0, 0, 0, 2, 4, 35, 0]
}

/// An IP packet that the stack has sent.
#[derive(Debug)]
pub struct Sent {
    pub to: Mac,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub payload: Vec<u8>,
}

impl Sent {
    fn parse(frame: &[u8]) -> Option<Self> {
        let parse = if frame[12] == 8 {
            pinnace_wire::IpHeader::parse_v4
        } else {
            pinnace_wire::IpHeader::parse_v6
        };
        let header = parse(&frame[14..]).ok().filter(|_| frame[13] != 6)?;
        Some(Self {
            to: Mac(*frame.first_chunk()?),
            source: header.source,
            destination: header.destination,
            protocol: header.protocol.0,
            payload: header.payload(&frame[14..]).ok()?.into(),
        })
    }

    pub fn is(&self, protocol: u8, kind: u8) -> bool {
        self.protocol == protocol && self.payload[0] == kind
    }
}

/// The stack, and the neighbours that answer its requests.
pub struct Link {
    pub node: Node,
    /// The address of each live neighbour, and the last byte of its MAC address.
    pub alive: Vec<(&'static str, u8)>,
    /// The ARP frames that the stack has sent.
    pub arps: Vec<Vec<u8>>,
}

impl Link {
    pub fn new(
        change: impl FnOnce(&mut pinnace_stack::Config),
        alive: &[(&'static str, u8)],
    ) -> Self {
        Self { node: Node::configured(1, false, change), alive: alive.into(), arps: Vec::new() }
    }

    /// Lets time pass, and returns the IP packets that the stack sends.
    pub fn run(&mut self, millis: u64) -> Vec<Sent> {
        let (until, mut sent) = (self.node.now + Duration::from_millis(millis), Vec::new());
        for _ in 0..100_000 {
            self.node.step(Duration::ZERO);
            for frame in std::mem::take(&mut self.node.wire.outbox) {
                self.answer(&frame);
                sent.extend(Sent::parse(&frame));
                self.arps.extend(Some(frame).filter(|it| it[13] == 6));
            }
            if self.node.wire.inbox.is_empty() && self.node.now == until {
                return sent;
            } else if self.node.wire.inbox.is_empty() {
                self.node.now = self.node.stack.deadline().clamp(self.node.now, until);
            }
        }
        panic!("the stack spins");
    }

    fn answer(&mut self, frame: &[u8]) {
        for &(neighbour, host) in
            self.alive.iter().filter(|it| frame[0] & 1 == 1 || frame[5] == it.1)
        {
            let wanted = octets(neighbour);
            if frame[13] == 6 && frame[21] == 1 && frame[38..42] == *wanted {
                let asker = IpAddr::from(*frame[28..].first_chunk::<4>().unwrap()).to_string();
                self.node.wire.inbox.push_back(arp(host, 2, [neighbour, &asker]));
            } else if let Some(asked) =
                Sent::parse(frame).filter(|it| it.is(ICMPV6, 135) && it.payload[8..24] == *wanted)
            {
                let source = asked.source.to_string();
                let (to, flags) = if asked.source.is_unspecified() {
                    ("ff02::1", 0xa0)
                } else {
                    (&*source, 0xe0)
                };
                self.node.wire.inbox.push_back(neighbour_advert(host, [neighbour, to], flags));
            }
        }
    }

    /// Delivers a frame, and returns what the stack sends at once.
    pub fn send(&mut self, frame: Vec<u8>) -> Vec<Sent> {
        self.node.wire.inbox.push_back(frame);
        self.run(0)
    }

    /// Pings the second of `ends` from the first. Returns the host whose MAC address gets the reply.
    pub fn ping(&mut self, ends: [&str; 2]) -> Option<u8> {
        let (protocol, request, reply) =
            if address(ends[0]).is_ipv4() { (ICMP, 8, 0) } else { (ICMPV6, 128, 129) };
        let sent = self.send(packet(99, ends, protocol, &[request, 0, 0, 0, 0, 1, 0, 1]));
        sent.iter().find(|it| it.is(protocol, reply)).map(|it| it.to.0[5])
    }

    /// The MSS that the stack offers to a client.
    pub fn mss(&mut self, ends: [&str; 2]) -> u16 {
        let listener = self.node.stack.tcp().listen(80, 1).unwrap();
        let sent = self.send(packet(99, ends, TCP, &syn()));
        self.node.stack.tcp().unlisten(listener);
        let answer = &sent.iter().find(|it| it.protocol == TCP).unwrap().payload;
        assert_eq!(answer[20..22], [2, 4]);
        u16::from_be_bytes([answer[22], answer[23]])
    }

    pub fn has(&self, text: &str) -> bool {
        self.node.stack.addresses().iter().any(|net| net.addr() == address(text))
    }

    pub fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.node.stack.take_event()).collect()
    }
}

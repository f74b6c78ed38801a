//! Frames from a scripted peer to the stack at 10.0.0.1, and the stack's replies.

use std::time::Duration;

use pinnace_stack::{ConnectionId, ListenerId};
use smoltcp::{phy::ChecksumCapabilities, wire::*};

use crate::bed::{Node, SERVER, ip, mac};

fn ethernet(host: u8, kind: EthernetProtocol, payload: &[u8]) -> Vec<u8> {
    [&mac(1).0[..], &mac(host).0, &u16::from(kind).to_be_bytes(), payload].concat()
}

pub fn arp(host: u8, operation: ArpOperation) -> Vec<u8> {
    let mut bytes = [0; 28];
    ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: EthernetAddress(mac(host).0),
        source_protocol_addr: ip(host),
        target_hardware_addr: EthernetAddress(mac(1).0),
        target_protocol_addr: ip(1),
    }
    .emit(&mut ArpPacket::new_unchecked(&mut bytes[..]));
    ethernet(host, EthernetProtocol::Arp, &bytes)
}

/// An IPv4 packet. `fragment` gives its fragment offset and "more fragments" flag.
pub fn ipv4(
    host: u8,
    next_header: IpProtocol,
    payload: &[u8],
    fragment: Option<(u16, bool)>,
) -> Vec<u8> {
    let mut bytes = [&[0; 20], payload].concat();
    let mut packet = Ipv4Packet::new_unchecked(&mut bytes[..]);
    Ipv4Repr {
        src_addr: ip(host),
        dst_addr: ip(1),
        next_header,
        payload_len: payload.len(),
        hop_limit: 64,
    }
    .emit(&mut packet, &ChecksumCapabilities::default());
    if let Some((offset, more)) = fragment {
        packet.set_dont_frag(false);
        packet.set_frag_offset(offset);
        packet.set_more_frags(more);
        packet.fill_checksum();
    }
    ethernet(host, EthernetProtocol::Ipv4, &bytes)
}

/// A TCP segment that the stack sent.
#[derive(Debug)]
pub struct Segment {
    pub seq: TcpSeqNumber,
    pub ack: TcpSeqNumber,
    pub syn: bool,
    pub payload: Vec<u8>,
}

/// Removes what the stack has sent, and returns the TCP in it.
pub fn segments(node: &mut Node) -> Vec<Segment> {
    let frames =
        node.wire.outbox.drain(..).filter(|frame| frame[12..14] == [8, 0] && frame[23] == 6);
    let segment = |frame: Vec<u8>| {
        let tcp = TcpPacket::new_checked(&frame[34..]).unwrap();
        Segment {
            seq: tcp.seq_number(),
            ack: tcp.ack_number(),
            syn: tcp.syn(),
            payload: tcp.payload().into(),
        }
    };
    frames.map(segment).collect()
}

/// One end of a connection, whose every field the test chooses.
pub struct Peer {
    pub host: u8,
    pub port: u16,
    pub seq: TcpSeqNumber,
    pub ack: Option<TcpSeqNumber>,
    pub window: u16,
    pub sack: bool,
    pub blocks: [Option<(u32, u32)>; 3],
}

impl Peer {
    pub fn new(node: &mut Node, host: u8, port: u16, seq: i32) -> Self {
        node.wire.inbox.push_back(arp(host, ArpOperation::Request));
        Self {
            host,
            port,
            seq: TcpSeqNumber(seq),
            ack: None,
            window: 60_000,
            sack: false,
            blocks: [None; 3],
        }
    }

    pub fn segment(&self, control: TcpControl, payload: &[u8]) -> Vec<u8> {
        let repr = TcpRepr {
            src_port: self.port,
            dst_port: SERVER.port(),
            control,
            seq_number: self.seq,
            ack_number: self.ack,
            window_len: self.window,
            window_scale: None,
            max_seg_size: (control == TcpControl::Syn).then_some(1460),
            sack_permitted: self.sack && control == TcpControl::Syn,
            sack_ranges: self.blocks,
            timestamp: None,
            payload,
        };
        let mut bytes = vec![0; repr.buffer_len()];
        let (from, to) = (ip(self.host).into(), ip(1).into());
        repr.emit(
            &mut TcpPacket::new_unchecked(&mut bytes[..]),
            &from,
            &to,
            &ChecksumCapabilities::default(),
        );
        bytes
    }

    /// Sends a segment, and returns the answers of the next 20 milliseconds.
    pub fn send(&self, node: &mut Node, control: TcpControl, payload: &[u8]) -> Vec<Segment> {
        node.wire.inbox.push_back(ipv4(
            self.host,
            IpProtocol::Tcp,
            &self.segment(control, payload),
            None,
        ));
        node.step(Duration::ZERO);
        node.step(Duration::from_millis(20));
        segments(node)
    }

    /// Sends a SYN, and records the sequence number of the SYN-ACK.
    pub fn open(&mut self, node: &mut Node) {
        let answers = self.send(node, TcpControl::Syn, &[]);
        self.seq += 1;
        let answer = answers.iter().find(|answer| answer.syn && answer.ack == self.seq).unwrap();
        self.ack = Some(answer.seq + 1);
    }

    pub fn connect(&mut self, node: &mut Node, listener: ListenerId) -> ConnectionId {
        self.open(node);
        self.send(node, TcpControl::None, &[]);
        node.accept(listener).unwrap()
    }
}

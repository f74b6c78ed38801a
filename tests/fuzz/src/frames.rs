//! Frames for the stack and the switch, which are both 10.0.0.2 and fd00::2.

use std::net::{IpAddr, Ipv6Addr};

use pinnace_dma::{Batch, Link, LinkError, LinkInfo, Mac, Offload, Pool, checksum};

use crate::input::step;

pub const MAC: Mac = Mac([2, 0, 0, 0, 0, 2]);
const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const ADDRESSES: [&str; 2] = ["10.0.0.2/24", "fd00::2/64"];

/// A link with no offloads, on which one frame arrives.
#[derive(Default)]
pub struct TestLink {
    pub arriving: Option<(Vec<u8>, Offload)>,
    pub sent: Vec<Vec<u8>>,
}

impl Link for TestLink {
    fn info(&self) -> LinkInfo {
        LinkInfo { mac: MAC, mtu: 1500, checksum_offload: false, segmentation_offload: false }
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        if let Some((bytes, offload)) = self.arriving.take() {
            let mut frame = pool.take(bytes.len()).expect("buffers have leaked");
            frame.copy_from_slice(&bytes);
            *frame.offload_mut() = offload;
            batch.push(frame);
        }
        Ok(())
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        self.sent.extend(std::iter::from_fn(|| batch.pop().map(|frame| frame.to_vec())));
        assert!(self.sent.len() < 100_000, "it sends without end");
        Ok(())
    }
}

/// Corrects a frame's lengths and the checksums, which no fuzzer would guess.
pub fn repaired(bytes: &[u8]) -> Vec<u8> {
    let mut frame = bytes.to_vec();
    let _ = frame.get_mut(14..).and_then(repair);
    frame
}

fn repair(packet: &mut [u8]) -> Option<()> {
    let (is_v6, len) = (packet.first()? >> 4 == 6, u16::try_from(packet.len()).ok()?);
    let header_len = if is_v6 { 40 } else { usize::from(packet[0] & 15).max(5) * 4 };
    let (header, payload) = packet.split_at_mut_checked(header_len)?;
    let (protocol, addresses) = if is_v6 {
        header[4..6].copy_from_slice(&(len - 40).to_be_bytes());
        (header[6], [8, 24].map(|at| IpAddr::from(*header[at..].first_chunk::<16>().unwrap())))
    } else {
        header[2..4].copy_from_slice(&len.to_be_bytes());
        write_checksum(header, 10, 0)?;
        (header[9], [12, 16].map(|at| IpAddr::from(*header[at..].first_chunk::<4>().unwrap())))
    };
    let pseudo = checksum::pseudo_header(addresses, protocol, payload.len());
    match protocol {
        1 | 2 => write_checksum(payload, 2, 0),
        6 => write_checksum(payload, 16, pseudo),
        17 => {
            let len = u16::try_from(payload.len()).ok()?;
            payload.get_mut(4..6)?.copy_from_slice(&len.to_be_bytes());
            write_checksum(payload, 6, pseudo)
        }
        _ => write_checksum(payload, 2, pseudo),
    }
}

fn write_checksum(bytes: &mut [u8], at: usize, pseudo: u16) -> Option<()> {
    bytes.get_mut(at..at + 2)?.fill(0);
    let sum = !checksum::combine(&[pseudo, checksum::data(bytes)]);
    bytes[at..at + 2].copy_from_slice(&sum.to_be_bytes());
    Some(())
}

/// Builds an IP frame between two hosts, which are given by the last bytes of their addresses.
fn ip(is_v6: bool, [from, to]: [u8; 2], protocol: u8, payload: &[u8]) -> Vec<u8> {
    let v6 = |last: u8| Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, last.into()).octets();
    let header = match is_v6 {
        true => {
            [&[0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, protocol, 255][..], &v6(from), &v6(to)].concat()
        }
        false => {
            vec![8, 0, 0x45, 0, 0, 0, 0, 7, 0, 0, 64, protocol, 0, 0, 10, 0, 0, from, 10, 0, 0, to]
        }
    };
    repaired(&[&MAC.0[..], &PEER_MAC, &header, payload].concat())
}

/// One valid frame of each protocol and message type.
pub fn samples(addresses: [u8; 2]) -> Vec<Vec<u8>> {
    let syn = [
        0, 80, 0, 80, 0, 0, 0, 9, 0, 0, 0, 0, 0x70, 2, 255, 0, 0, 0, 0, 0, 2, 4, 5, 180, 4, 2, 1, 1,
    ];
    let own = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2).octets();
    let prefix = [&[3, 4, 64, 0xc0, 0, 0, 1, 0, 0, 0, 0, 9, 0, 0, 0, 0][..], &own].concat();
    let from_router = |hop_limit, message: &[u8]| {
        let mut frame = ip(true, addresses, 58, message);
        frame[21..24].copy_from_slice(&[hop_limit, 0xfe, 0x80]);
        frame
    };
    let more = [
        &[5, 1, 0, 0, 0, 0, 5, 0, 24, 3, 48, 8, 0, 0, 0, 9][..],
        &own,
        &[25, 3, 0, 0, 0, 0, 0, 9],
        &own,
    ]
    .concat();
    let advert =
        from_router(255, &[&[134, 0, 0, 0, 64, 0, 0, 99][..], &[0; 8], &prefix, &more].concat());
    let arp = [
        &[0xff; 6][..],
        &PEER_MAC,
        &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1],
        &PEER_MAC,
        &[10, 0, 0, addresses[0]],
        &[0; 6],
        &[10, 0, 0, addresses[1]],
    ];
    let solicit = [&[135, 0, 0, 0, 0, 0, 0, 0][..], &own, &[1, 1], &PEER_MAC].concat();
    let dhcp = |ports: [u8; 4], kind| {
        [
            &ports[..],
            &[0; 4],
            &[kind, 1, 6, 0],
            &[0; 24],
            &MAC.0,
            &[0; 202],
            &[99, 130, 83, 99, 53, 1, kind, 255],
        ]
        .concat()
    };
    let mut frames = vec![arp.concat(), advert, ip(true, addresses, 58, &solicit)];
    let far = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 9).octets();
    let options = [43, 0, 0x1e, 2, 0, 0, 1, 0, 60, 0, 4, 0, 0, 0, 0, 0, 17, 0, 1, 4, 0, 0, 0, 0];
    frames.extend([
        from_router(
            255,
            &[&[137, 0, 0, 0, 0, 0, 0, 0][..], &far, &far, &[2, 1], &PEER_MAC].concat(),
        ),
        from_router(1, &[&[130, 0, 0, 0, 0, 9][..], &[0; 22]].concat()),
        ip(
            true,
            addresses,
            58,
            &[&[136, 0, 0, 0, 0x20, 0, 0, 0][..], &own, &[2, 1], &PEER_MAC].concat(),
        ),
        ip(true, addresses, 0, &[&options[..], &[0, 7, 0, 7, 0, 8, 1, 1]].concat()),
        ip(true, addresses, 44, &[&[6, 0, 0, 24, 0, 0, 0, 7][..], &syn[24..]].concat()),
    ]);
    frames.extend(
        [dhcp([0, 67, 0, 68], 2), dhcp([0, 68, 0, 67], 1)].map(|it| ip(false, addresses, 17, &it)),
    );
    for (is_v6, icmp, echo, too_big) in [(false, 1, 8, [3, 4]), (true, 58, 128, [2, 0])] {
        let quoted = ip(is_v6, [addresses[1], addresses[0]], 6, &syn);
        frames.extend([
            ip(is_v6, addresses, 6, &syn),
            ip(is_v6, addresses, 17, &[0, 7, 0, 7, 0, 0, 0, 0, 1, 2, 3]),
            ip(is_v6, addresses, icmp, &[echo, 0, 0, 0, 0, 1, 0, 1, 9]),
            ip(
                is_v6,
                addresses,
                icmp,
                &[&too_big[..], &[0, 0, 0, 0, 5, 0], &quoted[14..]].concat(),
            ),
            ip(is_v6, addresses, 44, &[&[6, 0, 0, 1, 0, 0, 0, 7][..], &syn[..24]].concat()),
        ]);
    }
    frames
}

/// One seed for each sample, after the ARP request and the solicitation that announce its sender.
pub fn seeds() -> Vec<Vec<u8>> {
    let samples = samples([1, 2]);
    samples
        .iter()
        .map(|frame| [&samples[0], &samples[2], frame].map(|it| step(0, it)).concat())
        .collect()
}

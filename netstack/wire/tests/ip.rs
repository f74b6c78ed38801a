//! The IP parser, on headers that are written out byte by byte.

#![cfg(test)]

use pinnace_dma::checksum;
use pinnace_wire::{Fragment, IpHeader, IpOptions, ParseError, Protocol};

/// A UDP packet from 10.0.0.1 to 10.0.0.2 with four bytes of payload. `edit` runs before the
/// checksum is filled in.
fn ipv4(options: &[u8], edit: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let header_len = u8::try_from(20 + options.len()).unwrap();
    let start = [0x40 | (header_len / 4), 0, 0, header_len + 4, 0x12, 0x34, 0, 0, 9, 17, 0, 0];
    let mut packet = [&start[..], &[10, 0, 0, 1, 10, 0, 0, 2], options, b"data"].concat();
    edit(&mut packet);
    let sum = !checksum::data(&packet[..header_len.into()]);
    packet[10..12].copy_from_slice(&sum.to_be_bytes());
    packet
}

/// A packet from fd00::1 to fd00::2.
fn ipv6(next_header: u8, payload: &[u8]) -> Vec<u8> {
    let start = [0x60, 0, 0, 0, 0, payload.len().try_into().unwrap(), next_header, 9];
    let [source, destination] = [1, 2].map(|host: u128| (0xfd00 << 112 | host).to_be_bytes());
    [&start[..], &source, &destination, payload].concat()
}

#[test]
fn a_plain_header_gives_its_fields_and_a_payload_without_padding() {
    for (mut packet, source, destination, payload_start) in [
        (ipv4(&[], |_| ()), "10.0.0.1", "10.0.0.2", 20),
        (ipv6(17, b"data"), "fd00::1", "fd00::2", 40),
    ] {
        packet.extend([0; 6]);
        let parse = if payload_start == 20 { IpHeader::parse_v4 } else { IpHeader::parse_v6 };
        let expected = IpHeader {
            source: source.parse().unwrap(),
            destination: destination.parse().unwrap(),
            protocol: Protocol::UDP,
            hop_limit: 9,
            options: IpOptions::None,
            payload_start,
            total_len: payload_start + 4,
            fragment: None,
        };
        assert_eq!(parse(&packet), Ok(expected));
        assert_eq!(expected.payload(&packet), Ok(&b"data"[..]));
    }
}

#[test]
fn a_router_alert_is_told_from_other_options() {
    let summary = |header: IpHeader| (header.options, header.protocol.0, header.payload_start);
    let v4 = |options| IpHeader::parse_v4(&ipv4(options, |_| ())).map(summary);
    assert_eq!(v4(&[0x94, 4, 0, 0]), Ok((IpOptions::RouterAlert, 17, 24)));
    assert_eq!(v4(&[1; 8]), Ok((IpOptions::Other, 17, 28)));
    let v6 = |options| IpHeader::parse_v6(&ipv6(0, options)).map(summary);
    assert_eq!(v6(&[58, 0, 5, 2, 0, 0, 1, 0]), Ok((IpOptions::RouterAlert, 58, 48)));
    assert_eq!(v6(&[58, 0, 1, 4, 0, 0, 0, 0]), Ok((IpOptions::Other, 0, 40)));
}

#[test]
fn fragments_give_their_identification_and_offset() {
    let v4 = |field: [u8; 2]| {
        let packet = ipv4(&[], |packet| packet[6..8].copy_from_slice(&field));
        IpHeader::parse_v4(&packet).unwrap().fragment
    };
    assert_eq!(v4([0x40, 0]), None, "\"don't fragment\" alone makes no fragment");
    assert_eq!(v4([0x20, 0]), Some(Fragment { id: 0x1234, offset: 0, more: true }));
    assert_eq!(v4([0x00, 3]), Some(Fragment { id: 0x1234, offset: 24, more: false }));
    let header = IpHeader::parse_v6(&ipv6(44, &[6, 0, 1, 9, 0, 0, 0, 7])).unwrap();
    assert_eq!(header.fragment, Some(Fragment { id: 7, offset: 264, more: true }));
    assert_eq!((header.protocol, header.payload_start), (Protocol::TCP, 48));
}

#[test]
fn a_wrong_version_or_contradictory_lengths_are_malformed() {
    // The version, a header shorter than 20 bytes, one longer than the packet, and the total length.
    for (offset, value) in [(0, 0x65), (0, 0x44), (0, 0x4f), (3, 19)] {
        let packet = ipv4(&[], |packet| packet[offset] = value);
        assert_eq!(IpHeader::parse_v4(&packet), Err(ParseError::Malformed), "{offset} {value}");
    }
    // The version, and a payload length that ends inside the fragment header.
    for (offset, value) in [(0, 0x40), (5, 7)] {
        let mut packet = ipv6(44, &[6, 0, 0, 1, 0, 0, 0, 7]);
        packet[offset] = value;
        assert_eq!(IpHeader::parse_v6(&packet), Err(ParseError::Malformed), "{offset} {value}");
    }
}

#[test]
fn a_truncated_packet_has_no_payload_and_a_truncated_header_does_not_parse() {
    for (packet, header_len) in [(ipv4(&[1; 4], |_| ()), 24), (ipv6(17, b"data"), 40)] {
        let parse = if header_len == 24 { IpHeader::parse_v4 } else { IpHeader::parse_v6 };
        for len in 0..packet.len() {
            let header = parse(&packet[..len]);
            assert_eq!(header.is_ok(), len >= header_len, "{len}");
            assert_eq!(
                header.and_then(|it| it.payload(&packet[..len])),
                Err(ParseError::Malformed)
            );
        }
    }
}

#[test]
fn the_checksum_covers_the_options_and_is_ignored_in_a_quote() {
    for offset in 4..24 {
        let mut packet = ipv4(&[1; 4], |_| ());
        packet[offset] ^= 0x10;
        assert_eq!(IpHeader::parse_v4(&packet), Err(ParseError::BadChecksum), "{offset}");
        assert!(IpHeader::parse_quoted_v4(&packet).is_ok(), "{offset}");
    }
}

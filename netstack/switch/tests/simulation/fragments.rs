//! IP fragments, and large frames that the switch must segment in software.

use std::num::NonZeroU16;

use pinnace_dma::{Checksum, Offload, Segmentation};
use pinnace_switch::DropReason::{BadFragment, BadOffload, OrphanFragment, TooLong, Unsolicited};
use smoltcp::wire::{IpProtocol, Ipv4Packet, checksum};

use crate::{
    bed::{Bed, WIRE},
    frames::*,
};

const ENDS: [(&str, &str); 2] =
    [("10.0.0.2:53", "9.9.9.9:53"), ("[fd00::2]:53", "[2001:db8::9]:53")];

fn header_len(frame: &[u8]) -> usize {
    if frame[12] == 8 { 34 } else { 54 }
}

/// The fragment of a frame that holds these bytes of its payload.
pub fn fragment(frame: &[u8], id: u8, piece: std::ops::Range<u16>) -> Vec<u8> {
    let (header, payload) = frame.split_at(header_len(frame));
    let (bytes, more) =
        (&payload[piece.start.into()..piece.end.into()], usize::from(piece.end) < payload.len());
    let (mut header, len) = (header.to_vec(), piece.end - piece.start);
    if frame[12] == 8 {
        let mut ip = Ipv4Packet::new_unchecked(&mut header[14..]);
        ip.set_ident(id.into());
        ip.set_total_len(20 + len);
        ip.set_more_frags(more);
        ip.set_frag_offset(piece.start);
        ip.fill_checksum();
    } else {
        let [high, low] = (piece.start | u16::from(more)).to_be_bytes();
        header.extend([header[20], 0, high, low, 0, 0, 0, id]);
        header[18..20].copy_from_slice(&(8 + len).to_be_bytes());
        header[20] = 44;
    }
    [&header, bytes].concat()
}

#[test]
fn fragments_in_any_order_go_where_their_first_does() {
    for (near, far) in ENDS {
        let mut bed = Bed::new();
        let (_, guest) = (bed.host(&["udp:54"]), bed.guest(&["udp:53"]));
        let whole = udp(far, near, &[7; 2992]);
        for (id, order) in
            (0..).zip([[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]])
        {
            let pieces = order.map(|index| fragment(&whole, id, index * 1000..index * 1000 + 1000));
            let mut output = Vec::from_iter(
                pieces
                    .iter()
                    .flat_map(|it| bed.send(WIRE, it))
                    .map(|(to, it)| (to, it[12..].to_vec())),
            );
            let mut expected = pieces.map(|it| (guest, it[12..].to_vec()));
            output.sort();
            expected.sort();
            assert_eq!(output, expected);
        }
    }
}

#[test]
fn fragments_that_overlap_hide_their_header_or_are_unwanted_go_nowhere() {
    for (near, far) in ENDS {
        let mut bed = Bed::new();
        let host = bed.host(&["tcp:53"]);
        let whole = tcp(far, near, ACK, &[7; 980]);
        bed.drops(WIRE, &fragment(&whole, 1, 0..8), BadFragment);
        bed.drops(WIRE, &fragment(&whole, 1, 8..1000), BadFragment);
        bed.passes(WIRE, &fragment(&whole, 2, 0..400), host);
        bed.drops(WIRE, &fragment(&whole, 2, 8..1000), BadFragment);
        bed.drops(WIRE, &fragment(&whole, 2, 400..800), BadFragment);
        [0..400, 400..1000].into_iter().for_each(|piece| {
            bed.drops(WIRE, &fragment(&udp(far, near, &[7; 992]), 3, piece), Unsolicited)
        });
        assert!((4..=255).all(|id| bed.send(WIRE, &fragment(&whole, id, 400..800)).is_empty()));
        bed.wait(5);
        assert_eq!(bed.switch.dropped(OrphanFragment), 252);
    }
}

/// A frame with a partial checksum and a segmentation request, as a stack hands it to a NIC.
fn unfinished(from: &str, to: &str, flags: u8, data: &[u8]) -> (Vec<u8>, Offload) {
    let mut frame = tcp(from, to, flags, data);
    let (start, len) = (header_len(&frame), u32::try_from(20 + data.len()).unwrap());
    let sum =
        checksum::pseudo_header(&end(from).ip().into(), &end(to).ip().into(), IpProtocol::Tcp, len);
    frame[start + 16..][..2].copy_from_slice(&sum.to_be_bytes());
    let cut = Segmentation { size: NonZeroU16::new(500).unwrap(), header_len: 0, ipv6: false };
    (
        frame,
        Offload {
            checksum: Checksum::Partial { start: start.try_into().unwrap(), offset: 16 },
            segmentation: Some(cut),
        },
    )
}

#[test]
fn a_large_frame_is_segmented_correctly_also_when_it_is_translated() {
    let data = Vec::from_iter((0u16..30_001).flat_map(u16::to_be_bytes));
    for (near, far) in ENDS {
        let mut bed = Bed::new();
        for port in [bed.host(&[]), bed.guest(&[])] {
            let outside = read(&bed.passes(port, &tcp(near, far, SYN, b""), WIRE)).0;
            let (frame, offload) = unfinished(near, far, FIN, &data);
            let segments = bed.send_with(port, &frame, offload);
            assert_eq!(segments.len(), 121);
            for ((_, segment), (number, piece)) in
                segments.iter().zip((0u32..).zip(data.chunks(500)))
            {
                let tcp = &segment[header_len(segment)..];
                assert_eq!(read(segment), (outside, end(far), piece.into()));
                assert_eq!(
                    (&tcp[4..8], tcp[13]),
                    (
                        &(256 + 500 * number).to_be_bytes()[..],
                        if number == 120 { FIN } else { ACK }
                    )
                );
            }
        }
    }
}

#[test]
fn an_offload_cannot_rewrite_a_header_after_it_has_been_checked() {
    let mut bed = Bed::new();
    let (guest, (frame, right)) =
        (bed.guest(&[]), unfinished(ENDS[0].0, ENDS[0].1, ACK, &[7; 2000]));
    let partial = |start, offset| Offload {
        checksum: Checksum::Partial { start, offset },
        segmentation: None,
    };
    let tiny = Offload {
        segmentation: right.segmentation.map(|cut| Segmentation { size: NonZeroU16::MIN, ..cut }),
        ..right
    };
    for offload in [
        partial(10, 16),
        partial(34, 0),
        partial(34, 6),
        tiny,
        Offload { checksum: Checksum::Unverified, ..right },
    ] {
        assert_eq!(bed.send_with(guest, &frame, offload), []);
    }
    assert_eq!(bed.switch.dropped(BadOffload), 5);
    bed.drops(guest, &frame, TooLong);
}

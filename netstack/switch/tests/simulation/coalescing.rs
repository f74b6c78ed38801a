//! Segments that are joined for an uplink with offloads must come apart again as they were.

use pinnace_dma::Offload;
use smoltcp::wire::{Ipv4Packet, TcpPacket};

use crate::{
    bed::{Bed, MockLink, SeededRng, WIRE},
    frames::*,
};

const PUSH_ACK: u8 = 0x18;

fn segment([near, far]: [&str; 2], sequence: u32, flags: u8, data: &[u8]) -> Vec<u8> {
    let mut frame = tcp(near, far, flags, data);
    let start = frame.len() - data.len() - 20;
    let mut segment = TcpPacket::new_unchecked(&mut frame[start..]);
    segment.set_seq_number(smoltcp::wire::TcpSeqNumber(sequence.cast_signed()));
    segment.fill_checksum(&end(near).ip().into(), &end(far).ip().into());
    frame
}

/// The frames that an uplink gets when a guest sends these in one batch.
fn send(frames: Vec<(Vec<u8>, Offload)>, has_offloads: bool) -> Vec<(Vec<u8>, Offload)> {
    let mut bed = Bed::with_workers(1, |_| ());
    let guest = bed.guest(&[]);
    let mut uplink = MockLink { is_mesh: true, has_offloads, ..MockLink::default() };
    bed.switch.receive(
        guest,
        &mut MockLink { arriving: frames.into(), ..MockLink::default() },
        bed.now,
    );
    bed.switch.workers[0].transmit(WIRE, Some(&mut uplink)).unwrap();
    uplink.arriving.into()
}

/// What matters of a frame on the wire, whose checksums must be right.
fn meaning((frame, _): &(Vec<u8>, Offload)) -> impl PartialEq + std::fmt::Debug + use<> {
    let (from, to, data) = read(frame);
    let tcp = TcpPacket::new_unchecked(&frame[frame.len() - data.len() - 20..]);
    let id = (frame[12] == 8).then(|| Ipv4Packet::new_unchecked(&frame[14..]));
    let id = id.filter(|it| !it.dont_frag()).map(|it| it.ident());
    (from, to, tcp.seq_number(), tcp.window_len(), tcp.fin(), id, data)
}

#[test]
fn a_run_of_segments_leaves_as_one_frame() {
    for ends in [["10.0.0.2:1", "9.9.9.9:2"], ["[fd00::2]:1", "[2001:db8::9]:2"]] {
        let data = |number: u32| vec![7; if number == 49 { 1 } else { 1400 }];
        let run = (0..50).map(|it| (segment(ends, it * 1400, ACK, &data(it)), Offload::default()));
        let joined = send(run.collect(), true);
        assert_eq!(Vec::from_iter(joined.iter().map(|it| it.0.len() / 1400)), [46, 3]);
    }
}

#[test]
fn whatever_is_joined_is_cut_into_the_same_segments_again() {
    let (mut rng, mut saved) = (SeededRng(1), 0);
    for _ in 0..200 {
        let ends = [
            ["10.0.0.2:1", "9.9.9.9:2"],
            ["10.0.0.2:1", "9.9.9.9:3"],
            ["[fd00::2]:1", "[2001:db8::9]:2"],
        ];
        let (mut flow, mut sequence, mut id, may_fragment) =
            (0, u32::MAX - 9000, 0u16, rng.below(2) == 0);
        let frames = Vec::from_iter((0..40).map(|number| {
            let (mut len, mut flags) = (1000, rng.pick(&[ACK, PUSH_ACK]));
            match rng.below(30) {
                0 => flow = rng.below(3),
                1 => sequence = sequence.wrapping_sub(1000),
                2 => len = rng.pick(&[0, 1, 600, 999, 1001]),
                3 => flags = FIN,
                4 => id += 1,
                _ => {}
            }
            let mut frame = segment(ends[flow], sequence, flags, &vec![number; len as usize]);
            (sequence, id) = (sequence.wrapping_add(len), id + 1);
            if frame[12] == 8 {
                let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..]);
                ip.set_dont_frag(!may_fragment);
                ip.set_ident(id);
                ip.fill_checksum();
            }
            (frame, Offload::default())
        }));
        let joined = send(frames.clone(), true);
        saved += frames.len() - joined.len();
        let [direct, again] = [frames, joined].map(|it| send(it, false));
        assert_eq!(
            Vec::from_iter(again.iter().map(meaning)),
            Vec::from_iter(direct.iter().map(meaning))
        );
    }
    assert!(saved > 4000, "{saved}");
}

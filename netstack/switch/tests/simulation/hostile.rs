//! Damaged frames from the wire and from an endpoint.

use std::num::NonZeroU16;

use pinnace_dma::{Checksum, Offload, Segmentation};
use pinnace_switch::EndpointConfig;
use smoltcp::wire::Ipv4Packet;

use crate::{
    bed::{Bed, SeededRng, WIRE, rule},
    frames::*,
};

fn samples() -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    for (near, far, error, echo) in
        [("10.0.0.2", "9.9.9.9", 3, 8), ("[fd00::2]", "[fd00::9]", 2, 128)]
    {
        for (from, to) in [(near, far), (far, near), (near, near)] {
            let [source, destination] = [from, to].map(|it| it.trim_matches(['[', ']']));
            for port in [22, 80] {
                let segment =
                    tcp(&format!("{from}:{port}"), &format!("{to}:{port}"), ACK, &[1; 200]);
                frames.push(icmp(destination, source, error, &[&[0; 4], &segment[14..]].concat()));
                frames.push(segment);
            }
            frames.extend(
                [(67, 68), (68, 67), (53, 53)]
                    .map(|(a, b)| udp(&format!("{from}:{a}"), &format!("{to}:{b}"), &[1; 260])),
            );
            frames.extend(
                [echo, 130, 133, 134, 135, 136]
                    .map(|kind| icmp(source, destination, kind, &[1; 28])),
            );
        }
    }
    frames.extend(["169.254.77.1:53", "224.0.0.1:53"].map(|to| udp("10.0.0.2:53", to, b"")));
    frames.push(
        [
            &[0xff; 6][..],
            &STATION,
            &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1],
            &STATION,
            &[10, 0, 0, 2],
            &[0; 6],
            &[10, 0, 0, 1],
        ]
        .concat(),
    );
    frames
}

#[test]
fn nothing_panics_and_nobody_sends_from_the_hosts_port() {
    let (samples, mut forwarded) = (samples(), 0);
    for seed in 0..std::env::var("PINNACE_SEEDS").map_or(20, |it| it.parse().unwrap()) {
        let (mut bed, mut rng) = (Bed::with(|config| config.reject_closed = true), SeededRng(seed));
        bed.host(&["tcp:22", "udp:53"]);
        let guest = bed.join(
            EndpointConfig { owner: 1, grants: vec![rule("udp:53")], ..EndpointConfig::default() },
            &["tcp:80"],
        );
        for _ in 0..5000 {
            let (mut frame, from) = (rng.pick(&samples), rng.pick(&[WIRE, guest]));
            for _ in 0..rng.below(4) {
                let (index, any) = (
                    12 + rng.below(frame.len().min(100) - 12),
                    u8::try_from(rng.below(256)).unwrap(),
                );
                frame[index] = rng.pick(&[any, any, 0, 1, 0x20, 44, 0x81, 0xff]);
            }
            if frame[12..15] == [8, 0, 0x45] {
                Ipv4Packet::new_unchecked(&mut frame[14..]).fill_checksum();
            }
            frame.truncate(if rng.below(8) == 0 { rng.below(100) } else { usize::MAX });
            let partial = Checksum::Partial {
                start: rng.pick(&[0, 34, 34, 54, 54, 58]),
                offset: rng.pick(&[0, 6, 16, 16]),
            };
            let cut = NonZeroU16::new(rng.pick(&[0, 0, 1, 48, 1000])).map(|size| Segmentation {
                size,
                header_len: 3,
                ipv6: true,
            });
            let offload = rng.pick(&[
                Offload::default(),
                Offload::default(),
                Offload { checksum: partial, segmentation: cut },
            ]);
            for (to, frame) in bed.send_with(from, &frame, offload) {
                forwarded += 1;
                let is_first_tcp = frame[12..15] == [8, 0, 0x45]
                    && frame[23] == 6
                    && frame[20] & 0x1f == 0
                    && frame[21] == 0;
                if (from, to, is_first_tcp) == (guest, WIRE, true) {
                    assert!(
                        frame[26..30] == [10, 0, 0, 2] && frame[34..36] != [0, 22],
                        "seed {seed}: {frame:02x?}"
                    );
                }
            }
            if rng.below(500) == 0 {
                bed.wait(10);
            }
        }
    }
    assert!(forwarded > 1000);
}

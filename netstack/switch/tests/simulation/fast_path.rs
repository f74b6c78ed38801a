//! The cache of actions. IPv6 has none, so the same traffic in both versions must fare alike.

use pinnace_switch::PortId;

use crate::{
    bed::{Bed, SeededRng, WIRE, rule},
    frames::*,
};

/// Where each packet of a seeded run goes, and how many flows each guest then has. The packets are of few
/// tuples, and come between changes to the rules, the guests and the time.
fn outcomes(seed: u64, [near, far]: [&str; 2]) -> Vec<(Vec<PortId>, [usize; 2])> {
    let (mut bed, mut rng, mut outcomes) = (Bed::new(), SeededRng(seed), Vec::new());
    let mut guests = [bed.guest(&["tcp:80"]), bed.guest(&["udp:80"])];
    for _ in 0..3000 {
        let (which, claim) = (rng.below(2), rule(rng.pick(&["tcp:80", "udp:80"])));
        match rng.below(100) {
            0 => drop(bed.switch.claim(guests[which], claim)),
            1 => bed.switch.release(guests[which], &claim),
            2 => bed.wait(rng.pick(&[4, 6, 29, 200])),
            3 if rng.below(4) == 0 => {
                bed.switch.detach(guests[which]);
                guests[which] = bed.guest(&[]);
            }
            _ => {
                let (from, source, destination) = rng.pick(&[
                    (WIRE, far, near),
                    (guests[which], near, far),
                    (guests[which], near, near),
                ]);
                let [source, destination] =
                    [source, destination].map(|ip| format!("{ip}:{}", rng.pick(&[80, 81])));
                let frame = match rng.pick(&[0, 0, 0, ACK, ACK, ACK, SYN, FIN, RST]) {
                    0 => udp(&source, &destination, b""),
                    flags => tcp(&source, &destination, flags, b""),
                };
                let ports = bed.send(from, &frame).into_iter().map(|it| it.0).collect();
                outcomes.push((ports, guests.map(|it| bed.switch.report(it).flows)));
            }
        }
    }
    outcomes
}

#[test]
fn cached_packets_go_where_routed_ones_do() {
    for seed in 0..std::env::var("PINNACE_SEEDS").map_or(10, |it| it.parse().unwrap()) {
        let (cached, routed) = (
            outcomes(seed, ["10.0.0.2", "9.9.9.9"]),
            outcomes(seed, ["[fd00::2]", "[2001:db8::9]"]),
        );
        assert!(cached.iter().filter(|it| !it.0.is_empty()).count() > 500);
        assert_eq!(cached.iter().zip(&routed).position(|(a, b)| a != b), None, "seed {seed}");
    }
}

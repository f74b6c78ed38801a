//! Compares the switch's rule table with a simple linear model, on random sequences of events.

use std::net::SocketAddr;

use pinnace_switch::{EndpointConfig, PortId, Rule};

use crate::{
    bed::{Bed, SeededRng, WIRE, rule},
    frames::{end, read, udp},
};

struct Flow {
    owner: PortId,
    inside: SocketAddr,
    outside: SocketAddr,
    remote: SocketAddr,
    /// Whether a rule let it in.
    accepted: bool,
    /// Whether a datagram has gone out, and whether one has come in.
    passed: [bool; 2],
    until: u64,
}

impl Flow {
    fn observe(&mut self, is_inbound: bool, now: u64) {
        self.passed[usize::from(is_inbound)] = true;
        self.until = now + if self.passed == [true; 2] { 180 } else { 30 };
    }
}

#[derive(Default)]
struct Reference {
    /// Whether a listener's datagrams make flows, as they do with several workers.
    tracks_listeners: bool,
    endpoints: Vec<(PortId, &'static str)>,
    rules: Vec<(PortId, Rule)>,
    flows: Vec<Flow>,
    now: u64,
}

impl Reference {
    fn address(&self, port: PortId) -> &'static str {
        self.endpoints.iter().find(|it| it.0 == port).unwrap().1
    }

    /// The rules for a local port.
    fn on(&self, local: SocketAddr) -> impl Iterator<Item = &(PortId, Rule)> {
        self.rules.iter().filter(move |(port, rule)| {
            rule.port == local.port() && self.address(*port) == local.ip().to_string()
        })
    }

    fn listener(&self, local: SocketAddr, remote: SocketAddr) -> Option<PortId> {
        self.on(local)
            .find(|(_, rule)| rule.remote.is_none_or(|net| net.contains(&remote.ip())))
            .map(|it| it.0)
    }

    fn may_claim(&self, port: PortId, local: SocketAddr) -> bool {
        self.on(local).all(|it| it.0 == port)
            && self.flows.iter().all(|it| it.owner == port || it.accepted || it.outside != local)
    }

    fn arrive(&mut self, local: SocketAddr, remote: SocketAddr) -> Option<(PortId, SocketAddr)> {
        let now = self.now;
        let Some(flow) =
            self.flows.iter_mut().find(|it| (it.outside, it.remote) == (local, remote))
        else {
            let owner = self.listener(local, remote)?;
            if self.tracks_listeners {
                self.open(owner, [local; 2], remote, true).observe(true, now);
            }
            return Some((owner, local));
        };
        flow.observe(true, now);
        Some((flow.owner, flow.inside))
    }

    /// Checks the source that a datagram had on the wire.
    fn depart(
        &mut self,
        owner: PortId,
        inside: SocketAddr,
        remote: SocketAddr,
        outside: SocketAddr,
    ) {
        if let Some(flow) = self
            .flows
            .iter_mut()
            .find(|it| (it.owner, it.inside, it.remote) == (owner, inside, remote))
        {
            flow.observe(false, self.now);
            return assert_eq!(outside, flow.outside);
        }
        let is_free = |local| {
            self.on(local).all(|it| it.0 == owner)
                && self.flows.iter().all(|it| (it.outside, it.remote) != (local, remote))
        };
        assert!(
            is_free(outside)
                && outside.ip() == inside.ip()
                && (outside == inside) == is_free(inside)
        );
        let accepted = outside == inside && self.listener(inside, remote) == Some(owner);
        if !accepted || self.tracks_listeners {
            let now = self.now;
            self.open(owner, [inside, outside], remote, accepted).observe(false, now);
        }
    }

    fn open(
        &mut self,
        owner: PortId,
        [inside, outside]: [SocketAddr; 2],
        remote: SocketAddr,
        accepted: bool,
    ) -> &mut Flow {
        let passed = [false, accepted];
        self.flows.push_mut(Flow { owner, inside, outside, remote, accepted, passed, until: 0 })
    }
}

#[test]
fn the_table_agrees_with_the_reference() {
    let seeds = std::env::var("PINNACE_SEEDS").map_or(40, |it| it.parse().unwrap());
    let mut seen = [0; 4];
    for seed in 0..seeds {
        let (mut bed, mut reference, mut rng) = (Bed::new(), Reference::default(), SeededRng(seed));
        reference.tracks_listeners = bed.switch.workers.len() > 1;
        for step in 0..1000 {
            let address = rng.pick(&["10.0.0.2", "10.0.0.2", "10.0.0.64"]);
            if reference.endpoints.len() < 4 {
                let port = bed.join(
                    EndpointConfig {
                        addresses: Some(vec![address.parse().unwrap()]),
                        ..EndpointConfig::default()
                    },
                    &[],
                );
                reference.endpoints.push((port, address));
            }
            let ((port, own), number) = (rng.pick(&reference.endpoints), rng.pick(&[1, 2, 3, 4]));
            let (local, remote) = (
                end(&format!("{own}:{number}")),
                rng.pick(&["9.9.9.1:1", "9.9.9.1:2", "9.9.9.2:1"]),
            );
            let wanted =
                rule(&format!("udp:{number}{}", rng.pick(&["", "", ":9.9.9.1", ":9.9.9.2"])));
            match rng.below(20) {
                0 => {
                    bed.switch.detach(port);
                    reference.endpoints.retain(|it| it.0 != port);
                    reference.rules.retain(|it| it.0 != port);
                    reference.flows.retain(|it| it.owner != port);
                }
                1 | 2 => {
                    let seconds = rng.pick(&[1, 29, 150]);
                    bed.wait(seconds);
                    reference.now += seconds;
                    reference.flows.retain(|it| it.until > reference.now);
                }
                3..=5 => {
                    let allowed = reference.rules.contains(&(port, wanted))
                        || reference.may_claim(port, local);
                    assert_eq!(
                        bed.switch.claim(port, wanted).is_ok(),
                        allowed,
                        "seed {seed}, step {step}"
                    );
                    reference.rules.extend(allowed.then_some((port, wanted)));
                    seen[0] += usize::from(!allowed);
                }
                6 | 7 => {
                    bed.switch.release(port, &wanted);
                    reference.rules.retain(|it| *it != (port, wanted));
                    let mut flows = std::mem::take(&mut reference.flows);
                    flows.retain(|it| {
                        !it.accepted || reference.listener(it.inside, it.remote) == Some(it.owner)
                    });
                    reference.flows = flows;
                }
                8..=12 => {
                    let outside =
                        read(&bed.passes(port, &udp(&local.to_string(), remote, b""), WIRE)).0;
                    reference.depart(port, local, end(remote), outside);
                    seen[1] += usize::from(outside != local);
                }
                _ => {
                    let to = rng.pick(&Vec::from_iter(
                        reference.flows.iter().map(|it| it.outside).chain([local; 2]),
                    ));
                    let output = bed.send(WIRE, &udp(remote, &to.to_string(), b""));
                    let output =
                        Vec::from_iter(output.iter().map(|(port, frame)| (*port, read(frame).1)));
                    assert_eq!(
                        output,
                        Vec::from_iter(reference.arrive(to, end(remote))),
                        "seed {seed}, step {step}"
                    );
                    seen[2 + output.len()] += 1;
                }
            }
            assert!(reference.endpoints.iter().all(|&(port, _)| {
                bed.switch.report(port).flows
                    == reference.flows.iter().filter(|it| it.owner == port).count()
            }));
        }
    }
    assert!(
        seen.iter().all(|&count| count > 100),
        "refusals, translations, drops and deliveries: {seen:?}"
    );
}

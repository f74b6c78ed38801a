//! Fuzzes the switch with usnetd's messages from root and two other users.

use std::net::IpAddr;

use pinnace_switch::{EndpointConfig, PortId, Report, Rule, Switch};
use pinnace_switchd::usnetd::{Request, used_ports};
use pinnace_time::Instant;
use serde_json::{Value, json};

use crate::{Input, input::step, targets::switch::config};

const OWNERS: [u32; 4] = [0, 1000, 1000, 1001];

pub fn run(input: &mut Input<'_>) {
    let (config, mut switch) = (config(), Switch::new(config(), Instant::default()));
    let host = EndpointConfig { is_host: true, ..EndpointConfig::default() };
    let host = switch.attach(host, &["tcp:22".parse().unwrap()]).unwrap();
    let shared = switch.report(host).addresses;
    let mut clients = [None; OWNERS.len()];
    while let Some(step) = input.step() {
        let index = usize::from(step) % OWNERS.len();
        let (owner, known) = (OWNERS[index], clients[index]);
        let all: Vec<PortId> = clients.iter().flatten().copied().chain([host]).collect();
        match (serde_json::from_slice(input.chunk()), known) {
            (Ok(Request::Channel(..)), _) => {
                clients[index] =
                    switch.attach(EndpointConfig { owner, ..EndpointConfig::default() }, &[]).ok();
                known.into_iter().for_each(|earlier| switch.detach(earlier));
            }
            (Ok(Request::AddMatch(wanted)), Some(port)) => {
                let (rule, before) = (round_trip(wanted.into()), switch.report(port));
                let (outcome, after) = (switch.claim(port, rule), switch.report(port));
                if outcome.is_err() {
                    assert_eq!((before.rules, before.addresses), (after.rules, after.addresses));
                    continue;
                }
                assert!(after.rules.contains(&rule));
                let is_allowed =
                    |it: &IpAddr| shared.contains(it) || config.pools[0].net.contains(it);
                assert!(owner == 0 || after.addresses.iter().all(is_allowed));
                assert!(!after.addresses.iter().any(|it| config.gateways.contains(it)));
                for &other in all.iter().filter(|&&it| it != port) {
                    assert!(!holds(&switch.report(other), rule, &after), "{rule} has two holders");
                }
            }
            (Ok(Request::RemoveMatch(wanted)), Some(port)) => {
                let rule = round_trip(wanted.into());
                switch.release(port, &rule);
                assert!(!switch.report(port).rules.contains(&rule));
            }
            (Ok(Request::DeleteClient), Some(port)) => {
                switch.detach(port);
                clients[index] = None;
            }
            (Ok(Request::QueryUsedPorts), _) => {
                let reports = Vec::from_iter(all.iter().map(|&it| switch.report(it)));
                let answer: Value = serde_json::from_slice(&used_ports(reports.iter())).unwrap();
                let listed = answer["QueryUsedPortsAnswer"]["listening"].as_array().unwrap();
                for rule in reports.iter().flat_map(|it| &it.rules) {
                    let address = match rule.address.unwrap_or(shared[0]) {
                        IpAddr::V4(it) => json!({ "Ipv4": it }),
                        IpAddr::V6(it) => json!({ "Ipv6": it }),
                    };
                    assert!(listed.contains(&json!([rule.protocol.0, address, rule.port])));
                }
            }
            _ => {}
        }
    }
}

/// Encodes and decodes `rule`, since a packet process ends if it cannot decode a message.
fn round_trip(rule: Rule) -> Rule {
    assert_eq!(serde_json::from_slice::<Rule>(&serde_json::to_vec(&rule).unwrap()).unwrap(), rule);
    rule
}

/// Whether `other` has the port that `claimant` has been given. Many may listen to a group.
fn holds(other: &Report, rule: Rule, claimant: &Report) -> bool {
    let address = rule.address.unwrap().to_canonical();
    let covers = |it: &Rule| {
        it.address.map_or(other.addresses.contains(&address), |it| it.to_canonical() == address)
    };
    let is_same = |it: &&Rule| (it.protocol, it.port) == (rule.protocol, rule.port);
    claimant.addresses.contains(&address) && other.rules.iter().filter(is_same).any(covers)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let channel = br#"{"RequestUDS":["eth0",77]}"#;
    let matches = [
        r#""dst_addr":{"Ipv4":"10.0.0.2"},"dst_port":80,"src_addr":null,"src_port":null,"protocol":6"#,
        r#""dst_addr":{"Ipv4":"10.0.0.9"},"dst_port":7,"src_addr":{"Ipv4":"10.0.0.1"},"src_port":7,"protocol":17"#,
        r#""dst_addr":{"Ipv4":"10.0.0.70"},"protocol":1"#,
        r#""dst_addr":{"Ipv4":"224.0.0.251"},"dst_port":5353,"protocol":17"#,
        r#""dst_addr":{"Ipv6":"fd00::2"},"src_addr":{"Ipv6":"fd00::1"},"protocol":58"#,
        r#""dst_addr":{"Ipv6":"::ffff:10.0.0.2"},"dst_port":22,"protocol":6"#,
    ];
    let conversation = |fields| {
        let [add, remove] = ["Add", "Remove"].map(|it| format!(r#"{{"{it}Match":{{{fields}}}}}"#));
        [
            step(0, channel),
            step(1, channel),
            step(0, add.as_bytes()),
            step(1, add.as_bytes()),
            step(2, br#""QueryUsedPorts""#),
            step(0, remove.as_bytes()),
            step(1, add.as_bytes()),
            step(0, br#""DeleteClient""#),
        ]
        .concat()
    };
    matches.map(conversation).into()
}

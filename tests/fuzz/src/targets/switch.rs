//! Fuzzes the switch with frames from the uplink, the host and endpoints, and with the control
//! messages that attach and detach endpoints.

use std::time::Duration;

use pinnace_attach::{Order, Request};
use pinnace_dma::Offload;
use pinnace_switch::{AddressPool, Config, EndpointConfig, PortId, Switch, Worker};
use pinnace_time::Instant;

use crate::{
    Input,
    frames::{self, ADDRESSES, MAC, TestLink, repaired},
    input::step,
};

pub fn config() -> Config {
    Config {
        mac: MAC,
        addresses: ADDRESSES.map(|it| it.parse().unwrap()).into(),
        gateways: vec![[10, 0, 0, 1].into()],
        vlan: 0,
        pools: vec![AddressPool { net: "10.0.0.64/26".parse().unwrap(), vlan: Some(7) }],
        private: vec!["10.9.0.0/24".parse().unwrap()],
        alias: [169, 254, 77, 1].into(),
        reject_closed: true,
        max_flows: 64,
        seed: [7; 16],
    }
}

pub fn run(input: &mut Input<'_>) {
    run_first_of(1, input);
}

/// Like [`run`], for the first of four workers. What it hands over comes back to it, and the input
/// may pose as another worker.
pub fn run_worker(input: &mut Input<'_>) {
    run_first_of(4, input);
}

fn run_first_of(workers: u8, input: &mut Input<'_>) {
    let mut now = Instant::default();
    let mut switch = Switch::for_worker(config(), Worker::all(workers).next().unwrap(), now);
    let host = switch
        .attach(
            EndpointConfig { is_host: true, ..EndpointConfig::default() },
            &["tcp:22".parse().unwrap()],
        )
        .unwrap();
    let mut ports = vec![PortId::UPLINK, host];
    while let Some(step) = input.step() {
        let (bytes, index) = (input.chunk(), usize::from(step / 8) % ports.len());
        let from = ports[index];
        let arriving = match step % 8 {
            0 | 1 => Some((repaired(bytes), Offload::default())),
            2 => Some((bytes.into(), Offload::default())),
            3 => Offload::from_virtio(input.take(), bytes.len())
                .map(|offload| (repaired(bytes), offload)),
            4 => {
                if let Ok(Request::Attach(it)) = serde_json::from_slice(bytes) {
                    let endpoint = EndpointConfig {
                        identity: None,
                        is_booting: it.no_offloads,
                        worker: step / 64 % workers,
                        serial: 0,
                        owner: 1 + u32::from(step / 128),
                        is_host: false,
                        addresses: it.addresses,
                        group: it.group,
                        grants: it.grants,
                    };
                    ports.extend(switch.attach(endpoint, &it.rules));
                }
                None
            }
            5 if index > 1 => {
                match serde_json::from_slice(bytes) {
                    Ok(Order::Claim(rule)) => _ = switch.claim(from, rule),
                    Ok(Order::Release(rule)) => switch.release(from, &rule),
                    Ok(Order::Leave) => switch.drain(from),
                    Err(_) => switch.detach(ports.remove(index)),
                }
                None
            }
            6 if workers > 1 => {
                hand_over(&mut switch, bytes.into(), now);
                None
            }
            _ => {
                now = now + Duration::from_millis(1 << (step / 12));
                switch.tick(now);
                switch.send_resets();
                None
            }
        };
        let is_from_guest = index > 1 && arriving.is_some();
        if arriving.is_some() {
            switch.receive(from, &mut TestLink { arriving, ..TestLink::default() }, now).unwrap();
        }
        while let Some(worker) = switch.next_pending_worker() {
            let mut ring = TestLink::default();
            switch.transmit_to_worker(worker, &mut ring).unwrap();
            // A frame that this worker has sent on a search may come back for good.
            for mut frame in ring.sent {
                frame[6..10].fill(0);
                hand_over(&mut switch, frame, now);
            }
        }
        while let Some(to) = switch.next_pending_port() {
            let mut wire = TestLink::default();
            switch.transmit(to, Some(&mut wire)).unwrap();
            for frame in wire.sent.iter().filter(|_| is_from_guest && to == PortId::UPLINK) {
                let is_first_tcp = frame[12..].starts_with(&[8, 0, 0x45])
                    && frame[23] == 6
                    && frame[20] & 0x1f == 0
                    && frame[21] == 0;
                assert!(
                    !is_first_tcp || frame[26..30] != [10, 0, 0, 2] || frame[34..36] != [0, 22],
                    "an endpoint sent from the host's port"
                );
            }
        }
    }
    ports.drain(2..).for_each(|port| switch.detach(port));
}

fn hand_over(switch: &mut Switch, frame: Vec<u8>, now: Instant) {
    let mut ring = TestLink { arriving: Some((frame, Offload::default())), ..TestLink::default() };
    switch.receive_from_worker(&mut ring, None, now).unwrap();
}

pub fn seeds() -> Vec<Vec<u8>> {
    let attach = step(
        4,
        br#"{"Attach":{"rules":["tcp:80","udp:7:10.0.0.0/8"],"group":"a","grants":["tcp:80"]}}"#,
    );
    let own = step(4, br#"{"Attach":{"addresses":["10.0.0.70"],"rules":["icmp"]}}"#);
    let pairs = frames::samples([1, 2]).into_iter().zip(frames::samples([2, 1]));
    let script = |(inward, outward): (Vec<u8>, Vec<u8>)| {
        [
            attach.clone(),
            own.clone(),
            step(16, &outward),
            step(0, &inward),
            step(21, br#"{"Release":"tcp:80"}"#),
            step(8, &outward),
        ]
        .concat()
    };
    pairs.map(script).collect()
}

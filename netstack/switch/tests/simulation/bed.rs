//! A switch with mock links and a simulated clock. `PINNACE_WORKERS` gives it several workers.

use std::{collections::VecDeque, time::Duration};

use pinnace_dma::{Batch, Link, LinkError, LinkInfo, Mac, Offload, Pool};
use pinnace_switch::{AddressPool, Config, DropReason, EndpointConfig, PortId, Rule};
use pinnace_time::Instant;

use crate::cluster::Cluster;

pub const UPLINK_MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);
pub const WIRE: PortId = PortId::UPLINK;

/// A link that by default has no offloads, so the switch must segment frames and finish checksums itself.
#[derive(Default)]
pub struct MockLink {
    pub arriving: VecDeque<(Vec<u8>, Offload)>,
    /// Whether what is sent arrives again, as between two workers.
    pub is_mesh: bool,
    pub sent: Vec<Vec<u8>>,
    pub full: bool,
    pub has_offloads: bool,
    /// Where received frames go instead of the switch's pool, as on a NIC.
    pub dma_pool: Option<Pool>,
}

impl Link for MockLink {
    fn info(&self) -> LinkInfo {
        LinkInfo {
            mac: UPLINK_MAC,
            mtu: 1500,
            checksum_offload: self.has_offloads,
            segmentation_offload: self.has_offloads,
        }
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        while let Some((bytes, offload)) = self.arriving.pop_front_if(|_| batch.room() > 0) {
            let mut frame = self.dma_pool.as_ref().unwrap_or(pool).take(bytes.len()).unwrap();
            frame.copy_from_slice(&bytes);
            *frame.offload_mut() = offload;
            batch.push(frame);
        }
        Ok(())
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        while let Some(frame) = (!self.full).then(|| batch.pop()).flatten() {
            if self.is_mesh {
                self.arriving.push_back((frame.to_vec(), *frame.offload()));
            } else {
                self.sent.push(frame.to_vec());
            }
        }
        Ok(())
    }
}

pub struct Bed {
    pub switch: Cluster,
    pub now: Instant,
}

pub fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

impl Bed {
    pub fn new() -> Self {
        Self::with(|_| ())
    }

    pub fn with(change: impl FnOnce(&mut Config)) -> Self {
        let workers = std::env::var("PINNACE_WORKERS").map_or(1, |it| it.parse().unwrap());
        Self::with_workers(workers, change)
    }

    pub fn with_workers(workers: u8, change: impl FnOnce(&mut Config)) -> Self {
        let pool = |net: &str, vlan| AddressPool { net: net.parse().unwrap(), vlan };
        let mut config = Config {
            mac: UPLINK_MAC,
            addresses: vec!["10.0.0.2/24".parse().unwrap(), "fd00::2/64".parse().unwrap()],
            gateways: vec!["10.0.0.1".parse().unwrap()],
            vlan: 0,
            pools: vec![pool("10.0.0.64/26", None), pool("10.7.0.0/24", Some(7))],
            private: vec!["172.30.0.0/24".parse().unwrap()],
            alias: [169, 254, 77, 1].into(),
            reject_closed: false,
            max_flows: 1 << 12,
            seed: [7; 16],
        };
        change(&mut config);
        let mut bed = Self { switch: Cluster::new(&config, workers), now: Instant::default() };
        bed.output();
        bed
    }

    /// Attaches an endpoint, and sends a frame from it so that the switch learns its MAC address.
    pub fn join(&mut self, config: EndpointConfig, rules: &[&str]) -> PortId {
        let port =
            self.switch.attach(config, &Vec::from_iter(rules.iter().map(|it| rule(it)))).unwrap();
        self.output();
        self.send(port, &[&[0xff; 6][..], &crate::frames::STATION, &[0x88, 0xb5]].concat());
        port
    }

    /// Attaches an endpoint of an ordinary user, on the shared addresses.
    pub fn guest(&mut self, rules: &[&str]) -> PortId {
        self.join(EndpointConfig { owner: 1000, ..EndpointConfig::default() }, rules)
    }

    pub fn host(&mut self, rules: &[&str]) -> PortId {
        self.join(EndpointConfig { is_host: true, ..EndpointConfig::default() }, rules)
    }

    pub fn output(&mut self) -> Vec<(PortId, Vec<u8>)> {
        self.switch.output(self.now)
    }

    pub fn send_with(
        &mut self,
        from: PortId,
        frame: &[u8],
        offload: Offload,
    ) -> Vec<(PortId, Vec<u8>)> {
        let mut link =
            MockLink { arriving: [(frame.into(), offload)].into(), ..MockLink::default() };
        self.switch.receive(from, &mut link, self.now);
        self.output()
    }

    pub fn send(&mut self, from: PortId, frame: &[u8]) -> Vec<(PortId, Vec<u8>)> {
        self.send_with(from, frame, Offload::default())
    }

    /// Checks that a frame comes out at one port, and returns it.
    #[track_caller]
    pub fn passes(&mut self, from: PortId, frame: &[u8], to: PortId) -> Vec<u8> {
        let mut output = self.send(from, frame);
        assert_eq!(Vec::from_iter(output.iter().map(|it| it.0)), [to], "{:?}", self.switch.drops());
        output.remove(0).1
    }

    #[track_caller]
    pub fn drops(&mut self, from: PortId, frame: &[u8], reason: DropReason) {
        let before = self.switch.dropped(reason);
        assert_eq!(
            (self.send(from, frame), self.switch.dropped(reason)),
            (Vec::new(), before + 1),
            "{:?}",
            self.switch.drops()
        );
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        (0..8).for_each(|_| self.switch.tick(self.now));
    }
}

/// A seeded random number generator, so that a failure repeats.
pub struct SeededRng(pub u64);

impl SeededRng {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}

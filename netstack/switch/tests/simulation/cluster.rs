//! The workers of one uplink as if they were one switch. Each frame from the uplink arrives at
//! the next worker in turn, which is worse than any NIC would do.

use std::{collections::VecDeque, net::IpAddr};

use ipnet::IpNet;
use pinnace_dma::Link;
use pinnace_switch::{
    Config, DropReason, EndpointConfig, EndpointError, PortId, Report, Rule, SavedFlow, Switch,
    Worker,
};
use pinnace_time::Instant;

use crate::bed::{MockLink, WIRE};

pub struct Cluster {
    pub workers: Vec<Switch>,
    /// The worker that the next frame from the uplink arrives at.
    pub next_queue: usize,
    /// Each port's worker.
    homes: [usize; 256],
    attached: u8,
    /// The frames on their way to each worker.
    mesh: Vec<MockLink>,
}

impl Cluster {
    pub fn new(config: &Config, count: u8) -> Self {
        let switch = |worker| Switch::for_worker(config.clone(), worker, Instant::default());
        let mesh = (0..count).map(|_| MockLink { is_mesh: true, ..MockLink::default() }).collect();
        let workers = Worker::all(count).map(switch).collect();
        Self { workers, next_queue: 0, homes: [0; 256], attached: 0, mesh }
    }

    /// Attaches an endpoint to the next worker in turn, or the host to the first.
    pub fn attach(
        &mut self,
        config: EndpointConfig,
        rules: &[Rule],
    ) -> Result<PortId, EndpointError> {
        self.attached = self.attached.wrapping_add(1);
        let count = u8::try_from(self.workers.len()).unwrap();
        let worker = if config.is_host { 0 } else { self.attached % count };
        let config = EndpointConfig { worker, serial: self.attached.into(), ..config };
        let port = self.all_or_none(|it| it.attach(config.clone(), rules), Switch::detach)?;
        self.homes[port.index()] = worker.into();
        Ok(port)
    }

    pub fn attach_bound_sockets(&mut self) -> PortId {
        let port = self.all_or_none(Switch::attach_bound_sockets, Switch::detach).unwrap();
        self.homes[port.index()] = 0;
        port
    }

    pub fn claim(&mut self, port: PortId, rule: Rule) -> Result<(), EndpointError> {
        self.all_or_none(|it| it.claim(port, rule), |it, ()| it.undo_claim(port, &rule))
    }

    fn all_or_none<T: Copy>(
        &mut self,
        change: impl Fn(&mut Switch) -> Result<T, EndpointError>,
        undo: impl Fn(&mut Switch, T),
    ) -> Result<T, EndpointError> {
        let outcomes = Vec::from_iter(self.workers.iter_mut().map(change));
        let Some(refusal) = outcomes.iter().find(|it| it.is_err()) else {
            return outcomes[0].clone();
        };
        for (worker, outcome) in self.workers.iter_mut().zip(&outcomes) {
            outcome.iter().for_each(|&done| undo(worker, done));
        }
        refusal.clone()
    }

    pub fn release(&mut self, port: PortId, rule: &Rule) {
        self.workers.iter_mut().for_each(|it| it.release(port, rule));
    }

    pub fn drain(&mut self, port: PortId) {
        self.workers.iter_mut().for_each(|it| it.drain(port));
    }

    pub fn detach(&mut self, port: PortId) {
        self.workers.iter_mut().for_each(|it| it.detach(port));
    }

    pub fn tick(&mut self, now: Instant) {
        self.workers.iter_mut().for_each(|it| it.tick(now));
    }

    pub fn expect_rejoins(&mut self, now: Instant) {
        self.workers.iter_mut().for_each(|it| it.expect_rejoins(now));
    }

    pub fn set_network(&mut self, addresses: &[IpNet], gateways: &[IpAddr]) {
        self.workers.iter_mut().for_each(|it| it.set_network(addresses.into(), gateways.into()));
    }

    pub fn send_resets(&mut self) -> bool {
        self.workers.iter_mut().any(Switch::send_resets)
    }

    pub fn save_flows(&self, port: PortId) -> impl Iterator<Item = SavedFlow> {
        self.workers.iter().flat_map(move |it| it.save_flows(port))
    }

    pub fn restore_flow(&mut self, port: PortId, flow: &SavedFlow) {
        self.workers.iter_mut().for_each(|it| it.restore_flow(port, flow.clone()));
    }

    pub fn report(&self, port: PortId) -> Report {
        let mut reports = self.workers.iter().map(|it| it.report(port));
        let mut sum = reports.next().unwrap();
        for report in reports {
            sum.flows += report.flows;
            sum.ports_in_use.extend(report.ports_in_use);
        }
        sum
    }

    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.workers.iter().map(|it| it.drops()[reason]).sum()
    }

    /// Each reason for which a worker has dropped frames, and how many.
    pub fn drops(&self) -> Vec<(&'static str, u64)> {
        self.workers.iter().flat_map(|it| it.drops().iter()).filter(|it| it.1 > 0).collect()
    }

    pub fn frames_handed_over(&self) -> u64 {
        self.workers.iter().map(Switch::frames_handed_over).sum()
    }

    pub fn receive(&mut self, from: PortId, link: &mut dyn Link, now: Instant) {
        let mut worker = self.homes[from.index()];
        if from == WIRE {
            worker = self.next_queue;
            self.next_queue = (worker + 1) % self.workers.len();
        }
        self.workers[worker].receive(from, link, now).unwrap();
    }

    /// Runs the workers until they have nothing left to do, and returns the frames that come out.
    pub fn output(&mut self, now: Instant) -> Vec<(PortId, Vec<u8>)> {
        let (mut frames, mut turns) = (Vec::new(), VecDeque::from_iter(0..self.workers.len()));
        while let Some(index) = turns.pop_front() {
            let worker = &mut self.workers[index];
            loop {
                while let Some(port) = worker.next_pending_port() {
                    let mut link = MockLink::default();
                    let is_linked = port == WIRE || self.homes[port.index()] == index;
                    worker.transmit(port, is_linked.then_some(&mut link)).unwrap();
                    frames.extend(link.sent.into_iter().map(|frame| (port, frame)));
                }
                while let Some(other) = worker.next_pending_worker() {
                    worker.transmit_to_worker(other, &mut self.mesh[usize::from(other)]).unwrap();
                    turns.push_back(other.into());
                }
                if self.mesh[index].arriving.is_empty() {
                    break;
                }
                worker.receive_from_worker(&mut self.mesh[index], None, now).unwrap();
            }
            while let Some((port, change)) = self.workers[index].next_change() {
                let others = self.workers.iter_mut().enumerate().filter(|it| it.0 != index);
                others.for_each(|(_, it)| it.apply(port, change));
            }
        }
        frames
    }
}

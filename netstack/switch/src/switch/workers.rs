//! The frames and the changes that pass between the workers of one uplink.

use pinnace_dma::{Link, LinkError, MAX_FRAME, Mac, Packet};
use pinnace_time::Instant;

use super::{Origin, PortId, Switch};
use crate::{
    DropReason, EndpointChange,
    packet::rewrite,
    worker::{Handover, Task},
};

impl Switch {
    /// Receives and handles one batch from another worker, and returns the number of frames. Like
    /// an endpoint, that worker is held back while the uplink is congested. `bound` is as for
    /// [`receive_uplink`](Self::receive_uplink).
    pub fn receive_from_worker(
        &mut self,
        link: &mut dyn Link,
        bound: Option<&mut dyn Link>,
        now: Instant,
    ) -> Result<usize, LinkError> {
        self.now = now;
        if self.is_uplink_congested() {
            return Ok(0);
        }
        link.receive(&self.pool, &mut self.arrived)?;
        bound.into_iter().for_each(|link| self.route_bound_sockets(link));
        let mut count = 0;
        while let Some(frame) = self.arrived.pop() {
            let outcome = self.accept(frame);
            self.count_drop(outcome);
            count += 1;
        }
        Ok(count)
    }

    /// Takes the next worker that has had frames queued since they were last sent.
    #[inline]
    pub fn next_pending_worker(&mut self) -> Option<u8> {
        self.pending_workers.pop()
    }

    /// Sends another worker its queued frames, and drops those that its link has no room for.
    pub fn transmit_to_worker(&mut self, to: u8, link: &mut dyn Link) -> Result<(), LinkError> {
        let queue = &mut self.handovers[usize::from(to)];
        let outcome = link.transmit(queue);
        while queue.pop().is_some() {
            self.drops.count(DropReason::WorkerBusy);
        }
        outcome
    }

    /// How many frames this worker has queued for others.
    pub fn frames_handed_over(&self) -> u64 {
        self.handed_over
    }

    /// Takes the oldest change that the other workers have yet to [`apply`](Self::apply).
    #[inline]
    pub fn next_change(&mut self) -> Option<(PortId, EndpointChange)> {
        self.changes.pop_front()
    }

    /// Makes a change that another worker has learned of.
    pub fn apply(&mut self, port: PortId, change: EndpointChange) {
        match change {
            EndpointChange::Booted => self.endpoints[port].config.is_booting = false,
            EndpointChange::Leased(address) => {
                let outcome = self.lease(port, address);
                self.count_drop(outcome);
            }
        }
    }

    /// Queues a change for the other workers, if there are any.
    pub(super) fn share(&mut self, port: PortId, change: EndpointChange) {
        if self.worker.count() > 1 && !self.changes.contains(&(port, change)) {
            self.changes.push_back((port, change));
        }
    }

    /// The worker that has a port's link. Each has a link to the uplink.
    #[inline]
    pub(super) fn worker_of(&self, port: PortId) -> u8 {
        self.endpoints.0[port.index()].as_ref().map_or(self.worker.index(), |it| it.config.worker)
    }

    /// Hands a received frame to another worker.
    pub(super) fn hand_over(
        &mut self,
        to: u8,
        task: Task,
        origin: Origin,
        mut frame: Packet,
    ) -> Result<(), DropReason> {
        if origin.port == PortId::UPLINK && origin.vlan != 0 {
            rewrite::tag(&mut frame, origin.vlan);
        }
        self.queue_for_worker(to, task, origin.port, frame)
    }

    /// Moves an endpoint's queued frames to the worker that has its link.
    pub(super) fn hand_over_deliveries(&mut self, port: PortId) {
        while let Some(frame) = self.ports[port.index()].tx_queue.waiting.pop() {
            let outcome = self.queue_for_worker(self.worker_of(port), Task::Deliver, port, frame);
            self.count_drop(outcome);
        }
    }

    fn queue_for_worker(
        &mut self,
        to: u8,
        task: Task,
        port: PortId,
        mut frame: Packet,
    ) -> Result<(), DropReason> {
        if frame.len() + Handover::LEN > MAX_FRAME {
            return Err(DropReason::TooLong);
        }
        let header = Handover { task, port, serial: self.serial(port).unwrap_or(0) };
        frame.prepend(Handover::LEN).copy_from_slice(&header.to_bytes());
        let queue = &mut self.handovers[usize::from(to)];
        if queue.is_empty() {
            self.pending_workers.push(to);
        }
        self.handed_over += 1;
        if queue.push(frame) { Ok(()) } else { Err(DropReason::WorkerBusy) }
    }

    /// The serial number of a port's endpoint, 0 for the uplink, or `None` for a free port.
    fn serial(&self, port: PortId) -> Option<u32> {
        let endpoint = self.endpoints.0[port.index()].as_ref();
        if port == PortId::UPLINK { Some(0) } else { endpoint.map(|it| it.config.serial) }
    }

    /// Does what another worker has asked with a frame.
    fn accept(&mut self, mut frame: Packet) -> Result<(), DropReason> {
        let header = frame.first_chunk().and_then(|&it| Handover::parse(it, self.worker.count()));
        let Handover { task, port, serial } = header.ok_or(DropReason::Malformed)?;
        frame.strip(Handover::LEN);
        if self.serial(port) != Some(serial) {
            return Err(DropReason::Detached);
        }
        self.search = match task {
            Task::Deliver => return self.deliver_for_worker(port, frame),
            Task::Handle => None,
            Task::Search(search) => Some(search),
        };
        let outcome = self.handle_frame(port, frame);
        self.search = None;
        outcome
    }

    /// Queues a frame that another worker has routed. Only this one knows the endpoint's MAC address.
    fn deliver_for_worker(&mut self, to: PortId, mut frame: Packet) -> Result<(), DropReason> {
        let mac = self.endpoint_mac(to).ok_or(DropReason::Malformed)?;
        let destination = frame.first_chunk_mut().ok_or(DropReason::Malformed)?;
        if !Mac(*destination).is_multicast() {
            *destination = mac.0;
            if mac == Mac::BROADCAST {
                self.probe(to);
            }
        }
        self.push(to, frame)
    }
}

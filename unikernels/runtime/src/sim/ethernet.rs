//! A virtual Ethernet switch. It loses and reorders nothing, and has no limit on its rate.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};

use pinnace_dma::{Batch, Link, LinkError, LinkInfo, Mac, Pool};
use pinnace_time::Instant;

use crate::platform::simulated::{Clock, heap::uncharged};

/// The time that a frame takes from one guest to another.
pub const LATENCY: Duration = Duration::from_micros(100);

#[derive(Default)]
pub struct Ethernet {
    nics: RefCell<Vec<Rc<VirtualNic>>>,
    /// The time that a frame takes beyond [`LATENCY`].
    pub delay: Cell<Duration>,
}

pub struct VirtualNic {
    pub mac: Mac,
    /// While this is false, the NIC's frames are lost in both directions.
    pub is_connected: Cell<bool>,
    /// The frames on their way to this NIC, each with its time of arrival.
    pub incoming: RefCell<VecDeque<(Instant, Vec<u8>)>>,
}

impl Ethernet {
    pub fn attach(self: &Rc<Self>, clock: Clock) -> VirtualLink {
        let mut nics = self.nics.borrow_mut();
        let [.., high, low] = (nics.len() + 1).to_be_bytes();
        let nic = Rc::new(VirtualNic {
            mac: Mac([2, 0, 0, 0, high, low]),
            is_connected: Cell::new(true),
            incoming: RefCell::default(),
        });
        nics.push(Rc::clone(&nic));
        VirtualLink { nic, ethernet: Rc::clone(self), clock }
    }

    pub fn next_arrival(&self) -> Instant {
        let first = |nic: &Rc<VirtualNic>| nic.incoming.borrow().front().map(|(time, _)| *time);
        self.nics.borrow().iter().filter_map(first).min().unwrap_or(Instant::NEVER)
    }

    fn forward(&self, sender: &VirtualNic, frame: &[u8], arrival: Instant) {
        let is_multicast = frame[0] & 1 != 0;
        for nic in self.nics.borrow().iter().filter(|nic| nic.mac != sender.mac) {
            let is_reachable = sender.is_connected.get() && nic.is_connected.get();
            if is_reachable && (is_multicast || frame.starts_with(&nic.mac.0)) {
                nic.incoming.borrow_mut().push_back((arrival, frame.to_vec()));
            }
        }
    }
}

/// One guest's link to the switch.
pub struct VirtualLink {
    pub nic: Rc<VirtualNic>,
    ethernet: Rc<Ethernet>,
    clock: Clock,
}

impl Link for VirtualLink {
    fn info(&self) -> LinkInfo {
        LinkInfo {
            mac: self.nic.mac,
            mtu: 1500,
            checksum_offload: false,
            segmentation_offload: false,
        }
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        let mut incoming = self.nic.incoming.borrow_mut();
        while batch.room() > 0
            && let Some((_, frame)) = incoming.front().filter(|it| it.0 <= self.clock.now())
            && let Some(mut packet) = pool.take(frame.len())
        {
            packet.copy_from_slice(frame);
            batch.push(packet);
            uncharged(|| drop(incoming.pop_front()));
        }
        Ok(())
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        while let Some(packet) = batch.pop() {
            let arrival = self.clock.now() + LATENCY + self.ethernet.delay.get();
            uncharged(|| self.ethernet.forward(&self.nic, &packet, arrival));
        }
        Ok(())
    }

    /// The simulation polls every guest when a frame arrives.
    fn may_sleep(&mut self) -> bool {
        true
    }
}

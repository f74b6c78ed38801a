//! A packet process, which forwards the frames of one uplink or of some of its queues. "Port" here means a switch port.

pub mod commands;
mod links;
mod mesh;
pub mod messages;
pub mod pcap;
mod saved_flows;
mod setup;

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
    time::{self, Duration},
};

use pinnace_attach::Line;
use pinnace_dma::{Batch, Link, LinkError, LinkInfo, LinkState};
use pinnace_linux::{Bell, Waiter, Woken};
use pinnace_ring::RingLink;
use pinnace_switch::{PortId, Switch, Worker};
use pinnace_time::Instant;
pub use setup::main;

use self::{
    messages::{EndpointId, Message},
    pcap::Pcap,
    saved_flows::WaitingFlows,
};
use crate::error::{Error, host_error};

/// Under load, epoll is asked about descriptors and commands once in this many rounds.
const BUSY_ROUNDS: u32 = 8;
const LINK_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long an earlier switch's flows wait for their endpoints.
const REJOIN_TIMEOUT: Duration = Duration::from_secs(60);
/// How soon to retry an uplink whose transmit queue was full.
const CONGESTION_RETRY: Duration = Duration::from_millis(1);

/// The link of one switch port, and how to tell that it has frames.
struct PortLink {
    link: Box<dyn Link>,
    /// Whether the link's frames are in shared memory, where checking is cheap enough for every
    /// round. Other links are read only while `is_ready` is set.
    is_polled: bool,
    is_ready: bool,
    /// The descriptor that wakes the process for this link, kept so that it can be unregistered.
    /// `None` for the uplink, which lasts as long as the process.
    wakeup: Option<OwnedFd>,
}

/// The state of a packet process.
struct Forwarder {
    switch: Switch,
    worker: Worker,
    uplink: LinkInfo,
    /// The links, indexed by switch port.
    links: Vec<Option<PortLink>>,
    /// The switch ports that have a link. The uplink comes first.
    linked_ports: Vec<PortId>,
    /// The link to each other worker, by its index.
    peers: Vec<Option<RingLink<Bell>>>,
    ports: BTreeMap<EndpointId, PortId>,
    /// The port of the host's sockets that are bound to the uplink's interface.
    bound: Option<PortId>,
    waiting_flows: WaitingFlows,
    waiter: Waiter,
    control: Rc<Line>,
    pcap: Option<Pcap>,
    started: time::Instant,
    link_state: Option<LinkState>,
}

impl Forwarder {
    fn now(&self) -> Instant {
        Instant::default() + self.started.elapsed()
    }

    /// Runs until the control process hangs up.
    fn run(&mut self) -> Result<(), Error> {
        let (mut busy_rounds, mut poll_uplink_at, mut tick_at) =
            (0, Instant::default(), Instant::default());
        loop {
            let now = self.now();
            if now >= poll_uplink_at {
                poll_uplink_at =
                    if self.poll_uplink()? { now + LINK_POLL_INTERVAL } else { Instant::NEVER };
            }
            if now >= tick_at {
                self.switch.tick(now);
                self.transmit_pending()?;
                tick_at = now + Switch::TICK;
                if self.started.elapsed() > REJOIN_TIMEOUT {
                    self.waiting_flows.clear();
                }
            }
            busy_rounds = if self.forward_round(now)? { busy_rounds + 1 } else { 0 };
            if busy_rounds % BUSY_ROUNDS != 0 {
                continue;
            }
            let mut timeout = match busy_rounds == 0 && self.may_sleep() {
                false => Duration::ZERO,
                true if self.switch.is_uplink_congested() => CONGESTION_RETRY,
                true => poll_uplink_at.min(tick_at).since(now),
            };
            if let Some(pcap) = self.pcap.as_ref().filter(|_| !timeout.is_zero()) {
                pcap.flush();
                if pcap.has_backlog() {
                    timeout = timeout.min(pcap::RETRY);
                }
            }
            busy_rounds = 0;
            let links = &mut self.links;
            let mark_ready = |token| {
                links
                    .get_mut(usize::try_from(token).unwrap_or(0))
                    .into_iter()
                    .flatten()
                    .for_each(|it| it.is_ready = true)
            };
            let woken = self
                .waiter
                .wait(Some(timeout), mark_ready)
                .map_err(host_error("wait for frames"))?;
            self.linked_ports.iter().for_each(|port| {
                self.links[port.index()].iter_mut().for_each(|it| it.link.awake())
            });
            self.peers.iter_mut().flatten().for_each(Link::awake);
            if woken == Woken::Interrupted && !self.handle_command()? {
                self.pcap.iter().for_each(Pcap::flush);
                if self.worker.is_first() {
                    let _ = self.switch.solicit_routers(0);
                }
                self.transmit(PortId::UPLINK)?;
                return self.links[0].iter_mut().try_for_each(|it| Ok(it.link.finish()?));
            }
        }
    }

    /// Forwards one batch from each port. Returns whether any port had a frame.
    fn forward_round(&mut self, now: Instant) -> Result<bool, Error> {
        let (mut moved, mut index) = (false, 0);
        // A port that fails leaves the list, so the port after it is skipped until the next round.
        while let Some(&port) = self.linked_ports.get(index) {
            moved |= self.forward_batch(port, now)? > 0;
            index += 1;
        }
        if self.worker.count() > 1 {
            moved |= self.forward_handovers(now)? > 0;
            self.report_changes();
        }
        if self.switch.send_resets() {
            moved = true;
            self.transmit_pending()?;
        }
        self.transmit(PortId::UPLINK)?;
        Ok(moved)
    }

    /// Receives one batch from a port, and transmits the resulting frames. Returns the batch's
    /// size.
    fn forward_batch(&mut self, port: PortId, now: Instant) -> Result<usize, Error> {
        let (up_to_port, later) = self.links.split_at_mut(port.index() + 1);
        let Some(port_link) =
            up_to_port[port.index()].as_mut().filter(|it| it.is_polled || it.is_ready)
        else {
            return Ok(0);
        };
        let bound = self.bound.filter(|_| port == PortId::UPLINK);
        let result = match bound.and_then(|it| later[it.index() - 1].as_mut()) {
            Some(bound) => self.switch.receive_uplink(&mut *port_link.link, &mut *bound.link, now),
            None => self.switch.receive(port, &mut *port_link.link, now),
        };
        port_link.is_ready = !port_link.is_polled && !port_link.link.may_sleep();
        match result {
            // Transmitting on a ring also tells its other end about the space that has been freed.
            Ok(1..) if port_link.is_polled && port != PortId::UPLINK => self.transmit(port)?,
            Ok(_) => {}
            Err(error) => self.handle_link_error(port, error)?,
        }
        self.transmit_pending().map(|()| result.unwrap_or(0))
    }

    /// Handles one batch from each other worker, and returns the number of frames.
    fn forward_handovers(&mut self, now: Instant) -> Result<usize, Error> {
        let mut total = 0;
        for index in 0..self.peers.len() {
            let Some(peer) = &mut self.peers[index] else { continue };
            let bound = self.bound.and_then(|it| self.links[it.index()].as_mut());
            let bound = bound.map(|it| &mut *it.link as &mut dyn Link);
            let count = self.switch.receive_from_worker(peer, bound, now)?;
            if count > 0 {
                // This tells the other worker about the space that has been freed.
                peer.transmit(&mut Batch::new(0))?;
                self.transmit_pending()?;
            }
            total += count;
        }
        Ok(total)
    }

    /// Asks the control process to tell the other workers what this one has learned.
    fn report_changes(&mut self) {
        while let Some((port, change)) = self.switch.next_change() {
            self.endpoint_id(port).inspect(|&id| self.notify(&Message::Changed(id, change)));
        }
    }

    fn endpoint_id(&self, port: PortId) -> Option<EndpointId> {
        self.ports.iter().find(|&(_, &it)| it == port).map(|(&id, _)| id)
    }

    fn transmit_pending(&mut self) -> Result<(), Error> {
        while let Some(port) = self.switch.next_pending_port() {
            self.transmit(port)?;
        }
        while let Some(worker) = self.switch.next_pending_worker() {
            if let Some(peer) = &mut self.peers[usize::from(worker)] {
                self.switch.transmit_to_worker(worker, peer)?;
            }
        }
        Ok(())
    }

    fn transmit(&mut self, port: PortId) -> Result<(), Error> {
        let link = self.links[port.index()].as_mut().map(|it| &mut *it.link as &mut dyn Link);
        self.switch.transmit(port, link).or_else(|error| self.handle_link_error(port, error))
    }

    fn may_sleep(&mut self) -> bool {
        // Frames that wait at an endpoint or a worker are no reason to spin while the uplink is full.
        let is_congested = self.switch.is_uplink_congested();
        let ports = if is_congested { &self.linked_ports[..1] } else { &self.linked_ports };
        (is_congested || self.peers.iter_mut().flatten().all(Link::may_sleep))
            && ports.iter().all(|port| {
                self.links[port.index()]
                    .as_mut()
                    .is_none_or(|it| if it.is_polled { it.link.may_sleep() } else { !it.is_ready })
            })
    }

    /// Polls the uplink's link state, and reports a change. Returns false if the uplink has no such
    /// state and need not be polled again.
    fn poll_uplink(&mut self) -> Result<bool, Error> {
        let Some(state) =
            self.links[0].as_mut().map(|it| it.link.poll_link()).transpose()?.flatten()
        else {
            return Ok(false);
        };
        if self.link_state.replace(state) != Some(state) && self.worker.is_first() {
            self.notify(&Message::Notice(format!("the link is {state}")));
            if state.is_up() {
                self.switch.announce_all();
            }
        }
        Ok(true)
    }

    /// Closes an endpoint's failed link, and leaves the endpoint's fate to the control process. A
    /// failure of the uplink ends the process.
    fn handle_link_error(&mut self, port: PortId, error: LinkError) -> Result<(), Error> {
        if port == PortId::UPLINK {
            return Err(error.into());
        }
        self.remove_link(port);
        if Some(port) == self.bound {
            // Flows and DHCP replies would go on being routed to it.
            return Err(Error::Host(
                "reach the host's bound sockets",
                io::Error::other(error.to_string()),
            ));
        } else if let Some(id) = self.endpoint_id(port) {
            self.notify(&Message::LinkFailed(id, error.to_string()));
        }
        Ok(())
    }

    fn set_link(
        &mut self,
        port: PortId,
        link: Box<dyn Link>,
        is_polled: bool,
        wakeup: Option<OwnedFd>,
    ) -> io::Result<()> {
        self.remove_link(port);
        wakeup.iter().try_for_each(|it| self.waiter.watch(it, port.index() as u64))?;
        self.links[port.index()] = Some(PortLink { link, is_polled, is_ready: true, wakeup });
        self.linked_ports.push(port);
        Ok(())
    }

    fn remove_link(&mut self, port: PortId) {
        self.links[port.index()]
            .take()
            .and_then(|it| it.wakeup)
            .inspect(|it| self.waiter.forget(it.as_fd()));
        self.linked_ports.retain(|&it| it != port);
    }

    /// Sends a notification. If that fails the control process is gone, which the main loop sees
    /// next.
    fn notify(&self, message: &Message) {
        let _ = self.control.send(message, &[]);
    }
}

//! The network behind `--publish`: a router with a TCP/IP stack of its own, which opens a
//! connection to the guest for each one that a host socket accepts, and copies bytes between them.
//!
//! The relay needs no privileges. It never connects outwards, so the guest cannot either.
//!
//! Create a [`Relay`] from the host's listeners and the link to the guest. Call
//! [`start_accepting`](Relay::start_accepting), and then
//! [`run`](Relay::run), which returns whenever its waiter is interrupted. To shut down, call
//! [`stop_accepting`](Relay::stop_accepting) while the guest drains, and [`finish`](Relay::finish)
//! once it has exited. Wrap the link in a [`DhcpServer`] for a guest that gets its address by DHCP.

#![forbid(unsafe_code)]

mod dhcp;
mod flow;
mod network;

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr, TcpListener},
    sync::mpsc::{self, Receiver, Sender},
    time::{self, Duration},
};

use pinnace_dma::{Link, LinkError};
use pinnace_linux::{Waiter, Woken};
use pinnace_stack::{Config, Stack};
use pinnace_time::{Instant, Timers};
use rustix::{io::Errno, net::SocketFlags};
use slab::Slab;

use crate::flow::{Flow, FlowState};
pub use crate::{
    dhcp::DhcpServer,
    network::{ADDRESSES, Addresses, LINK},
};

/// The limit on relayed connections. Further clients wait in the host's backlog.
const MAX_FLOWS: usize = 16_384;
const BUFFER_MEMORY: usize = 256 << 20;
/// How long a silent client may stay once the guest has closed.
const LINGER: Duration = Duration::from_secs(30);
/// How often to check whether a client has acknowledged everything, for which there is no event.
const DELIVERY_POLL_INTERVAL: Duration = Duration::from_millis(20);
const LISTENERS: u64 = 1;
const FIRST_FLOW: u64 = 2;

/// Why a relay stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The guest wrote invalid data to the ring.
    #[error("the guest corrupted its network ring: {0}")]
    Corrupt(#[from] LinkError),
    /// Waiting for the sockets failed.
    #[error("the relay cannot wait for its sockets: {0}")]
    Io(#[from] io::Error),
}

/// Relays TCP connections from listeners on the host to a guest.
pub struct Relay<'a> {
    stack: Stack,
    link: Box<dyn Link + 'a>,
    guest: IpAddr,
    waiter: &'a Waiter,
    /// The host's listeners, each with the guest port that it forwards to.
    listeners: Vec<(TcpListener, u16)>,
    /// For each port on which the guest has said that it listens, whether it wants PROXY headers there.
    /// It is `None` for a guest that says nothing of its ports.
    ports: Option<BTreeMap<u16, bool>>,
    is_accepting: bool,
    may_accept: bool,
    flows: Slab<Flow>,
    /// The queue of the IDs of flows that may be able to make progress.
    woken_flows: (Sender<usize>, Receiver<usize>),
    lingering: Timers,
    started: time::Instant,
    guest_gone: bool,
}

impl<'a> Relay<'a> {
    /// Creates a relay. Each listener comes with the guest port to forward to. `waiter` must
    /// already watch the link, with token 0.
    pub fn new(
        listeners: Vec<(TcpListener, u16)>,
        link: Box<dyn Link + 'a>,
        Addresses { guest, router }: Addresses,
        waiter: &'a Waiter,
        seed: [u8; 32],
    ) -> io::Result<Self> {
        for (listener, _) in &listeners {
            listener.set_nonblocking(true)?;
            // Accepted sockets inherit this, so clients are reset even if the relay is killed.
            rustix::net::sockopt::set_socket_linger(listener, Some(Duration::ZERO))?;
        }
        let config = Config {
            addresses: vec![router],
            // The stack resolves gateways in advance, so the first burst of clients need not wait
            // for ARP.
            gateways: vec![guest],
            probes: false,
            // Closed flows keep their connections for a moment.
            max_connections: 2 * MAX_FLOWS,
            buffer_memory: BUFFER_MEMORY,
            ..Config::new(seed)
        };
        Ok(Self {
            stack: Stack::new(&config, link.info(), Instant::default()),
            link,
            guest,
            waiter,
            listeners,
            ports: None,
            is_accepting: false,
            may_accept: false,
            flows: Slab::new(),
            woken_flows: mpsc::channel(),
            lingering: Timers::default(),
            started: time::Instant::now(),
            guest_gone: false,
        })
    }

    /// Has the relay send a port nothing until [`set_port`](Self::set_port) has said how to begin. A client
    /// could otherwise pass its own bytes off as the PROXY header.
    pub fn await_ports(self) -> Self {
        Self { ports: Some(BTreeMap::new()), ..self }
    }

    /// Says whether connections to a port begin with a PROXY header. Only the first call for a port takes effect.
    pub fn set_port(&mut self, port: u16, wants_header: bool) {
        if let Some(ports) = &mut self.ports {
            ports.entry(port).or_insert(wants_header);
            self.flows
                .iter()
                .filter(|(_, flow)| flow.port == port)
                .for_each(|(_, flow)| flow.wake());
        }
    }

    /// Relays until the waiter is interrupted.
    pub fn run(&mut self) -> Result<(), Error> {
        loop {
            self.poll()?;
            if self.wait()? == Woken::Interrupted {
                return Ok(());
            }
        }
    }

    /// Begins to take clients.
    pub fn start_accepting(&mut self) -> io::Result<()> {
        (self.is_accepting, self.may_accept) = (true, true);
        self.listeners.iter().try_for_each(|(listener, _)| self.waiter.watch(listener, LISTENERS))
    }

    /// Closes this relay's listeners. The ports stay open while another process has them.
    pub fn stop_accepting(&mut self) {
        self.listeners.drain(..).for_each(|(listener, _)| self.waiter.forget(listener));
    }

    /// Delivers what a guest that has exited sent, and resets the connections it left open.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.stop_accepting();
        self.poll()?;
        while !self.link.may_sleep() {
            self.poll()?;
        }
        self.guest_gone = true;
        self.flows.iter().for_each(|(_, flow)| flow.wake());
        self.poll()?;
        while !self.flows.is_empty() {
            self.wait()?;
            self.poll()?;
        }
        Ok(())
    }

    /// The relay's metrics, as names and values.
    pub fn counters(&self) -> impl Iterator<Item = (String, u64)> {
        let all =
            [("connections", self.flows.len() as u64)].into_iter().chain(self.stack.drops().iter());
        all.map(|(name, value)| (format!("relay_{name}"), value))
    }

    fn now(&self) -> Instant {
        Instant::default() + self.started.elapsed()
    }

    /// Does all the work that is ready: receives frames, advances flows, accepts clients and
    /// transmits.
    fn poll(&mut self) -> Result<(), Error> {
        let now = self.now();
        self.stack.receive(&mut *self.link, now)?;
        while let Some(id) = self.lingering.pop(now) {
            if self.guest_gone { self.advance(id, now) } else { self.close_flow(id) }
        }
        loop {
            if let Ok(id) = self.woken_flows.1.try_recv() {
                self.advance(id, now);
            } else if !self.accept() {
                return Ok(self.stack.transmit(&mut *self.link)?);
            }
        }
    }

    /// Copies one flow's data, and closes the flow or sets its timer once the guest has closed.
    fn advance(&mut self, id: usize, now: Instant) {
        let Some(flow) = self.flows.get_mut(id) else { return };
        let wants_header =
            self.ports.as_ref().map_or(Some(false), |it| it.get(&flow.port).copied());
        match flow.advance(&mut self.stack.tcp(), wants_header, self.guest_gone) {
            FlowState::Open => {}
            FlowState::GuestClosed if !self.guest_gone => self.lingering.set(id, now + LINGER),
            FlowState::GuestClosed if !flow.is_delivered() => {
                self.lingering.set(id, now + DELIVERY_POLL_INTERVAL)
            }
            FlowState::GuestClosed | FlowState::Finished => self.close_flow(id),
        }
    }

    fn close_flow(&mut self, id: usize) {
        self.lingering.set(id, Instant::NEVER);
        self.flows.remove(id).close(&mut self.stack.tcp());
        // A waiting client may have been left for lack of a descriptor or a slot.
        self.may_accept = self.is_accepting;
    }

    /// Accepts at most one client from each listener. Returns whether more may be waiting.
    fn accept(&mut self) -> bool {
        if !std::mem::take(&mut self.may_accept) || self.flows.len() >= MAX_FLOWS {
            return false;
        }
        for (listener, port) in &self.listeners {
            let accepted = rustix::net::acceptfrom_with(
                listener,
                SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
            );
            self.may_accept |= matches!(accepted, Ok(_) | Err(Errno::CONNABORTED));
            let slot = self.flows.vacant_entry();
            if let Ok((socket, client)) = accepted
                && self.waiter.watch_both_ways(&socket, FIRST_FLOW + slot.key() as u64).is_ok()
                && let Ok(connection) = self.stack.tcp().connect(SocketAddr::new(self.guest, *port))
            {
                let client = client.and_then(|it| it.try_into().ok());
                let flow = Flow::new(
                    socket.into(),
                    client,
                    connection,
                    *port,
                    slot.key(),
                    self.woken_flows.0.clone(),
                );
                slot.insert(flow).wake();
            }
        }
        self.may_accept
    }

    /// Sleeps until an event or the next deadline, and wakes the flows whose sockets are ready.
    fn wait(&mut self) -> io::Result<Woken> {
        let deadline = self.stack.deadline().min(self.lingering.next());
        let limit = if self.link.may_sleep() { deadline.since(self.now()) } else { Duration::ZERO };
        let woken = self.waiter.wait(Some(limit), |token| {
            self.may_accept |= token == LISTENERS;
            let id = token.checked_sub(FIRST_FLOW).and_then(|id| usize::try_from(id).ok());
            id.and_then(|id| self.flows.get(id)).into_iter().for_each(Flow::wake);
        });
        self.link.awake();
        woken
    }
}

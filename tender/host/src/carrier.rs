//! The process that moves a guest's frames, and the supervisor's line to it. The agent,
//! the reader of keys and the exporter of metrics are started and ended in the same way.

use std::{
    error, io, mem,
    net::{IpAddr, TcpListener},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use pinnace_abi::{MessagePart, decode};
use pinnace_dma::Link;
use pinnace_image::Image;
use pinnace_linux::{Bell, Lendable, Pump, Waiter};
use pinnace_relay::{Addresses, Relay};
use pinnace_ring::{Channel, RingLink, Side};
use pinnace_sandbox::{Child, Policy};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::{
    layout::{self, Port},
    network::Opened,
    policy,
};

/// The longest message on a [`Line`].
pub const LINE_MESSAGE: usize = 2048;

/// How a carrier's life ends. Its errors only ever become a message to the supervisor.
pub type Outcome = Result<(), Box<dyn error::Error>>;

#[derive(Serialize, Deserialize)]
pub enum Order<'a> {
    /// Take no new clients.
    Drain,
    /// Send every counter.
    Report,
    /// The guest has exited: deliver what it left, and exit.
    Finish,
    /// The guest has this address now.
    Address(IpAddr),
    /// Read the keys again.
    Reload,
    /// What the guest answers to [`News::Scrape`].
    Metrics(#[serde(borrow)] MessagePart<'a>),
}

#[derive(Serialize, Deserialize)]
pub enum News<'a> {
    Counter(&'a str, u64),
    Failed(&'a str),
    /// Whether the guest has its place at the switch.
    Switch(bool),
    /// Why it does not get that back.
    Refused(&'a str),
    Warning(&'a str),
    /// The keys are good enough to start with.
    Checked,
    Secrets(#[serde(borrow)] MessagePart<'a>),
    /// A client wants the guest's metrics.
    Scrape,
}

/// One end of a socket pair. While the guest runs, the supervisor never waits for the other.
pub struct Line(OwnedFd);

impl Line {
    /// As much of `text` as a message holds.
    pub fn fitted(text: &str) -> &str {
        &text[..text.floor_char_boundary(LINE_MESSAGE - 8)]
    }

    /// A message that cannot be sent has nobody left to read it.
    pub fn send(&self, message: &impl Serialize) {
        self.send_with(message, SendFlags::DONTWAIT);
    }

    pub fn send_waiting(&self, message: &impl Serialize) {
        self.send_with(message, SendFlags::empty());
    }

    fn send_with(&self, message: &impl Serialize, flags: SendFlags) {
        if let Ok(bytes) = postcard::to_slice(message, &mut [0; LINE_MESSAGE]) {
            let _ = net::send(&self.0, bytes, flags | SendFlags::NOSIGNAL);
        }
    }

    pub fn news<'a>(&self, buffer: &'a mut [u8; LINE_MESSAGE]) -> Option<News<'a>> {
        self.receive(buffer, RecvFlags::DONTWAIT)
    }

    pub fn wait<'a>(&self, buffer: &'a mut [u8; LINE_MESSAGE]) -> Option<News<'a>> {
        self.receive(buffer, RecvFlags::empty())
    }

    pub fn next_order<'a>(&self, buffer: &'a mut [u8; LINE_MESSAGE]) -> Option<Order<'a>> {
        self.receive(buffer, RecvFlags::DONTWAIT)
    }

    fn receive<'a, T: Deserialize<'a>>(&self, buffer: &'a mut [u8], flags: RecvFlags) -> Option<T> {
        let (len, _) = net::recv(&self.0, &mut *buffer, flags).ok()?;
        decode(&buffer[..len])
    }

    /// Makes this process a carrier that has only `kept`, and hears orders through `waiter`.
    /// Returns what any carrier may do.
    pub fn settle<'a>(
        &'a self,
        waiter: &'a Waiter,
        kept: &[BorrowedFd<'_>],
    ) -> io::Result<Policy<'a>> {
        rustix::thread::set_name(c"pinnace-carrier")?;
        pinnace_sandbox::privileges::drop_all()?;
        waiter.interrupt_on(self)?;
        let own = [rustix::stdio::stderr(), waiter.as_fd(), self.as_fd()];
        pinnace_sandbox::close_all_except(&[kept, &own].concat())?;
        Ok([pinnace_sandbox::base_policy(waiter.as_fd()), policy::line(self.as_fd())].concat())
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Network,
    Keys,
    Metrics,
}

impl Job {
    pub fn name(self) -> &'static str {
        match self {
            Self::Network => "network process",
            Self::Keys => "reader of keys",
            Self::Metrics => "exporter of metrics",
        }
    }

    /// Each hears only what is its business, so nothing of the guest's reaches the keys.
    pub fn takes(self, order: &Order<'_>) -> bool {
        match order {
            Order::Finish => true,
            Order::Reload => self == Self::Keys,
            Order::Metrics(_) => self == Self::Metrics,
            Order::Drain | Order::Report | Order::Address(_) => self == Self::Network,
        }
    }
}

pub struct Carrier {
    pub child: Child,
    pub line: Line,
    pub job: Job,
    /// Whether others take over the guest's ports when it drains.
    pub has_successors: bool,
}

impl Carrier {
    pub fn start(life: impl FnOnce(&Line) -> Outcome) -> io::Result<Self> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let theirs = Line(theirs);
        let child = Child::fork(|| match life(&theirs) {
            Ok(()) => 0,
            Err(error) => {
                theirs.send(&News::Failed(Line::fitted(&error.to_string())));
                1
            }
        })?;
        Ok(Self { child, line: Line(ours), job: Job::Network, has_successors: false })
    }

    /// Starts the one that serves a guest's ring. The guest sleeps on `wait`, and `guest` wakes it.
    pub fn for_ring(
        opened: &mut Opened,
        image: &Image,
        port: &Port,
        guest: &Bell,
        wait: &Waiter,
    ) -> io::Result<Self> {
        if let Some(place) = opened.place.take() {
            return place.start_agent(port, wait);
        }
        let listeners = mem::take(&mut opened.listeners);
        Self::start(|line| {
            let (channel, waiter) =
                (Channel::new(port.ring.map()?, Side::Host, guest.clone()), Waiter::new()?);
            waiter.watch(&port.bell, 0)?;
            let lent = if opened.tap.is_some() { layout::lendable(image)? } else { 0..0 };
            let offset = image.archive.file.start + lent.start;
            let lendable = Lendable::map(image.file.as_fd(), offset, lent.end - lent.start)?;
            let mut kept = vec![port.bell.as_fd(), guest.as_fd()];
            kept.extend(opened.tap.iter().map(|open| open.tap.as_fd()));
            kept.extend(listeners.iter().map(|(listener, _)| listener.as_fd()));
            let allowed = [line.settle(&waiter, &kept)?, policy::ringer(guest.as_fd())].concat();
            match &opened.tap {
                Some(open) => {
                    let allowed = [allowed, policy::pump(open.tap.as_fd())];
                    pump(Pump::new(&open.tap, channel, lendable, &waiter)?, allowed, line)
                }
                None => {
                    let link = Box::new(RingLink::new(channel, pinnace_relay::LINK));
                    relay(listeners, link, pinnace_relay::ADDRESSES, &waiter, allowed, line)
                }
            }
        })
    }
}

fn pump(mut pump: Pump<'_>, allowed: [Policy<'_>; 2], line: &Line) -> Outcome {
    pinnace_sandbox::confine(allowed)?;
    loop {
        pump.run()?;
        match line.next_order(&mut [0; LINE_MESSAGE]) {
            Some(Order::Report) => {
                pump.counters().for_each(|(name, value)| line.send(&News::Counter(name, value)))
            }
            Some(Order::Finish) => return Ok(pump.finish()?),
            _ => {}
        }
    }
}

pub fn relay<'a>(
    listeners: Vec<(TcpListener, u16)>,
    link: Box<dyn Link + 'a>,
    addresses: Addresses,
    waiter: &'a Waiter,
    allowed: Policy<'a>,
    line: &Line,
) -> Outcome {
    let mut relay = Relay::new(listeners, link, addresses, waiter, pinnace_sandbox::random()?)?;
    pinnace_sandbox::confine([allowed, policy::relay(waiter.as_fd())])?;
    loop {
        relay.run()?;
        match line.next_order(&mut [0; LINE_MESSAGE]) {
            Some(Order::Report) => {
                relay.counters().for_each(|(name, value)| line.send(&News::Counter(&name, value)))
            }
            Some(Order::Finish) => return Ok(relay.finish()?),
            Some(Order::Drain) => relay.stop_accepting(),
            _ => {}
        }
    }
}

//! The process that moves a guest's frames, and the supervisor's line to it.

use std::{
    error, io, mem,
    net::{IpAddr, TcpListener},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use pinnace_abi::{MAX_MESSAGE, decode, encode};
use pinnace_linux::{Bell, Pump, Waiter};
use pinnace_relay::Relay;
use pinnace_ring::{Channel, Side};
use pinnace_sandbox::Child;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::{network::Opened, plan::Port, policy};

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Take no new clients.
    Drain,
    /// Send every counter.
    Report,
    /// The guest has exited: deliver what it left, and exit.
    Finish,
    /// The guest has this address now.
    Address(IpAddr),
}

#[derive(Serialize, Deserialize)]
pub enum News<'a> {
    Counter(&'a str, u64),
    Failed(&'a str),
    /// Whether the guest has its place at the switch.
    Switch(bool),
    /// Why it does not get that back.
    Refused(&'a str),
}

/// One end of a socket pair. Neither side ever waits for the other.
pub struct Line(OwnedFd);

impl Line {
    /// A message that cannot be sent has nobody left to read it.
    pub fn send(&self, message: &impl Serialize) {
        if let Some(bytes) = encode(message, &mut [0; MAX_MESSAGE]) {
            let _ = net::send(&self.0, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    pub fn receive<'a, T: Deserialize<'a>>(&self, buffer: &'a mut [u8; MAX_MESSAGE]) -> Option<T> {
        let (len, _) = net::recv(&self.0, &mut *buffer, RecvFlags::DONTWAIT).ok()?;
        decode(&buffer[..len])
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Carrier {
    pub child: Child,
    pub line: Line,
    /// Whether others take over the guest's ports when it drains.
    pub has_successors: bool,
}

impl Carrier {
    pub fn start(
        opened: &mut Opened,
        port: &Port,
        guest: &Bell,
        wait: &Waiter,
    ) -> io::Result<Self> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let (listeners, theirs) = (mem::take(&mut opened.listeners), Line(theirs));
        let place = opened.place.take();
        let has_successors = place.as_ref().is_some_and(|it| it.request.group.is_some());
        let life = || match place {
            Some(place) => place.keep(port, wait, &theirs),
            None => carry(opened, listeners, port, guest, &theirs),
        };
        let child = Child::fork(|| match life() {
            Ok(()) => 0,
            Err(error) => {
                theirs.send(&News::Failed(&error.to_string()));
                1
            }
        })?;
        Ok(Self { child, line: Line(ours), has_successors })
    }
}

/// The life of the carrier. Its errors only ever become a message to the supervisor.
fn carry(
    opened: &Opened,
    listeners: Vec<(TcpListener, u16)>,
    port: &Port,
    guest: &Bell,
    line: &Line,
) -> Result<(), Box<dyn error::Error>> {
    rustix::thread::set_name(c"pinnace-carrier")?;
    pinnace_sandbox::privileges::give_up()?;
    let channel = Channel::new(port.ring.map()?, Side::Host, guest.clone());
    let (waiter, stderr) = (Waiter::new()?, io::stderr());
    waiter.watch(&port.bell, 0)?;
    waiter.interrupt_on(line)?;
    let mut kept =
        vec![stderr.as_fd(), waiter.as_fd(), port.bell.as_fd(), guest.as_fd(), line.as_fd()];
    kept.extend(opened.tap.iter().map(|open| open.tap.as_fd()));
    kept.extend(listeners.iter().map(|(listener, _)| listener.as_fd()));
    pinnace_sandbox::close_all_except(&kept)?;
    let common = [policy::host(waiter.as_fd(), guest.as_fd()), policy::line(line.as_fd())].concat();
    let next_order = || line.receive(&mut [0; MAX_MESSAGE]);

    if let Some(open) = &opened.tap {
        let mut pump = Pump::new(&open.tap, channel, &waiter)?;
        pinnace_sandbox::confine([common, policy::pump(open.tap.as_fd())])?;
        loop {
            pump.run()?;
            match next_order() {
                Some(Order::Report) => {
                    pump.counters().for_each(|(name, value)| line.send(&News::Counter(name, value)))
                }
                Some(Order::Finish) => return Ok(pump.finish()?),
                Some(Order::Drain | Order::Address(_)) | None => {}
            }
        }
    }
    let mut relay = Relay::new(listeners, channel, &waiter, pinnace_sandbox::random()?)?;
    pinnace_sandbox::confine([common, policy::relay(waiter.as_fd())])?;
    loop {
        relay.run()?;
        match next_order() {
            Some(Order::Report) => {
                relay.counters().for_each(|(name, value)| line.send(&News::Counter(&name, value)))
            }
            Some(Order::Finish) => return Ok(relay.finish()?),
            Some(Order::Drain) => relay.stop_accepting(),
            Some(Order::Address(_)) | None => {}
        }
    }
}

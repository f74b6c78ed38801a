//! The helper process that moves a guest's frames: a pump to a TAP, or the relay of published ports.

use std::{io, mem, net::TcpListener, os::fd::AsFd};

use pinnace_dma::Link;
use pinnace_linux::{Bell, Lendable, Pump, Waiter};
use pinnace_relay::{Addresses, Relay};
use pinnace_ring::{Channel, RingLink, Side};
use pinnace_sandbox::Policy;

use crate::{
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, ToHelper},
    network::OpenNetwork,
    policy,
    rings::RingDevice,
    site::Site,
};

/// Starts the one that serves a guest's ring. The guest sleeps on `wait`, and `guest` wakes it.
pub fn start(
    opened: &mut OpenNetwork,
    site: &Site,
    port: &RingDevice,
    guest: &Bell,
    wait: &Waiter,
) -> io::Result<Helper> {
    if let Some(place) = opened.place.take() {
        return place.start_agent(port, wait);
    }
    let listeners = mem::take(&mut opened.listeners);
    Helper::start(|line| {
        let (channel, waiter) =
            (Channel::new(port.ring.map()?, Side::Host, guest.clone()), Waiter::new()?);
        waiter.watch(&port.bell, 0)?;
        let lent = if opened.tap.is_some() { site.lendable()? } else { 0..0 };
        let offset = site.offset + lent.start;
        let lendable = Lendable::map(site.file.as_fd(), offset, lent.end - lent.start)?;
        let mut kept = vec![port.bell.as_fd(), guest.as_fd()];
        kept.extend(opened.tap.iter().map(|open| open.tap.as_fd()));
        kept.extend(listeners.iter().map(|(listener, _)| listener.as_fd()));
        let allowed =
            [line.enter_sandbox(&waiter, &kept)?, policy::doorbell(guest.as_fd())].concat();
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

fn pump(mut pump: Pump<'_>, allowed: [Policy<'_>; 2], line: &HelperSocket) -> HelperResult {
    pinnace_sandbox::confine(allowed)?;
    loop {
        pump.run()?;
        match line.receive(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(ToHelper::Report) => pump
                .counters()
                .for_each(|(name, value)| line.send(&FromHelper::Counter(name, value))),
            Some(ToHelper::Finish) => return Ok(pump.finish()?),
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
    line: &HelperSocket,
) -> HelperResult {
    let mut relay = Relay::new(listeners, link, addresses, waiter, pinnace_sandbox::random()?)?;
    pinnace_sandbox::confine([allowed, policy::relay(waiter.as_fd())])?;
    loop {
        relay.run()?;
        match line.receive(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(ToHelper::Report) => relay
                .counters()
                .for_each(|(name, value)| line.send(&FromHelper::Counter(&name, value))),
            Some(ToHelper::Finish) => return Ok(relay.finish()?),
            Some(ToHelper::Drain) => relay.stop_accepting(),
            _ => {}
        }
    }
}

//! The helper process that moves a guest's frames: a TAP's pump, or the relay of published ports.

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

/// Starts the helper that serves the guest's network ring: an agent, a pump or a relay. The guest
/// sleeps on `wait`, and the doorbell `guest` wakes it.
pub fn start(
    opened: &mut OpenNetwork,
    site: &Site,
    device: &RingDevice,
    guest: &Bell,
    wait: &Waiter,
) -> io::Result<Helper> {
    if let Some(switch) = opened.switch.take() {
        return switch.start_agent(device, wait);
    }
    let listeners = mem::take(&mut opened.listeners);
    Helper::start(|supervisor| {
        let (channel, waiter) =
            (Channel::new(device.ring.map()?, Side::Host, guest.clone()), Waiter::new()?);
        waiter.watch(&device.bell, 0)?;
        let lent = if opened.tap.is_some() { site.lendable()? } else { 0..0 };
        let offset = site.offset + lent.start;
        let lendable = Lendable::map(site.file.as_fd(), offset, lent.end - lent.start)?;
        let mut kept = vec![device.bell.as_fd(), guest.as_fd()];
        kept.extend(opened.tap.iter().map(|open| open.tap.as_fd()));
        kept.extend(listeners.iter().map(|(listener, _)| listener.as_fd()));
        let allowed =
            [supervisor.enter_sandbox(&waiter, &kept)?, policy::doorbell(guest.as_fd())].concat();
        match &opened.tap {
            Some(open) => {
                let allowed = [allowed, policy::pump(open.tap.as_fd())];
                pump(Pump::new(&open.tap, channel, lendable, &waiter)?, allowed, supervisor)
            }
            None => {
                let link = Box::new(RingLink::new(channel, pinnace_relay::LINK));
                relay(listeners, link, pinnace_relay::ADDRESSES, &waiter, allowed, supervisor)
            }
        }
    })
}

/// The main loop of a helper that copies frames between the ring and a TAP.
fn pump(mut pump: Pump<'_>, allowed: [Policy<'_>; 2], supervisor: &HelperSocket) -> HelperResult {
    pinnace_sandbox::confine(allowed)?;
    loop {
        pump.run()?;
        match supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(ToHelper::Report) => pump
                .counters()
                .for_each(|(name, value)| supervisor.send(&FromHelper::Counter(name, value))),
            Some(ToHelper::Finish) => return Ok(pump.finish()?),
            _ => {}
        }
    }
}

/// The main loop of a helper that forwards connections from `listeners` to the guest on `link`.
pub fn relay<'a>(
    listeners: Vec<(TcpListener, u16)>,
    link: Box<dyn Link + 'a>,
    addresses: Addresses,
    waiter: &'a Waiter,
    allowed: Policy<'a>,
    supervisor: &HelperSocket,
) -> HelperResult {
    let mut relay = Relay::new(listeners, link, addresses, waiter, pinnace_sandbox::random()?)?;
    pinnace_sandbox::confine([allowed, policy::relay(waiter.as_fd())])?;
    loop {
        relay.run()?;
        match supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(ToHelper::Report) => relay
                .counters()
                .for_each(|(name, value)| supervisor.send(&FromHelper::Counter(&name, value))),
            Some(ToHelper::Finish) => return Ok(relay.finish()?),
            Some(ToHelper::Drain) => relay.stop_accepting(),
            _ => {}
        }
    }
}
